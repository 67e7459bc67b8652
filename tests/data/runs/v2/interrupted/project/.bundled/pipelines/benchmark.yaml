description: Deploy each model once, run every workload against it, and publish the results.
extends: results
matrix:
  # Name one model and one workload as presets, or several with `-m model=a,b -m workload=c,d`.
  jobs:
    model: { presets: [] }
  cells:
    workload: { presets: [] }
steps:
  weights:
    uses: model.download
    scope: job
    if: "{{ model.cache is defined }}"
    with: { model: "{{ model }}", serve: "{{ serve }}" }
  platform:
    uses: platform.bootstrap
    scope: job
    needs: [weights]
    with:
      platform: "{{ platform }}"
      serve: "{{ serve }}"
      tools: "{{ cells | pluck(path='workload.tool') | unique }}"
  server:
    uses: model.deploy
    scope: job
    needs: [platform]
    with:
      platform: "{{ platform }}"
      model: "{{ model }}"
      serve: "{{ serve }}"
      weights: "{{ steps.weights.path | default(value='') }}"
      min_contexts: "{{ cells | pluck(path='workload.min_context') | unique }}"
  sampler:
    uses: monitor.scrape
    scope: job
    with:
      target: "{{ steps.server.target }}"
      gpus: "{{ telemetry.gpus }}"
      interval: "{{ telemetry.interval }}"
  bench:
    uses: "bench.{{ workload.tool }}"
    needs: [sampler]
    before: &results [mlflow, regression, report]
    with: { target: "{{ steps.server.target }}", workload: "{{ workload }}" }
  gpu:
    uses: collect.dcgm
    optional: true
    before: *results
    with:
      result: "{{ steps.bench.result }}"
      samples: "{{ steps.sampler.samples }}"
      prometheus: "{{ telemetry.prometheus }}"
      gpus: "{{ telemetry.gpus }}"
      gpu_labels: "{{ telemetry.gpu_labels }}"
      price_per_gpu_hour: "{{ telemetry.price_per_gpu_hour }}"
      price_per_hour: "{{ telemetry.price_per_hour }}"
  queries:
    uses: collect.prometheus
    if: "{{ telemetry.queries is defined }}"
    optional: true
    before: *results
    with:
      result: "{{ steps.gpu.result }}"
      samples: "{{ steps.sampler.samples }}"
      prometheus: "{{ telemetry.prometheus }}"
      queries: "{{ telemetry.queries }}"
      variables: "{{ telemetry.variables }}"
  profile:
    uses: monitor.profile
    scope: job
    if: "{{ profile is defined }}"
    optional: true
    needs: [bench]
    before: [report]
    with: { target: "{{ steps.server.target }}", profile: "{{ profile }}" }
