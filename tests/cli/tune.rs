//! `engine tune`.

use crate::{
    searching::{answer_despite_kills, engine, scripted},
    support::{Project, number, wait_until},
};
use serde_json::{Value, json};
use std::fs;

/// More `a` is faster until TPOT passes 20 ms, at 4 under the higher load. `b` is best at 2, and crashes from 4.
const SERVER: &str =
    "if (b >= 4) exit 9; rate = 10 * load * a / (1 + (b - 2) ^ 2 / 4); tpot = 4 + a * load / 8.5";
const TUNE: &str = "tune p --vary a=1..6 --vary b=1,2,3,4 --maximize output_tokens_per_s --require tpot_ms.p99<=20";

fn outcomes(answer: &Value) -> Vec<&str> {
    answer["path"].as_array().unwrap().iter().map(|it| it["outcome"].as_str().unwrap()).collect()
}

#[test]
fn the_best_settings_are_found_measured_again_and_written_as_a_preset() {
    let project = scripted(SERVER);
    engine(&project, &format!("{TUNE} -o pipelines")).exits(2).says("give --out a file");
    let line = format!("{TUNE} --trials 20 --id s --json -o presets.d/tuned.yaml");
    let answer = engine(&project, &line).exits(0).json();
    let best = &answer["best"];
    assert_eq!((&best["settings"], &best["value"]), (&json!({ "a": 4, "b": 2 }), &json!(1280.0)));
    assert_eq!((&best["load"], &best["repeats"]), (&json!("concurrency 32"), &json!(2)));
    assert!((number(best, "/change_percent") - 400.0).abs() < 1e-6);
    assert!(outcomes(&answer).contains(&"failed") && number(&answer, "/trials") <= 20.0);
    assert_eq!(answer["effects"][0]["key"], "a");
    assert_eq!(
        project.read("measured").matches(" 1 1\n").count(),
        2,
        "the start is measured twice"
    );

    let config = engine(&project, "config p tuned --json").exits(0).json();
    assert_eq!((&config["a"], &config["b"]), (&json!(4), &json!(2)));
    engine(&project, "status s")
        .says("The best is a=4 b=2")
        .says("Preset: .engine/runs/s/best.yaml");
    let page = project.read(engine(&project, "report s").exits(0).stdout.trim());
    assert!(page.contains("tok/s per user") && page.contains("Which settings mattered"));
}

#[test]
fn a_figure_can_be_minimised_and_a_small_space_ends_the_study_early() {
    let line =
        "tune p --vary a=2,3,4 --minimize tpot_ms.mean --require output_tokens_per_s>=180 --json";
    let answer = engine(&scripted(SERVER), line).exits(0).json();
    assert_eq!(answer["best"]["settings"], json!({ "a": 3 }));
    assert!(number(&answer, "/trials") <= 7.0);
}

#[test]
fn requirements_that_nothing_meets_and_a_spent_budget_get_honest_answers() {
    let project = scripted(SERVER);
    let answer =
        engine(&project, "tune p --vary a=1,2 --require tpot_ms.p99<=3 --json").exits(3).json();
    assert_eq!((&answer["best"], outcomes(&answer)), (&Value::Null, vec!["missed"; 2]));
    engine(&project, "status").says("The closest was a=1");
    engine(&project, &format!("{TUNE} --trials 1")).exits(0).says("not measured again");
    engine(&project, "tune p --vary a=1,2 --maximize metrics.joy")
        .exits(1)
        .says("do not measure metrics.joy");
}

#[test]
fn settings_that_are_no_better_than_the_starting_ones_are_not_praised() {
    let project = scripted("rate = 1000 / a + b; tpot = 10 * a");
    for limit in [100, 15] {
        let line = format!(
            "tune p --vary a=2,3 --require tpot_ms.p99<={limit} --json -o presets.d/t.yaml"
        );
        let best = engine(&project, &line).exits(0).json()["best"].take();
        assert_eq!((&best["settings"], &best["value"]), (&json!({}), &json!(1001.0)));
        assert_eq!(engine(&project, "config p t --json").exits(0).json()["a"], 1);
    }
    engine(&project, "tune p --vary b=2,3,4,5").exits(0).says("which is within the noise");
}

#[test]
fn a_broken_deployment_does_not_win_by_its_speed() {
    let project =
        scripted("rate = 100 * a; tpot = 10; flags = a == 3 ? \"\\\"outputs_short\\\"\" : \"\"");
    let answer = engine(&project, "tune p --vary a=1,2,3 --json").exits(0).json();
    assert_eq!(answer["best"]["settings"], json!({ "a": 2 }));
    assert!(answer["path"].to_string().contains("flagged outputs_short"), "{answer:#}");
}

