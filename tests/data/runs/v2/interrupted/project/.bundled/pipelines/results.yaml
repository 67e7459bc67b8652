description: Gate, report, publish and notify. Extend it, and put your measuring steps `before` these.
presets: [defaults]
steps:
  mlflow:
    uses: publish.mlflow
    if: &mlflow "{{ mlflow.enabled }}"
    when: always
    with: { mlflow: "{{ mlflow }}", s3: "{{ s3 }}" }
  regression:
    uses: check.regression
    scope: run
    if: "{{ regression.baseline | default(value='') != '' }}"
    when: always
    with: { regression: "{{ regression }}", mlflow: "{{ mlflow }}" }
  objectives:
    uses: check.slo
    scope: run
    if: "{{ slo.enabled | default(value=false) or slo.max is defined or slo.min is defined }}"
    when: always
    needs: [regression]
    with: "{{ slo }}"
  report:
    uses: report.html
    scope: run
    when: always
    needs: [regression, objectives]
  mlflow_report:
    uses: publish.mlflow
    scope: run
    if: *mlflow
    when: always
    needs: [mlflow, report]
    with: { mlflow: "{{ mlflow }}", s3: "{{ s3 }}" }
  csv:
    uses: publish.csv
    scope: run
    if: "{{ csv.enabled | default(value=csv.path is defined) }}"
    when: always
    needs: [mlflow, report]
    with: { csv: "{{ csv }}", s3: "{{ s3 }}" }
  s3:
    uses: publish.s3
    scope: run
    if: "{{ s3.url is defined }}"
    when: always
    needs: [report]
    with: { s3: "{{ s3 }}" }
  slack:
    uses: notify.slack
    scope: run
    if: "{{ slack.enabled | default(value=slack.channel is defined or slack.webhook is defined) }}"
    when: always
    needs: [mlflow_report, csv, s3]
    with: { slack: "{{ slack }}" }
