//! The bundled pipelines, campaigns and presets, as a new user meets them.

use crate::support::{Project, Sim, instances, results};
use serde_json::{Value, json};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The objects of `engine render LINE` that are of this kind.
fn rendered(line: &str, kind: &str) -> Vec<Value> {
    let all = Project::new().engine(&words(&format!("render {line} --json"))).exits(0).json();
    all["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["kind"] == kind)
        .cloned()
        .collect()
}

fn server(line: &str) -> Value {
    rendered(&format!("benchmark kubernetes {line}"), "Deployment")[0]["spec"]["template"]["spec"]["containers"][0].take()
}

#[test]
fn the_quickstart_measures_two_simulated_models_with_telemetry_and_a_report() {
    let project = Project::new();
    let run = project
        .engine(&["run", "quickstart", "-m", "workload=smoke,smoke-long", "--json"])
        .exits(0)
        .json();
    assert_eq!(instances(&run, "server").len(), 2);
    let measured = results(&run, "gpu");
    assert_eq!(measured.len(), 4);
    for result in &measured {
        assert_eq!(result["simulated"], true);
        assert_eq!(result["points"][0]["requests"]["failed"], 0);
    }
    assert_eq!(measured[3]["labels"]["model"], "sim-large");
    assert!(measured[3]["points"][0]["ttft_ms"]["min"].as_f64().unwrap() >= 40.0);
    let report = instances(&run, "report")[0]["outputs"]["path"].as_str().unwrap();
    assert!(std::fs::read_to_string(report).unwrap().contains("sim-large"));
}

#[test]
fn the_benchmark_attaches_to_a_running_server_and_leaves_it_running() {
    let (project, mut sim) =
        (Project::new(), Sim::start(&["--model", "theirs", "--ttft", "1ms", "--tpot", "1ms"]));
    let url = format!("serve.url={}", sim.url);
    let run =
        project.engine(&["run", "benchmark", "smoke", "--set", &url, "--json"]).exits(0).json();
    assert_eq!(results(&run, "bench")[0]["labels"]["model"], "theirs");
    assert!(!sim.process.has_ended());
    project
        .engine(&["run", "benchmark", "smoke", "llama-8b", "--set", &url])
        .exits(1)
        .says("it serves theirs");
}

#[test]
fn the_campaigns_plan_to_their_jobs_cells_and_gpus() {
    for (campaign, expected) in [
        ("cpt-vllm-release", (9, 45, 17)),
        ("cpt-sglang-competitive", (7, 28, 13)),
        ("cpt-trtllm-competitive", (3, 12, 6)),
        ("cpt-vllm-competitive", (12, 48, 36)),
    ] {
        let plan = Project::new().engine(&["plan", campaign, "--json"]).exits(0).json();
        let jobs = plan["jobs"].as_array().unwrap();
        let cells: usize = jobs.iter().map(|job| job["cells"].as_array().unwrap().len()).sum();
        let gpus: u64 = jobs.iter().map(|job| job["gpus"].as_u64().unwrap()).sum();
        assert_eq!((jobs.len(), cells, gpus), expected, "{campaign}");
    }
}

#[test]
fn the_release_campaign_rehearses_with_9_deployments_and_45_results() {
    let run =
        Project::new().engine(&["run", "cpt-vllm-release", "--rehearse", "--json"]).exits(0).json();
    let servers = instances(&run, "server");
    assert_eq!(servers.iter().filter(|server| server["state"] == "succeeded").count(), 9);
    let measured = results(&run, "bench");
    assert_eq!(measured.len(), 45);
    assert!(
        measured
            .iter()
            .all(|it| it["simulated"] == true
                && it["points"][0]["requests"]["ok"].as_u64() > Some(0))
    );
}

#[test]
fn pipelines_for_clusters_rehearse_on_this_host() {
    let project = Project::new();
    let run = project.engine(&words("run autoscaling --rehearse --json")).exits(0).json();
    assert_eq!(instances(&run, "scaling")[0]["outputs"]["models"]["idle"]["ready_at_peak"], 1);
    let line = "run benchmark example-h200 rhoai llama-70b smoke --rehearse --json";
    let run = project.engine(&words(line)).exits(0).json();
    assert_eq!(results(&run, "bench")[0]["labels"]["tensor_parallel"], "4");
}

#[test]
fn the_toml_pipeline_measures_each_parallelism() {
    let run =
        Project::new().engine(&words("run parallelism sim sim-small smoke --json")).exits(0).json();
    let labels = results(&run, "bench").into_iter().map(|result| result["labels"]["gpus"].clone());
    assert_eq!(Value::from_iter(labels), json!(["1", "2", "4"]));
}

#[test]
fn after_a_bad_flag_is_fixed_only_that_job_and_the_run_wide_steps_run_again() {
    let project = Project::new();
    project.write(
        "cpt.d/mine.yaml",
        "__cpt: true\nmine:\n  __engine: sim\n  __accelerator: cpu\n  __workloads: [smoke]\n  __models: { sim-small/tp1: , tuned/tp1: }",
    );
    project.write("presets.d/tuned.yaml", "model.id: tuned\nserve.args.tpott: 1ms");
    project.engine(&["run", "mine"]).exits(1).says("--tpott");
    let failed = project.status()["id"].as_str().unwrap().to_owned();

    project.write("presets.d/tuned.yaml", "model.id: tuned\nserve.args.tpot: 1ms");
    let run = project.engine(&["run", "mine", "--reuse", &failed, "--json"]).exits(0).json();
    for step in run["steps"].as_array().unwrap().iter().filter(|step| step["state"] == "succeeded")
    {
        assert_eq!(step["reused_from"] == failed, step["job"] == "sim-small/tp1", "{step}");
    }
    assert_eq!(results(&run, "bench")[1]["labels"]["model"], "tuned");
}

#[test]
fn a_models_settings_reach_every_engine_and_the_context_grows_for_a_workload() {
    for (engine, flag) in
        [("vllm", "--kv-cache-dtype=fp8"), ("sglang", "--kv-cache-dtype=fp8_e4m3")]
    {
        let server = server(&format!("{engine} llama-70b profile1"));
        assert!(server["args"].as_array().unwrap().contains(&json!(flag)), "{server}");
        assert_eq!(server["resources"]["limits"], json!({ "nvidia.com/gpu": "4" }));
    }
    let config = rendered("benchmark kubernetes trtllm llama-70b profile1", "ConfigMap");
    assert_eq!(
        config[0]["data"]["config.yaml"],
        r#"{"kv_cache_config":{"dtype":"fp8"},"enable_chunked_prefill":true}"#
    );
    let raised = server("amd llama-8b profile4 --set serve.context_length=4096");
    assert!(raised["args"].as_array().unwrap().contains(&json!("--max-model-len=10240")));
    assert_eq!(raised["resources"]["limits"], json!({ "amd.com/gpu": "1" }));
}

#[test]
fn a_render_shows_the_server_loading_from_the_model_cache() {
    assert_eq!(server("model-cache qwen3-8b smoke")["args"][1], "/model-cache/MODEL/COMMIT");
    let service =
        rendered("benchmark kubernetes rhoai model-cache qwen3-8b smoke", "LLMInferenceService");
    assert_eq!(service[0]["spec"]["model"]["uri"], "pvc://benchloom-models/MODEL/COMMIT");
}

#[test]
fn precise_routing_tells_the_server_and_the_picker_of_each_other() {
    let line = "benchmark kubernetes llm-d precise-routing qwen3-8b smoke --set serve.args.note=$(POD_IP){model}";
    let [server, picker] = &rendered(line, "Deployment")[..] else { panic!() };
    let args = |deployment: &Value| {
        deployment["spec"]["template"]["spec"]["containers"][0]["args"].to_string()
    };
    assert!(args(server).contains("kv@$(POD_IP):8000@Qwen/Qwen3-8B"), "{}", args(server));
    assert!(args(server).contains("--note=$$(POD_IP){model}"), "the user's own text stays text");
    let url = format!("http://{}.default.svc:8000", server["metadata"]["name"].as_str().unwrap());
    assert!(args(picker).contains(&url), "{}", args(picker));
}

#[test]
fn what_would_be_measured_wrongly_is_refused_in_the_plan() {
    for (line, expected) in [
        ("qwen25-7b profile5", "needs 102400 tokens of context"),
        ("llama-cpp llama-70b smoke", "llama-cpp cannot express"),
        ("sglang kv-offload-cpu llama-8b smoke", "flags for vllm, but none for sglang"),
        ("kserve llama-8b smoke", "kserve needs a cluster"),
        ("kubernetes precise-routing llama-8b smoke", "has no routing `precise`"),
        ("kubernetes llm-d precise-routing sglang llama-8b smoke", "this needs vllm, not sglang"),
        ("kubernetes kserve scale-hpa llama-8b smoke", "the platform kserve cannot do this"),
        ("kubernetes rhoai llama-8b smoke --set platform.auth=true", "without a token"),
        (
            "kubernetes llm-d llama-8b smoke --set platform.picker.config=plugins",
            "must be EndpointPickerConfig",
        ),
        ("kubernetes llama-8b smoke --set serve.volumes.a.mount_path=/a", "exactly one of"),
        ("kubernetes llm-d trtllm llama-8b smoke", "picker cannot read the load of trtllm"),
        ("llama-cpp smollm2 smoke --set model.files=[a.gguf]", "only a download into the cache"),
        ("model-cache smoke --set model.id=../up", "must name a Hugging Face repository"),
    ] {
        Project::new().engine(&words(&format!("plan benchmark {line}"))).exits(2).says(expected);
    }
}

#[test]
fn an_axis_that_is_not_applied_labels_no_result() {
    let sim = crate::support::Sim::start(&[]);
    let attached = format!("smoke --set serve.url={}", sim.url);
    for (line, code, expected) in [
        ("sim sim-small smoke -m serve.image=a,b".to_owned(), 2, "only a cluster reads it"),
        ("sim smoke -m model=smoke-long".to_owned(), 2, "sets neither model.id nor model.path"),
        ("sim smoke -m sevre.max_batch_size=1,4".to_owned(), 2, "did you mean `serve`?"),
        (
            "sim smoke -m serving.tensor_parallel=1,2".to_owned(),
            2,
            "nothing reads `serving.tensor_parallel`",
        ),
        ("sim smoke -m engine=vllm,sglang".to_owned(), 2, "-m engine=@vllm,@sglang"),
        (
            "sim sim-small smoke -m tensor_parallel=2".to_owned(),
            1,
            "name the axis `serve.tensor_parallel`",
        ),
        ("sim smoke --set mlflow.enable=true".to_owned(), 2, "did you mean `enabled`?"),
        (format!("{attached} -m serve.max_batch_size=1,4"), 2, "names a running server"),
        (format!("{attached} -m engine=@sglang"), 1, "the server at serve.url is sim"),
    ] {
        Project::new().engine(&words(&format!("run benchmark {line}"))).exits(code).says(expected);
    }
}

#[test]
fn a_pipeline_is_valid_before_its_cluster_is_named() {
    let project = Project::with_pipeline(
        "presets: [defaults, cpu, sim, sim-small]
matrix: { jobs: { serve.image: [a, b] } }
steps: { server: { uses: model.deploy, scope: job, with: { model: '{{ model }}', serve: '{{ serve }}' } } }",
    );
    project.engine(&["validate"]).exits(0);
    project.engine(&["run", "p"]).exits(2).says("only a cluster reads it");
}

#[test]
fn kserves_own_probes_and_shared_memory_limit_are_lifted() {
    for (more, limit) in [("", "64Ti"), (" --set serve.shared_memory=8Gi", "8Gi")] {
        let service = rendered(
            &format!("benchmark kubernetes rhoai qwen3-8b smoke{more}"),
            "LLMInferenceService",
        );
        let pod = &service[0]["spec"]["template"];
        assert_eq!(pod["containers"][0]["livenessProbe"]["failureThreshold"], 1_000_000);
        assert_eq!(
            pod["volumes"][0]["emptyDir"],
            json!({ "medium": "Memory", "sizeLimit": limit })
        );
    }
}

/// The bundled presets grow, and must leave room for what the manual promises.
#[test]
fn the_bundled_pipeline_plans_2000_cells() {
    let project = Project::new();
    let axis = Vec::from_iter(1..=100);
    project.write(
        "pipelines/p.yaml",
        format!(
            "extends: benchmark\nmatrix: {{ jobs: {{ repeat: {:?} }}, cells: {{ n: {axis:?} }} }}",
            &axis[..20]
        ),
    );
    project.engine(&words("plan p llama-70b profile1")).exits(0).says("2000 cells");
}