#[test]
fn an_outage_stops_a_study_until_it_is_resumed_and_blames_no_setting() {
    for (study, answer) in
        [("tune p --vary a=1..12", "The best is a=12"), ("bisect p --over a=1..16", "nowhere")]
    {
        let project = scripted("rate = 100 + 10 * a; tpot = 10");
        project.write("outage", "");
        engine(&project, &format!("{study} --id s")).exits(1).says("worked before now fails too");
        engine(&project, "resume s").exits(1);
        fs::remove_file(project.dir().join("outage")).unwrap();
        engine(&project, "resume s").exits(0).says(answer);
    }
}

#[test]
fn it_survives_kills_and_edits() {
    let answer = answer_despite_kills(&scripted(SERVER), &format!("{TUNE} --trials 20"));
    assert_eq!(answer["best"]["settings"], json!({ "a": 4, "b": 2 }));
}

#[test]
fn trials_run_side_by_side_and_a_cancel_stops_them_all() {
    let project = scripted(SERVER);
    let stalled = ["stall-t2", "stall-t3", "stall-t4"];
    stalled.iter().for_each(|file| project.write(file, ""));
    let line = format!("{TUNE} --trials 10 --parallel 3 --id s");
    let study = project.start(&Vec::from_iter(line.split(' ')));
    wait_until("three trials run", || project.read_so_far("measured").lines().count() == 4);
    engine(&project, "cancel s").exits(0);
    study.wait().exits(130);
    project.has_no_process();
    stalled.iter().for_each(|file| fs::remove_file(project.dir().join(file)).unwrap());
    let answer = engine(&project, "resume s --json").exits(0).json();
    assert!(!outcomes(&answer).contains(&"unfinished") && outcomes(&answer).len() <= 10);
    assert_eq!(project.read("measured").lines().count(), outcomes(&answer).len() + 3);
}

const SIMULATED: &str = "extends: [cpu, sim]
model.id: m
serve.args: { ttft: 1ms, tpot: 20ms }
workload: { name: w, rate: 'closed:8', requests: 24, prompt_tokens: 8, output_tokens: 4 }";

#[test]
fn on_the_simulator_a_setting_that_the_plan_refuses_costs_no_trial_and_gpu_hours_end_it() {
    let project = Project::new();
    project.write("presets.d/mine.yaml", SIMULATED);
    let tune =
        "tune benchmark mine --set serve.max_batch_size=1 --vary serve.max_batch_size=0,1,8 --json";
    let answer = engine(&project, tune).exits(0).json();
    assert_eq!(answer["best"]["settings"], json!({ "serve.max_batch_size": 8 }));
    assert!(answer["notes"][0].as_str().unwrap().contains("refused 1 setting"), "{answer:#}");
    assert!(outcomes(&answer).iter().all(|outcome| *outcome == "measured"));
    project.has_no_process();

    project.write("presets.d/mine.yaml", SIMULATED.replace("cpu, ", ""));
    let answer = engine(&project, &format!("{tune} --gpu-hours 0")).exits(4).json();
    assert_eq!((&answer["trials"], &answer["best"]), (&json!(0), &Value::Null));
}

#[test]
fn what_cannot_be_tuned_is_refused_before_anything_runs() {
    let project = Project::new();
    project.write("presets.d/mine.yaml", SIMULATED);
    for (arguments, message) in [
        ("--vary serve.max_batch_sise=1,2", "max_batch_size"),
        ("--vary serve.replicas=1,2 --vary sevre.x=1,2", "nothing defines or reads `sevre.x`"),
        ("--vary regression.threshold_percent=1,2", "nothing that a trial runs reads"),
        ("--vary serve.replicas=4..2", "the range is empty"),
        ("--vary serve.replicas=", "is empty"),
        ("--vary serve.replicas=1", "only one setting"),
        ("--vary serve.replicas=1,2 --maximize speed", "is not a metric"),
        ("--vary serve.replicas=1,2 --require metrics.speed>=1", "is not a metric"),
        ("--vary serve.replicas=1,2 --require tpot_ms.p99=1", "METRIC<=N"),
        ("--vary serve.replicas=1,2 --minimize cost_per_million_output_tokens", "needs a price"),
        ("--vary serve.replicas=1,2 --maximize goodput_per_s", "needs an SLO"),
        ("--vary serve.replicas=1,2 -m workload=demo-chat,demo-rag", "choose with --cell"),
        ("--trials 9", "add --vary"),
    ] {
        engine(&project, &format!("tune benchmark mine {arguments}")).exits(2).says(message);
    }
    assert!(!project.dir().join(".engine/runs").exists());
}

#[test]
fn every_value_of_the_bundled_spaces_can_be_planned() {
    let project = Project::new();
    for name in ["vllm", "sglang"] {
        let subject = format!("benchmark {name} smollm2 smoke");
        let config =
            engine(&project, &format!("config {subject} tune-{name} --json")).exits(0).json();
        for knob in config["tune"]["vary"].as_array().unwrap() {
            engine(&project, &format!("plan {subject} -m {}", knob.as_str().unwrap())).exits(0);
        }
    }
}
