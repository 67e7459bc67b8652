//! KServe, OpenShift AI and llm-d on a real cluster with the vendors' CRDs, and stand-in controllers.

use crate::{
    cluster_lab::{GATED_COMMANDS, Lab, lock},
    controllers::{Controllers, OPERATOR_NAMESPACES, install_crds, stand_in_preset, wait_for_crd},
    support::{Background, Project, instances, results, wait_until},
};
use serde_json::{Value, json};

const PLATFORM_KINDS: &str = "servingruntimes,inferenceservices,llminferenceservices,inferencepools,httproutes,gateways,serviceaccounts,roles,rolebindings";
/// What OpenShift has from the start. No CRD of Node Feature Discovery is at hand, so that one takes any spec.
const OPENSHIFT: &str = "
{ apiVersion: v1, kind: Namespace, metadata: { name: openshift-ingress } }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: openshift-monitoring } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: nodefeaturediscoveries.nfd.openshift.io }
spec:
  group: nfd.openshift.io
  scope: Namespaced
  names: { kind: NodeFeatureDiscovery, plural: nodefeaturediscoveries }
  versions:
    - { name: v1, served: true, storage: true, schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } } }
";

fn imitate_openshift(lab: &Lab) {
    install_crds(lab);
    let user_ids = "openshift.io/sa.scc.uid-range=1000680000/10000";
    lab.kubectl(&["annotate", "namespace", &lab.namespace, user_ids]);
    lab.apply(&format!("---{OPENSHIFT}"));
    wait_for_crd(lab, "nodefeaturediscoveries.nfd.openshift.io");
}

/// A project whose preset `here` runs the simulator, and keeps the platform's record in the lab's namespace.
fn project(lab: &Lab) -> Project {
    let project = Project::new();
    project.write("presets.d/stand-ins.yaml", stand_in_preset());
    let here = json!({
        "extends": ["cpu", "sim", "sim-small", "smoke"],
        "platform.state_namespace": lab.namespace,
        "workload.rate": "closed:2",
    });
    project.write("presets.d/here.yaml", here.to_string());
    project
}

#[track_caller]
fn assert_released(lab: &Lab) {
    lab.assert_clean();
    assert_eq!(lab.kubectl(&["get", PLATFORM_KINDS, "-l", "benchloom/run", "-o", "name"]), "");
}

/// The one point of a result, which must have no failed request.
#[track_caller]
fn point(result: &Value) -> &Value {
    assert_eq!(
        result["points"][0]["requests"],
        json!({ "ok": 4, "failed": 0, "cut_off": 0, "never_sent": 0 })
    );
    &result["points"][0]
}

