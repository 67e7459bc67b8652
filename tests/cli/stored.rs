//! Runs that a release has stored open in every later one. The fixtures are never regenerated.

use crate::{
    searching::engine,
    support::{Background, Finished, Project, instances, service::Service, wait_until},
};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use std::{fs, process::Command};

/// A project that has the files of a folder of `tests/data` in a folder of its state.
fn with_stored(fixtures: &str, place: &str) -> Project {
    let project = Project::new();
    let place = project.dir().join(".engine").join(place);
    fs::create_dir_all(&place).unwrap();
    let fixtures = format!("{}/tests/data/{fixtures}/.", env!("CARGO_MANIFEST_DIR"));
    Finished::run(Command::new("cp").args(["-r", &fixtures]).arg(place)).exits(0);
    project
}

/// A project with the runs `finished` and `interrupted`, both of `quickstart -m workload=smoke,smoke-long`.
fn version_1() -> Project {
    with_stored("runs/v1", "runs")
}

/// `gated` confirmed a slowdown against `base`. `tuning` and `interrupted` were killed halfway.
fn version_2() -> Project {
    with_stored("runs/v2", "runs")
}

fn verdicts(project: &Project) -> Value {
    let runs = engine(project, "runs --json").exits(0).json();
    let verdict = |run: &Value| (run["id"].as_str().unwrap().to_owned(), run["verdict"].clone());
    runs.as_array().unwrap().iter().map(verdict).collect()
}

#[test]
fn a_finished_run_opens_reports_compares_and_is_reused() {
    let project = version_1();
    project.engine(&["runs"]).exits(0).says("finished succeeded").says("interrupted interrupted");
    let run = project.engine(&["status", "finished", "--json"]).exits(0).json();
    let point = &instances(&run, "bench")[3]["outputs"]["result"]["points"][1];
    assert_eq!(
        (point["requests"]["ok"].as_u64(), point["output_tokens"].as_u64()),
        (Some(4), Some(128))
    );
    project.engine(&["logs", "finished", "--step", "server"]).exits(0).says("sim-large/server |");
    project.engine(&["resume", "finished"]).exits(0).says("Nothing is left to do");
    project.engine(&["clean", "finished"]).exits(0);
    project.engine(&["report", "finished", "--out", "page.html"]).exits(0);
    assert!(project.read("page.html").contains("sim-large"));
    project
        .engine(&[
            "run",
            "quickstart",
            "-m",
            "workload=smoke",
            "--job",
            "sim-small",
            "--reuse",
            "finished",
        ])
        .exits(0);
    project
        .engine(&["compare", "finished"])
        .exits(3)
        .says("sim-large/smoke: the baseline has this cell");
}

#[test]
fn an_interrupted_run_reports_and_resumes_without_repeating_a_benchmark() {
    let project = version_1();
    let before = project.engine(&["status", "interrupted", "--json"]).exits(0).json();
    project.engine(&["report", "interrupted", "--out", "page.html"]).exits(0);
    let after = project.engine(&["resume", "interrupted", "--json"]).exits(0).json();
    let pairs: Vec<_> =
        instances(&before, "bench").into_iter().zip(instances(&after, "bench")).collect();
    let kept =
        pairs.iter().filter(|(before, after)| before["state"] == "succeeded" && before == after);
    assert_eq!(kept.count(), 2);
    assert!(
        pairs.iter().all(|(_, after)| after["outputs"]["result"]["points"]
            .as_array()
            .unwrap()
            .len()
            == 2)
    );
}

#[test]
fn a_finished_run_is_in_history_and_serves_as_the_last_good_one() {
    let project = version_1();
    let found =
        project.engine(&["history", "--json", "--label", "model=sim-large"]).exits(0).json();
    assert_eq!(found["series"][0]["values"][0]["source"], "finished");
    project.engine(&["history", "forget", "interrupted"]).exits(0);
    project
        .engine(&["run", "quickstart", "-m", "workload=smoke,smoke-long", "--job", "sim-small"])
        .exits(0);
    let verdict = project.engine(&["compare", "last_good", "--json"]).json();
    assert_eq!(verdict["baseline"]["name"], "finished");
    assert_eq!(verdict["comparison"]["paired_cells"], 2);
    assert_eq!(verdict["comparison"]["mismatches"], serde_json::json!([]));
}

