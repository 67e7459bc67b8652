//! `engine import forge`, on a small project in the shape of Forge's `llm_d`.

use crate::support::{
    Project,
    imported::{flags, objects},
};
use serde_json::{Value, json};

const FILES: [(&str, &str); 7] = [
    ("config.yaml", "{ burnin: { enabled: false, rate: 200 }, agentic: { enabled: true } }"),
    (
        "config.d/runtime.yaml",
        "{ model_name: org/small, deployment_profile: cached, benchmark_key: null, router: { epp: pickers } }",
    ),
    (
        "config.d/deployments.yaml",
        "defaults:
  replicas: 1
  tensor_parallelism: 1
  serving_image: example/vllm:1
  vllm_extra: { args: { gpu_memory_utilization: 0.9 } }
pd:
  vllm_extra: { args: [--block-size 128], kv_transfer_config: { kv_connector: NixlConnector, kv_role: kv_both } }
  ib: { enabled: false, resources: rdma/ib }
  efa: { enabled: false, resources: vpc.amazonaws.com/efa }
profiles:
  cached: { scheduler_manifest: any/cached.yaml, replicas: 4, tensor_parallelism: 2, vllm_extra: { args: { block_size: 64 } } }
  odd: { scheduler: {}, sidecars: [tracer] }
templates:
  pd:
    scheduler_manifest: {}
    prefill: { replicas: FROM_NAME, tensor_parallelism: FROM_NAME }
    decode: { replicas: FROM_NAME, tensor_parallelism: FROM_NAME }
  simple: { scheduler_manifest: null, replicas: FROM_NAME, tensor_parallelism: FROM_NAME }",
    ),
    (
        "config.d/workloads.yaml",
        "benchmarks:
  short: { args: { rate_type: concurrent, rate: [1, 4], max_seconds: 60, data: 'prompt_tokens=8,output_tokens=4' } }
  turns:
    args: { rate_type: concurrent, rate: [2], max_requests: '{10*rate}', data: 'prompt_tokens=8,output_tokens=4,turns=5' }",
    ),
    ("pickers/cached.yaml", "{ kind: EndpointPickerConfig, plugins: [{ type: own-scorer }] }"),
    ("presets.d/clusters.yaml", "{ __multiple: true, cluster_east: { deployments.pd.ib.enabled: true } }"),
    (
        "presets.d/all.yaml",
        "__multiple: true
release: { runtime.model_name: org/big, runtime.benchmark_key: [short, turns] }
layouts:
  runtime.benchmark_key: short
  runtime.deployment_profile: [pd-d.x2-p.tp1-d.tp4-p.x8, simple-tp4-x1]
burnt: { extends: [release], burnin.enabled: true }
on-efa: { extends: [layouts], deployments.pd.efa.enabled: true }
bigs: { runtime.model_name: [org/a, org/b] }
unqueued: { runtime.kueue.enabled: false, runtime.kueue.queue_name: other }
traced: { runtime.benchmark_key: short, runtime.deployment_profile: odd }",
    ),
];

fn imported() -> Project {
    let project = Project::new();
    FILES.iter().for_each(|(path, text)| project.write(&format!("old/{path}"), text));
    project.engine(&["import", "forge", "old", "--out", "new"]).exits(0);
    project
}

fn services(project: &Project, args: &[&str]) -> Vec<Value> {
    let services = objects(project, args).into_iter();
    services.filter(|it| it["kind"] == "LLMInferenceService").map(|it| it["spec"].clone()).collect()
}

#[test]
fn each_benchmark_gets_a_fresh_deployment_with_its_flags_and_picker() {
    let project = imported();
    let services = services(&project, &["release"]);
    assert_eq!(services.len(), 2);
    let (spec, server) = (&services[0], &services[0]["template"]["containers"][0]);
    assert_eq!((&spec["replicas"], &spec["model"]["name"]), (&json!(4), &json!("org/big")));
    assert_eq!(server["image"], "example/vllm:1");
    let mut flags = flags(server);
    flags.retain(|flag| !flag.contains("ssl"));
    let expected = ["--block-size=64", "--gpu-memory-utilization=0.9", "--tensor-parallel-size=2"];
    assert_eq!(flags, expected.into());
    assert!(spec["router"]["scheduler"].to_string().contains("own-scorer"));

    let config = project.engine(&["-C", "new", "config", "benchmark", "short", "turns", "--json"]);
    let workload = &config.exits(0).json()["workload"];
    assert_eq!([&workload["rate"], &workload["requests"]], ["closed:2", "10*concurrency"]);
    assert_eq!((&workload["turns"], &workload["duration"]), (&json!(5), &Value::Null));
}

#[test]
fn a_profiles_name_gives_the_sizes_of_prefill_and_decode() {
    let project = imported();
    let args = ["layouts", "cluster_east", "--set", "site.context=east"];
    let plan = project.engine(&[&["-C", "new", "--json", "plan"], &args[..]].concat());
    let plan = plan.exits(0).json();
    assert_eq!([0, 1].map(|job| plan["jobs"][job]["gpus"].clone()), [16, 4]);
    let split = &services(&project, &args)[0];
    for (role, replicas, gpus) in [(&split["prefill"], 8, "1"), (split, 2, "4")] {
        let server = &role["template"]["containers"][0];
        let limits = &server["resources"]["limits"];
        assert_eq!(role["replicas"], replicas);
        assert_eq!([&limits["nvidia.com/gpu"], &limits["rdma/ib"]], [gpus, "1"]);
        assert!(flags(server).contains("--block-size=128"), "{server}");
    }
}

#[test]
fn what_would_measure_something_else_cannot_be_run_and_stops_nothing_else() {
    let project = imported();
    let engine = |args: &[&str]| project.engine(&[&["-C", "new"], args].concat());
    for (pipeline, why) in [("burnt", "burnin"), ("on-efa", "libfabric"), ("traced", "sidecars")] {
        engine(&["plan", pipeline]).exits(2).says("is refused").says(why);
    }
    engine(&["plan", "layouts", "cluster_east"]).exits(2).says("site.context");
    let checked = engine(&["validate", "--json"]).exits(0).json();
    assert_eq!(checked["refused"], json!(["burnt", "on-efa", "traced"]));
}

#[test]
fn a_list_is_never_dropped_and_a_queue_that_is_off_stays_off() {
    let project = imported();
    project
        .engine(&["-C", "new", "plan", "release", "bigs"])
        .exits(2)
        .says("give the list to `-m`");
    let config = project.engine(&["-C", "new", "config", "release", "unqueued", "--json"]);
    assert_eq!(config.exits(0).json()["site"]["queue"], Value::Null);
}
