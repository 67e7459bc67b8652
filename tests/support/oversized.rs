//! Pipelines that each go past one limit.

use super::{Background, Finished, Project};
use serde_json::{Value, json};
use std::process::Command;

pub(crate) const FILES: [&str; 2] = ["pipelines/p.yaml", "pipelines/p.toml"];

/// The pipeline in the format that the file's name asks for.
pub(crate) fn text_of(file: &str, pipeline: &Value) -> String {
    fn inline(value: &Value) -> String {
        match value {
            Value::Object(_) => format!("{{{}}}", entries(value).join(",")),
            Value::Array(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(","))
            }
            scalar => scalar.to_string(),
        }
    }
    fn entries(table: &Value) -> Vec<String> {
        let entries = table.as_object().unwrap().iter();
        entries.map(|(key, value)| format!("{key}={}", inline(value))).collect()
    }
    if file.ends_with(".toml") { entries(pipeline).join("\n") } else { pipeline.to_string() }
}

/// Each file's name and text, with the exit code and the words that refuse it.
pub(crate) fn pipelines() -> Vec<(&'static str, String, i32, &'static str)> {
    let aliases: String =
        (1..30).map(|n| format!("__a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let mut all = vec![
        (FILES[0], format!("__a0: &a0 x\n{aliases}"), 2, "expands to more than"),
        (
            FILES[1],
            format!("config.x = [{}]", "1,".repeat(1_000_000)),
            2,
            "more than 1000000 values",
        ),
    ];
    for (pipeline, code, words) in in_any_format() {
        all.extend(FILES.map(|file| (file, text_of(file, &pipeline), code, words)));
    }
    all
}

fn in_any_format() -> Vec<(Value, i32, &'static str)> {
    let script = |run: &str| json!({ "uses": "exec", "with": { "run": run } });
    let hundred = Value::from_iter(0..100);
    let matrix = json!({ "cells": { "a": hundred, "b": Value::from_iter(0..50) } });
    let configured = |value: Value| json!({ "config": { "x": value }, "matrix": matrix, "steps": { "s": script("true") } });
    let axes = Value::from_iter((0..12).map(|n| (format!("a{n}"), hundred.clone())));
    let many_steps = Value::from_iter((0..300).map(|n| (format!("s{n}"), script("x"))));
    let templated = |template: &str| json!({ "steps": { "s": { "uses": "exec", "with": { "command": ["echo", template] } } } });
    let looped = |body: &str| format!("{{% for a in range(end=9999) %}}{body}{{% endfor %}}");
    let doubled = format!("{{% set_global s = 'xx' %}}{}", looped("{% set_global s = s ~ s %}"));
    let replaced = format!("{{{{ 'x'{} }}}}", " | replace(from='x', to='xxxxxxxxxx')".repeat(20));
    let bracketed = format!("{{{{ {}1{} }}}}", "(".repeat(5000), ")".repeat(5000));
    vec![
        (configured("x".repeat(9 << 20).into()), 2, "larger than 8 MiB"),
        (
            configured((0..70).fold(json!(1), |inner, _| json!([inner]))),
            2,
            "nested more than 64 deep",
        ),
        (configured("x".repeat(100_000).into()), 2, "32 MiB"),
        (configured(Value::from_iter(0..10_000)), 2, "cells hold more than 600000 values"),
        (
            json!({ "matrix": { "cells": axes }, "steps": { "s": script("x") } }),
            2,
            "more than 5000 cells",
        ),
        (json!({ "matrix": matrix, "steps": many_steps }), 2, "more than 50000 step instances"),
        (templated(&looped(&"x".repeat(1000))), 2, "larger than 4 MiB"),
        (templated(&looped(&looped(""))), 2, "loops more than 100000 times"),
        (templated(&doubled), 2, "computes more than 16 MiB"),
        (templated(&replaced), 2, "computes more than 16 MiB"),
        (templated(&bracketed), 2, "invalid template"),
        (
            json!({ "steps": { "s": script("truncate -s 4G $ENGINE_OUTPUT") } }),
            1,
            "larger than 4 MiB",
        ),
    ]
}

pub(crate) fn run_capped(file: &str, text: &str) -> Finished {
    let project = Project::new();
    project.write(file, text);
    start_capped(&project).wait()
}

/// Runs the pipeline `p` within a 1 GiB address space.
pub(crate) fn start_capped(project: &Project) -> Background {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -v 1048576; exec \"$0\" run p", env!("CARGO_BIN_EXE_engine")]);
    // Each thread reserves address space that it never uses, so their number must not follow the host's cores.
    command
        .env("TOKIO_WORKER_THREADS", "2")
        .env("MALLOC_ARENA_MAX", "2")
        .env_remove("ENGINE_STATE_DIR");
    Background::start(command.current_dir(project.dir()))
}