fn routing_flags(point: &Value) -> Vec<&str> {
    let flags = point["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
    flags.filter(|flag| ["picker_bypassed", "routing_unproven"].contains(flag)).collect()
}

#[test]
#[ignore = "needs kube-lab and ../shared"]
fn on_shared_crds_what_each_platform_and_recipe_renders_passes_strict_validation() {
    let (lab, project) = (Lab::new(), Project::new());
    imitate_openshift(&lab);
    project.write("presets.d/all-settings.yaml", include_str!("../data/all-server-settings.yaml"));
    let wide = "serve: { nodes: 2, tensor_parallel: 2, data_parallel: 2 }\nserve.args_for: { vllm: {}, sglang: { enable-dp-attention: true } }";
    project.write("presets.d/wide.yaml", wide);
    let site = format!("site.namespace={}", lab.namespace);
    let benchmark = |more: &str| format!("benchmark kubernetes {more} llama-70b profile1");
    let cases = [
        (benchmark("vllm all-settings model-cache mooncake-store"), "Deployment"),
        (benchmark("kserve vllm"), "InferenceService"),
        (benchmark("kserve sglang all-settings"), "ServingRuntime"),
        (benchmark("kserve trtllm model-cache"), "ConfigMap"),
        (benchmark("rhoai vllm"), "LLMInferenceService"),
        (
            benchmark("rhoai vllm precise-routing kv-offload-volume all-settings model-cache"),
            "DataScienceCluster",
        ),
        (benchmark("llm-d vllm"), "InferencePool"),
        (benchmark("llm-d-standalone vllm precise-routing kv-offload-cpu amd"), "Role"),
        (benchmark("vllm wide rdma all-settings"), "Deployment"),
        (benchmark("sglang disaggregated wide efa"), "Deployment"),
        (benchmark("trtllm pd-2p2d"), "ConfigMap"),
        (benchmark("llm-d vllm pd-1p3d wide"), "InferencePool"),
        (benchmark("llm-d-standalone sglang disaggregated"), "Role"),
        (benchmark("rhoai vllm disaggregated"), "LLMInferenceService"),
        (benchmark("rhoai vllm disaggregated wide rdma all-settings"), "LLMInferenceService"),
        ("cpt-disaggregation kubernetes".into(), "Deployment"),
        ("cpt-vllm-release example-h200".into(), "Job"),
        ("cpt-sglang-competitive example-mi300x".into(), "Deployment"),
        ("cpt-trtllm-competitive kubernetes kserve".into(), "InferenceService"),
        ("offline kubernetes offline-direct -m model=llama-8b --set site.queue=team".into(), "Job"),
        (benchmark("rhoai vllm pd-2p2d --set site.queue=team"), "LLMInferenceService"),
        (benchmark("kserve plain wide --set site.queue=team --set workload.tool=guidellm"), "Job"),
        ("autoscaling".into(), "HorizontalPodAutoscaler"),
        ("autoscaling scale-wva-variant".into(), "VariantAutoscaling"),
        ("autoscaling scale-hpa".into(), "HorizontalPodAutoscaler"),
        (
            "bootstrap openshift rhoai with-model-cache with-hf-secret with-kueue with-dashboard"
                .into(),
            "ClusterPolicy",
        ),
    ];
    let mut all = String::new();
    for (line, kind) in cases {
        let args: Vec<_> =
            ["render"].into_iter().chain(line.split(' ')).chain(["--set", &site]).collect();
        let rendered = project.engine(&args).exits(0).stdout;
        assert!(rendered.contains(&format!("\nkind: {kind}\n")), "{line}:\n{rendered}");
        all += &format!("\n---\n{rendered}");
    }
    // A dry run creates no namespace to put the operators' objects in.
    for namespace in OPERATOR_NAMESPACES {
        all = all.replace(
            &format!("namespace: {namespace}\n"),
            &format!("namespace: {}\n", lab.namespace),
        );
    }
    let validate = |objects: &str| {
        project.write("objects.yaml", objects);
        let file = project.dir().join("objects.yaml");
        let strict = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--dry-run=server",
            "--validate=strict",
        ];
        lab.try_kubectl(&[&strict[..], &["-f", file.to_str().unwrap()]].concat())
    };
    let accepted = validate(&all).exits(0);
    assert!(!accepted.stderr.contains("PodSecurity"), "{}", accepted.stderr);
    let pool =
        all.split("\n---\n").find(|object| object.contains("\nkind: InferencePool\n")).unwrap();
    validate(&pool.replace("failureMode", "failureMood")).exits(1).says("failureMood");
}

#[test]
#[ignore = "needs kube-lab and ../shared"]
fn on_shared_crds_llm_d_routes_by_its_picker_and_a_bypass_is_flagged() {
    let lab = Lab::new();
    let (project, _controllers) = (project(&lab), Controllers::start(&lab, false));
    project.write(
        "presets.d/faulty.yaml",
        "extends: [llm-d]\nplatform.gateway.annotations: { stand-in/bypass: 'yes' }",
    );
    // Istio cannot be fetched here; the test of waves installs a chart.
    project.write("presets.d/no-istio.yaml", "platform.recipes: { istio: null, istio-crds: null }");
    for platform in ["llm-d", "llm-d-standalone", "faulty"] {
        project.write(
            &format!("presets.d/on-{platform}.yaml"),
            format!("extends: [{platform}, no-istio, stand-ins]"),
        );
    }
    let axis = "way=@on-llm-d,@on-llm-d-standalone,@on-faulty";
    let run = lab.run(&project, &["benchmark", "here", "-m", axis, "--json"]).exits(0).json();

    let [gateway, standalone, faulty] = results(&run, "gpu")[..] else { panic!("{run}") };
    for (result, platform) in [(gateway, "llm-d"), (standalone, "llm-d-standalone")] {
        assert_eq!(result["labels"]["platform"], platform);
        assert_eq!(point(result)["metrics"]["picker_requests"], 4.0);
        assert!(routing_flags(point(result)).is_empty());
    }
    assert_eq!(routing_flags(point(faulty)), ["picker_bypassed"]);
    assert_released(&lab);
}

