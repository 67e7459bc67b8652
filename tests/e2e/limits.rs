//! Input just within the limits runs, under a cap on memory. `tests/cli` has input past them.

use crate::support::{Project, oversized, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

/// It starts, is cancelled, and gets as far as its closing words.
fn starts_and_stops(file: &str, pipeline: &Value) {
    let project = Project::new();
    project.write(file, oversized::text_of(file, pipeline));
    let mut run = oversized::start_capped(&project);
    wait_until("a step starts", || run.has_ended() || project.dir().join("started").exists());
    if !run.has_ended() {
        run.signal(Signal::SIGTERM);
    }
    let ended = run.wait();
    assert_eq!(ended.code, Some(130), "{:?}", ended.stderr.lines().last());
    ended.says("Folder:");
}

fn waiting_step() -> Value {
    json!({ "uses": "exec", "with": { "run": "touch started; sleep 600" } })
}

#[test]
#[ignore = "slow: it holds 600,000 values"]
fn the_most_values_run_in_either_format() {
    // Small maps take the most memory for each value.
    let config = json!({ "x": vec![json!({ "a": 1 }); 299_000] });
    for file in oversized::FILES {
        starts_and_stops(file, &json!({ "config": config, "steps": { "s": waiting_step() } }));
    }
}

#[test]
#[ignore = "slow: it plans 45,000 steps"]
fn the_most_cells_instances_and_config_run_together() {
    let mut steps = Value::from_iter((1..=8).map(|n| (format!("s{n}"), waiting_step())));
    let with = json!({ "target": { "url": "http://127.0.0.1:1" }, "workload": { "requests": 1 } });
    steps["bench"] = json!({ "uses": "bench.native", "needs": ["s1"], "with": with });
    steps["report"] =
        json!({ "uses": "report.html", "scope": "run", "when": "always", "needs": ["bench"] });
    let matrix = json!({ "jobs": { "a": Value::from_iter(0..50) }, "cells": { "b": Value::from_iter(0..100) } });
    let config = json!({ "x": vec![json!({ "a": "x".repeat(90) }); 58] });
    starts_and_stops(
        oversized::FILES[0],
        &json!({ "config": config, "matrix": matrix, "steps": steps }),
    );
}
