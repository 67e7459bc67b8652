//! Confirmation with a real server, and in a cluster.

use crate::{
    cluster_lab::Lab,
    support::{Finished, Project, lab, wait_until},
};
use serde_json::Value;
use std::{process::Command, time::Duration};

fn labels(run: &Value) -> Vec<&str> {
    let trials = run["trials"].as_array().into_iter().flatten();
    trials.map(|trial| trial["label"].as_str().unwrap()).collect()
}

/// Other tests share the cores, and a server that has only one of them gains nothing from two threads.
fn before_other_work(project: &Project, args: &[&str]) -> Finished {
    let usual = project.command(args);
    let mut command = Command::new("nice");
    command.args(["-n", "-20"]).arg(usual.get_program()).args(args).current_dir(project.dir());
    for (name, value) in usual.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let server = std::path::PathBuf::from(lab("peers-lab", &["path", "llama-server"]));
    let path = format!("{}:{}", server.parent().unwrap().display(), std::env::var("PATH").unwrap());
    Finished::run(command.env("PATH", path))
}

#[test]
#[ignore = "needs peers-lab"]
fn half_the_threads_are_confirmed_slower_and_no_change_is_blamed_on_an_idle_machine() {
    let project = Project::new();
    let weights = lab("peers-lab", &["model"]);
    project.write(
        "presets.d/mine.yaml",
        format!(
            "extends: [cpu, llama-cpp, smollm2]
model: {{ path: {weights}, tokenizer: none }}
workload: {{ name: w, min_context: 512, rate: 'closed:1', requests: 8, warmup_requests: 1, prompt_tokens: 64, output_tokens: 24 }}"
        ),
    );
    // Cores that are shared with other tests are far noisier than a GPU.
    let gate = [
        "threshold_percent=20",
        "ttft_threshold_percent=20",
        "run_noise_percent=5",
        "baseline=base",
    ];
    let run = |id: &str, threads: u32, gate: &[&str]| {
        let mut args = vec!["run".into(), "benchmark".into(), "mine".into(), "--json".into()];
        args.extend([format!("--id={id}"), format!("--set=serve.args.threads={threads}")]);
        args.extend(gate.iter().map(|setting| format!("--set=regression.{setting}")));
        before_other_work(&project, &Vec::from_iter(args.iter().map(String::as_str)))
    };
    run("base", 2, &[]).exits(0);
    let unchanged = run("unchanged", 2, &gate);
    assert!(matches!(unchanged.code, Some(0 | 4)), "{unchanged:#?}");
    let halved = run("halved", 1, &gate).exits(3).says("1 cell regressed against base");
    println!("unchanged: {:?} after {:?}", unchanged.code, labels(&unchanged.json()));
    println!("halved: after {:?}\n{}", labels(&halved.json()), project.engine(&["status"]).stdout);
    project.has_no_process();
}

/// Runs `base` and `new`.
fn two_runs_in(lab: &Lab, project: &Project) -> Finished {
    project.write(
        "presets.d/mine.yaml",
        "extends: [cpu, sim]
model.id: m
site.exclusive: true
serve.args.ttft: 10ms
workload: { name: w, rate: 'closed:1', requests: 6, prompt_tokens: 8, output_tokens: 4 }",
    );
    project.write(
        "presets.d/gated.yaml",
        "regression: { baseline: base, metrics: [tpot_ms.mean], threshold_percent: 25, run_noise_percent: 15 }",
    );
    lab.run(project, &["benchmark", "mine", "--id=base", "--set=serve.args.tpot=100ms"]).exits(0);
    lab.run(
        project,
        &["benchmark", "mine", "gated", "--id=new", "--set=serve.args.tpot=170ms", "--json"],
    )
}

#[test]
#[ignore = "needs kube-lab"]
fn a_gates_trials_run_in_the_cluster_under_the_runs_exclusive_lock() {
    // An exclusive run would hold up every other test of a shared cluster.
    let cluster = crate::cluster_lab::OwnCluster::with_node();
    let lab = cluster.namespace();
    let project = Project::new();
    let run =
        two_runs_in(&lab, &project).exits(3).says(&format!("namespace {}", lab.namespace)).json();
    assert_eq!(labels(&run).first(), Some(&"run new"));
    lab.assert_clean();

    lab.grant_least_rights();
    // More noise than the run's own gate allowed for leaves the study something to do.
    let submit = [
        "submit",
        "confirm",
        "base",
        "new",
        "--metric=tpot_ms.mean",
        "--threshold=25",
        "--run-noise=60",
        "--trials=1",
    ];
    let id = lab.engine(&project, &submit).exits(0).stdout.trim().to_owned();
    wait_until("the study has ended", || {
        std::thread::sleep(Duration::from_secs(1));
        lab.engine(&project, &["runs", "--remote", "--json"]).exits(0).json()[0]["state"]
            != "running"
    });
    lab.engine(&project, &["fetch", &id, "--delete"]).exits(0);
    let study = project.engine(&["status", &id, "--json"]).exits(0).json();
    assert_eq!(
        (&study["study"], &study["trials"][0]["state"]),
        (&"confirm".into(), &"succeeded".into()),
        "{study:#}"
    );
    lab.assert_clean();
}