/// Stands in for KServe's chart, under the recipe's own name.
fn use_local_kserve_chart(project: &Project, lab: &Lab) {
    project.write("chart/Chart.yaml", "{ apiVersion: v2, name: kserve, version: 0.20.0 }");
    project.write(
        "chart/templates/settings.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: kserve }\ndata: { mode: {{ .Values.kserve.controller.deploymentMode }} }",
    );
    let preset = json!({
        "extends": ["kserve"],
        "platform.recipes.cert-manager": null,
        "platform.recipes.kserve.chart": { "name": "./chart", "namespace": lab.namespace },
    });
    project.write("presets.d/local-kserve.yaml", preset.to_string());
}

/// A teardown must name its cluster.
fn context_setting(lab: &Lab) -> String {
    format!("site.context={}", lab.kubectl(&["config", "current-context"]).trim())
}

fn wait_for_log(run: &mut Background, text: &str) {
    wait_until(&format!("the engine says `{text}`"), || {
        assert!(!run.has_ended(), "{}", run.stderr());
        run.stderr().contains(text)
    });
}

#[test]
#[ignore = "needs kube-lab and ../shared"]
fn on_shared_crds_two_setup_keys_run_as_two_waves_across_two_engines() {
    let (_alone, lab) = (lock("openshift"), Lab::new());
    imitate_openshift(&lab);
    let (first, second, _controllers) =
        (project(&lab), project(&lab), Controllers::start(&lab, true));
    use_local_kserve_chart(&second, &lab);
    // The first engine's load waits at a gate, so its wave lasts until the test opens that.
    first.write("presets.d/gated.yaml", GATED_COMMANDS);
    let mut rhoai = lab.start_run(
        &first,
        &["benchmark", "here", "rhoai", "stand-ins", "gated", "-m", "copy=1,2", "--json"],
    );
    wait_until("both jobs of the first wave are up, side by side", || {
        assert!(!rhoai.has_ended(), "{}", rhoai.stderr());
        lab.gated_pods().len() == 2
    });
    let mut kserve = lab.start_run(&second, &["benchmark", "here", "local-kserve", "--json"]);
    wait_for_log(&mut kserve, "holds it for rhoai:");
    assert!(lab.get("inferenceservices").is_empty());
    lab.gated_pods().iter().for_each(|pod| lab.let_through(pod));

    let (rhoai, kserve) = (rhoai.wait().exits(0).json(), kserve.wait().exits(0).json());
    for result in results(&rhoai, "gpu") {
        assert_eq!(point(result)["metrics"]["picker_requests"], 4.0);
    }
    let changes = |run: &Value| {
        Vec::from_iter(instances(run, "platform").iter().map(|it| it["outputs"]["changes"].clone()))
    };
    let recipes = ["rhoai-operator", "rhoai-cluster", "rhoai-gateway"];
    let mut installed: Vec<_> =
        changes(&rhoai).iter().map(|it| it["installed"].to_string()).collect();
    installed.sort();
    assert_eq!(
        installed,
        [json!(recipes).to_string(), "[]".into()],
        "installed once, for both jobs"
    );
    assert_eq!(changes(&kserve)[0]["removed"], json!([recipes[2], recipes[1], recipes[0]]));
    assert_eq!(results(&kserve, "gpu")[0]["labels"]["platform"], "kserve");
    point(results(&kserve, "gpu")[0]);
    assert!(lab.get("datascienceclusters").is_empty());
    lab.try_kubectl(&["get", "namespace", "redhat-ods-operator"]).exits(1);
    assert_eq!(
        lab.kubectl(&["get", "configmap", "kserve", "-o", "jsonpath={.data.mode}"]),
        "Standard"
    );

    let labels = "--labels=benchloom/run=other,benchloom/platform=kserve";
    let restricted = r#"--overrides={"spec":{"securityContext":{"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}},"schedulingGates":[{"name":"test"}],
        "containers":[{"name":"main","image":"busybox:lab","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}}"#;
    lab.kubectl(&["run", "preinstalled", "--image=busybox:lab", labels, restricted]);
    let mut teardown =
        lab.start_run(&second, &["teardown", "here", "--set", &context_setting(&lab)]);
    wait_for_log(&mut teardown, "waiting to remove");
    lab.kubectl(&["delete", "pod", "preinstalled"]);
    teardown.wait().exits(0);
    lab.try_kubectl(&["get", "configmap", "kserve"]).exits(1);
    lab.kubectl(&["get", "crd", "inferenceservices.serving.kserve.io"]);
    assert_released(&lab);
}

#[test]
#[ignore = "needs kube-lab and ../shared"]
fn on_shared_crds_bootstrap_is_idempotent_reports_drift_and_undoes_only_its_own() {
    let (_alone, lab) = (lock("openshift"), Lab::new());
    imitate_openshift(&lab);
    let (project, _controllers) = (project(&lab), Controllers::start(&lab, true));
    let monitoring = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": { "config.yaml": "prometheusK8s:\n  retention: 3d\n" },
        "metadata": { "name": "cluster-monitoring-config", "namespace": "openshift-monitoring" },
    });
    lab.try_kubectl(&[
        "delete",
        "configmap",
        "-n",
        "openshift-monitoring",
        "cluster-monitoring-config",
    ]);
    lab.apply(&monitoring.to_string());
    lab.kubectl(&["create", "serviceaccount", "benchloom-server"]);
    let settings = || {
        let text = lab.kubectl(&[
            "get",
            "configmap",
            "-n",
            "openshift-monitoring",
            "cluster-monitoring-config",
            "-o",
            r"jsonpath={.data.config\.yaml}",
        ]);
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let run = |pipeline: &str, more: &[&str]| {
        let args =
            [&["run", pipeline, "openshift", "here", "with-hf-secret", "--json"], more].concat();
        crate::support::Finished::run(
            lab.command(&project, &args).env("HF_TOKEN", "hf_for_the_test"),
        )
    };
    let bootstrap =
        || run("bootstrap", &[]).exits(0).json()["steps"][0]["outputs"]["changes"].clone();

    assert_eq!(bootstrap()["installed"].as_array().unwrap().len(), 5);
    assert_eq!(
        settings(),
        json!({ "prometheusK8s": { "retention": "3d" }, "enableUserWorkload": true })
    );
    assert!(
        !lab.kubectl(&["get", "configmap", "benchloom-platform", "-o", "json"]).contains("hf_for")
    );
    assert_eq!(bootstrap(), json!({ "installed": [], "removed": [], "drift": [] }));

    lab.kubectl(&[
        "patch",
        "clusterpolicy",
        "gpu-cluster-policy",
        "--type=merge",
        "-p",
        r#"{"spec":{"gfd":{"enabled":false}}}"#,
    ]);
    lab.kubectl(&["delete", "secret", "huggingface-token"]);
    run("bootstrap", &["--set", "platform.fail_on_drift=true"])
        .exits(1)
        .says("gpu-operator has drifted");
    let secret = format!("hf-secret@{}", lab.namespace);
    let drift = [
        "gpu-operator: ClusterPolicy gpu-cluster-policy was changed".into(),
        format!("{secret}: Secret huggingface-token is missing"),
    ];
    assert_eq!(bootstrap(), json!({ "installed": [secret], "removed": [], "drift": drift }));

    lab.kubectl(&["create", "secret", "generic", "-n", "openshift-nfd", "of-a-bystander"]);
    run("teardown", &["--set", "lasting=true", "--set", &context_setting(&lab)]).exits(0);
    assert_eq!(settings(), json!({ "prometheusK8s": { "retention": "3d" } }));
    assert_eq!(
        lab.kubectl(&[
            "get",
            "clusterpolicies,subscriptions,clusterserviceversions",
            "-A",
            "-o",
            "name"
        ]),
        ""
    );
    lab.try_kubectl(&["get", "namespace", "nvidia-gpu-operator"]).exits(1);
    lab.kubectl(&["get", "serviceaccount", "benchloom-server"]);
    assert_eq!(lab.kubectl(&["get", "secrets,roles", "-o", "name"]), "");
    lab.kubectl(&["delete", "secret", "-n", "openshift-nfd", "of-a-bystander"]);
}

#[test]
#[ignore = "needs kube-lab"]
fn a_run_installs_each_of_its_platforms_once_whatever_the_order_of_its_jobs() {
    let (_alone, lab, project) = (lock("openshift"), Lab::new(), Project::new());
    for name in ["a", "b"] {
        let object =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
        let preset = json!({ "platform": { "state_namespace": lab.namespace, "recipes": { name: { "objects": [object] } } } });
        project.write(&format!("presets.d/{name}.yaml"), preset.to_string());
    }
    let axes = ["-m", "copy=1,2", "-m", "which=@a,@b"];
    let args = [
        &["bootstrap", "--parallel", "1", "--set", "platform.recipes.namespace=null", "--json"],
        &axes[..],
    ]
    .concat();
    let run = lab.run(&project, &args).exits(0).json();
    let installed = instances(&run, "platform")
        .into_iter()
        .map(|job| job["outputs"]["changes"]["installed"].clone());
    assert_eq!(Value::from_iter(installed), json!([["a"], ["b"], [], []]));
}

#[test]
#[ignore = "needs kube-lab"]
fn a_changed_recipe_is_no_drift_a_changed_object_flags_points_and_teardown_remembers() {
    let (_alone, lab) = (lock("openshift"), Lab::new());
    let project = project(&lab);
    let extra = format!("{}-extra", lab.namespace);
    let write_recipes = |set: Value| {
        let tuning = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "tuning" }, "data": { "a": "1" } });
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": extra } });
        let settings = json!({ "config_map": "shared", "namespace": lab.namespace, "key": "config", "set": set });
        let recipes = json!({
            "ours": { "objects": [tuning, namespace] },
            "shared": { "lasting": true, "settings": settings },
        });
        project.write("presets.d/recipes.yaml", json!({ "platform.recipes": recipes }).to_string());
    };
    let shared = || {
        let text = lab.kubectl(&["get", "configmap", "shared", "-o", "jsonpath={.data.config}"]);
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let run = |args: &[&str]| {
        lab.run(&project, &[args, &["here", "recipes", "--json"]].concat()).exits(0).json()
    };
    let changes = |run: &Value| instances(run, "platform")[0]["outputs"]["changes"].clone();
    lab.kubectl(&["create", "configmap", "shared", r#"--from-literal=config={"a": "theirs"}"#]);

    write_recipes(json!({ "a": "one", "b": true }));
    run(&["bootstrap"]);
    write_recipes(json!({ "a": "two" }));
    run(&["bootstrap"]);
    assert_eq!(shared(), json!({ "a": "two" }));
    assert_eq!(changes(&run(&["bootstrap"]))["drift"], json!([]));

    lab.kubectl(&["patch", "configmap", "tuning", "-p", r#"{"data":{"a":"2"}}"#]);
    let drifted = run(&["benchmark"]);
    assert!(
        results(&drifted, "bench")[0]["points"][0]["flags"]
            .to_string()
            .contains("platform_drifted")
    );

    let context = context_setting(&lab);
    let teardown = || {
        let run = run(&["teardown", "--set", &context, "--set", "lasting=true"]);
        instances(&run, "platform")[0]["outputs"].clone()
    };
    lab.kubectl(&["create", "secret", "generic", "-n", &extra, "of-a-bystander"]);
    let first = teardown();
    assert!(first["kept"][0].as_str().unwrap().contains("of-a-bystander"), "{first}");
    assert!(!first["removed"].to_string().contains("ours"), "{first}");
    assert_eq!(shared(), json!({ "a": "theirs" }));
    lab.kubectl(&["delete", "secret", "-n", &extra, "of-a-bystander"]);
    assert!(teardown()["removed"].to_string().contains("ours"));
    lab.try_kubectl(&["get", "namespace", &extra]).exits(1);
}
