//! What the commands say to a person.

use crate::{searching::engine, support::Project};

const SIMULATED: [&str; 5] = ["benchmark", "cpu", "sim", "sim-small", "smoke"];

#[test]
fn a_run_names_no_step_that_is_off_and_the_list_of_runs_has_its_verdict() {
    let project = Project::new();
    let strict = ["--set", "regression.baseline=last_good", "--set", "regression.strict=true"];
    let run = project.engine(&[&["run"], &SIMULATED[..], &strict].concat()).exits(3);
    let said = run.stderr + &run.stdout;
    assert!(!said.contains("skipped") && !said.contains("slack"), "{said}");
    project.engine(&["status"]).exits(0).says("Switched off: weights,");
    project.engine(&["runs"]).exits(0).says("gate failed");
}

#[test]
fn a_bad_flag_a_missing_program_and_missing_weights_have_codes() {
    for (settings, code) in [
        ("--set serve.args.no-such-flag=1", "ERR_FLAG"),
        ("--set serve.program=no-such-program", "ERR_PROGRAM"),
        ("llama-cpp --set serve.program=true --set model.path=no-such-weights", "ERR_MODEL"),
    ] {
        let line = format!("run benchmark cpu sim smollm2 smoke {settings}");
        let args = Vec::from_iter(line.split(' '));
        Project::new().engine(&args).exits(1).says(code).says("hint:");
    }
}

#[test]
fn two_workloads_do_not_merge_but_one_can_be_adjusted() {
    let project = Project::new();
    let plan = |more: &[&str]| project.engine(&[&["plan"], &SIMULATED[..], more].concat());
    plan(&["profile1"]).exits(2).says("-m workload=smoke,profile1");
    project.write("presets.d/longer.yaml", "workload: { name: longer, requests: 8 }");
    plan(&["longer"]).exits(0);
}

#[test]
fn validate_checks_a_preset_that_no_pipeline_names() {
    let project = Project::new();
    // Its own pipeline has axes, which hide a preset's values.
    project.engine(&["init"]).exits(0);
    project.write("presets.d/partial.yaml", "platform.routing: precise");
    project.engine(&["validate"]).exits(0);
    for (text, complaint) in [
        ("serve.replicas: many", "serve.replicas"),
        ("workload.rate: closd:4", "is not a rate spec"),
        ("workload.duraton: 5s", "did you mean `duration`"),
    ] {
        project.write("presets.d/other.yaml", text);
        project.engine(&["validate"]).exits(2).says("presets.d/other.yaml").says(complaint);
    }
}

#[test]
fn a_model_or_workload_that_an_axis_would_replace_is_refused() {
    let project = Project::new();
    project.engine(&["init"]).exits(0);
    project.engine(&["plan", "main", "sim-large"]).exits(2).says("-m model=sim-large");
    project.engine(&["plan", "main", "profile1"]).exits(2).says("-m workload=profile1");
    project.engine(&["plan", "main", "-m", "model=sim-large"]).exits(0).says("sim-large");
    for allowed in ["sim-small", "smoke --cell my-chat", "sim-large --set model.id=sim-large"] {
        engine(&project, &format!("plan main {allowed}")).exits(0);
    }
    engine(&project, "plan benchmark sim sim-small smoke -m model.id=a,b").exits(0);
    project
        .write("pipelines/ids.yaml", "extends: benchmark\nmatrix: { jobs: { model.id: [a, b] } }");
    engine(&project, "plan ids sim sim-large smoke").exits(2).says("-m model.id=sim-large");
    engine(&project, "plan ids sim sim-large smoke -m model.id=sim-large").exits(0);
    engine(&project, "plan nightly sim-large").exits(2).says("with --job");
}

#[test]
fn a_lone_cell_is_called_by_its_model_and_workload_and_a_mismatch_is_no_regression() {
    let project = Project::new();
    let gated = |more: &[&str]| {
        let gate = ["--set", "regression.baseline=last_good"];
        project.engine(&[&["run"], &SIMULATED[..], &gate, more].concat())
    };
    let plan = project.engine(&[&["plan"], &SIMULATED[..]].concat()).exits(0).says("smoke");
    assert!(!plan.stdout.contains("default"), "{}", plan.stdout);
    let first = gated(&["--id", "first"]).exits(0);
    assert!(first.stdout.lines().any(|line| line.starts_with("  ") && line.contains("TTFT ms")));
    let longer = gated(&["--set", "workload.output_tokens=64"]).exits(3);
    let longer = longer.says("sim-small/smoke: workload.output_tokens was");
    assert!(
        !longer.stdout.contains("egressed") && !longer.stdout.contains("trial"),
        "{}",
        longer.stdout
    );
    project.engine(&["history"]).exits(0).says("sim-small/smoke");
    let runs = project.engine(&["runs", "--json"]).exits(0).json();
    assert_eq!([&runs[0]["verdict"], &runs[1]["verdict"]], ["first", "gate_failed"]);

    let other = ["run", "benchmark", "cpu", "sim", "sim-large", "smoke", "--id", "other"];
    project.engine(&other).exits(0);
    project.engine(&["compare", "first", "other"]).exits(3).says("sim-large/smoke: model was");
    engine(&project, "compare first other --allow-missing").exits(4);
}

#[test]
fn a_slip_that_would_turn_a_gate_off_or_measure_something_else_is_refused() {
    let project = Project::new();
    project.write("presets.d/slip.yaml", "regresion.baseline: last_good");
    project.write("presets.d/tuned.yaml", "model.id: my-finetune\nmodels: [a]");
    for (more, complaint) in [
        ("--set slo.ttft_ms=5", "unknown key `ttft_ms`"),
        ("--set slo.strict=false --set slo.ttft_ms=5", "unknown key `ttft_ms`"),
        ("--set regression=last_good", "such as `regression.baseline`"),
        ("--set regression.base=last_good", "unknown key `base`"),
        ("slip", "did you mean `regression`?"),
        ("sim-large", "-m model=sim-small,sim-large"),
        ("-m workload.rate=closed:1,4", "write `closed:4`"),
        ("--set workload.max_tokens=5", "called `output_tokens`"),
        ("--set serve.max_batch_size=1,4", "write `-m`"),
    ] {
        engine(&project, &format!("plan {} {more}", SIMULATED.join(" "))).exits(2).says(complaint);
    }
    for more in [
        "tuned",
        "--set slo.enabled=false",
        "--set regression=false",
        "-m workload.rate=closed:1,closed:4",
    ] {
        engine(&project, &format!("plan {} {more}", SIMULATED.join(" "))).exits(0);
    }
    engine(&project, "plan sim smoke").exits(2).says("is a preset, not a pipeline");
}