#[test]
fn the_first_gates_keep_their_verdicts_and_their_last_good_run() {
    let project = with_stored("runs/v1-gated", "runs");
    let expected = json!({ "first": "first", "passed": "passed", "regressed": "gate_failed" });
    assert_eq!(verdicts(&project), expected);
    let verdict = engine(&project, "compare last_good regressed --json").exits(3).json();
    assert_eq!(verdict["baseline"]["name"], "passed");
}

#[test]
fn a_confirmed_run_keeps_its_trials_and_is_rerun_from_its_own_files() {
    let project = version_2();
    assert_eq!(verdicts(&project)["gated"], "gate_failed");
    let status = engine(&project, "status gated --json").exits(0).json();
    assert_eq!(status["trials"].as_array().unwrap().len(), 3);
    engine(&project, "compare base gated").exits(3).says("3 further trials");
    let again = engine(&project, "rerun base --json").exits(0).json();
    let point = &instances(&again, "bench")[0]["outputs"]["result"]["points"][0];
    assert_eq!(point["tpot_ms"]["mean"], 100);
}

#[test]
fn an_interrupted_run_of_the_second_format_keeps_its_events_and_its_benchmark() {
    let project = version_2();
    let dir = project.dir().join(".engine/runs/interrupted");
    let events = benchloom_core::EventReader::new(&dir).read_new();
    assert_eq!(events.len(), project.read(".engine/runs/interrupted/events.jsonl").lines().count());
    let before = engine(&project, "status interrupted --json").exits(0).json();
    let after = engine(&project, "resume interrupted --json").exits(0).json();
    assert_eq!(instances(&before, "bench")[0], instances(&after, "bench")[0]);
    assert_eq!(instances(&after, "bench")[1]["state"], "succeeded");
}

#[test]
fn an_interrupted_tuning_goes_on_from_its_trials_and_writes_its_preset() {
    let project = version_2();
    let before = engine(&project, "status tuning --json").exits(0).json();
    engine(&project, "resume tuning")
        .exits(0)
        .says("The best is batch=2")
        .says("batch=3 did 50% better");
    let after = engine(&project, "status tuning --json").exits(0).json();
    assert_eq!(before["trials"].as_array().unwrap()[..2], after["trials"].as_array().unwrap()[..2]);
    assert!(project.read("presets.d/tuned.yaml").contains("batch: 2"));
    assert_eq!(verdicts(&project)["tuning"], "answered");
}

#[test]
fn a_scheduler_knows_its_schedules_and_notifiers_from_its_stored_state() {
    let project = with_stored("schedules/v1", "");
    let state = project.read(".engine/cron.json");
    project.write(".engine/cron.json", state.replace("\"until\": \"2026", "\"until\": \"2020"));
    project.write("pipelines/night.yaml", "steps: [");
    let hook = Service::start(|_| async { "ok".into_response() });
    let _cron = Background::start(project.command(&["cron"]).env("HOOK", &hook.url));
    wait_until("it tells of the missed firings", || !hook.accepted().is_empty());
    assert!(hook.accepted()[0].json().to_string().contains("The schedule `night`"));
}

#[test]
fn submissions_open_with_and_without_the_later_fields() {
    let project = with_stored("submissions", "submitted");
    let found = benchloom_app::Workspace::new(project.dir().to_owned()).submissions();
    let facts = found.iter().map(|it| {
        let schedule = it.schedule.as_ref().unwrap();
        (it.name.as_str(), it.owner.as_deref(), schedule.keep, schedule.paused)
    });
    assert_eq!(
        Vec::from_iter(facts),
        [("nightly", None, None, false), ("weekly", Some("ci"), Some(30), true)]
    );
}
