//! `engine bisect`.

use crate::{
    searching::{answer_despite_kills, engine, scripted},
    support::{Project, number},
};
use serde_json::{Value, json};

/// It is 10% slower from 12 on, and 8 crashes.
const STEP_AT_12: &str =
    "if (a == 8) exit 9; slow = a >= 12 ? 1.1 : 1; rate = 100 * load / slow; tpot = 10 * slow";

fn places(answer: &Value) -> Value {
    answer["culprits"].as_array().unwrap().iter().map(|it| json!([it["good"], it["bad"]])).collect()
}

#[test]
fn a_culprit_is_found_past_a_crash_and_shown_in_the_report() {
    let project = scripted(STEP_AT_12);
    let answer = engine(&project, "bisect p --over a=1..16 --id s --json").exits(0).json();
    assert_eq!(places(&answer), json!([[11, 12]]));
    assert!((number(&answer, "/culprits/0/change_percent") + 9.09).abs() < 0.3, "{answer:#}");
    assert_eq!((&answer["id"], &answer["simulated"]), (&json!("s"), &json!(true)));
    assert_eq!(answer["trials"], project.read("measured").lines().count());
    assert_eq!(project.read_so_far("promoted"), "");
    assert_eq!(engine(&project, "history --json").json()["series"], json!([]));

    engine(&project, "status s").says("from 11 to 12, Output -9.").says("8 could not be measured");
    engine(&project, "report s --format markdown").says("version was 11 and is 12").says("culprit");
    let page = project.read(engine(&project, "report s").exits(0).stdout.trim());
    assert!(page.contains("a, by position") && page.contains(">culprit<"));

    engine(&project, "bisect p --over a=1..16 --id s").exits(0).says("Nothing is left to do");
    project.write("pipelines/p.yaml", project.read("pipelines/p.yaml").replace("1.1", "1.2"));
    engine(&project, "bisect p --over a=1..16 --id s").exits(2).says("engine resume s");
}

#[test]
fn values_come_from_a_file_as_it_was_saved_and_keep_their_spelling() {
    let project =
        scripted(r#"if (a "" == "1.11") exit 9; rate = a "" == "1.10" ? 80 : 100; tpot = 10"#);
    project.write("versions.txt", "\u{feff}# oldest first\r\n1.1\r\n\r\n1.9\r\n1.10\r\n1.11\r\n");
    let answer = engine(&project, "bisect p --over a --values versions.txt --json").exits(0).json();
    assert_eq!(places(&answer), json!([[1.9, "1.10"], ["1.10", 1.11]]));
    assert_eq!(answer["culprits"][1]["change_percent"], Value::Null);
}

#[test]
fn the_gates_threshold_decides_between_a_culprit_and_nowhere() {
    let project = scripted(STEP_AT_12);
    project.write("presets.d/lax.yaml", "regression.threshold_percent: 30");
    engine(&project, "bisect p lax --over a=10..13").exits(0).says("It got worse nowhere");
    engine(&project, "bisect p lax --over a=11,12 --threshold 5 --metric tpot_ms.mean")
        .exits(0)
        .says("TPOT mean +10.");
}

#[test]
fn at_its_budget_it_names_the_range_that_it_suspects() {
    let project = scripted(STEP_AT_12);
    let answer = engine(&project, "bisect p --over a=1..32 --trials 4 --json").exits(4).json();
    assert_eq!((&answer["trials"], &answer["settled"]), (&json!(4), &json!(false)));
    assert!(
        number(&answer, "/culprits/0/good") <= 11.0 && number(&answer, "/culprits/0/bad") >= 12.0
    );
    engine(&project, "resume").exits(4).says("partial answer within the budget of 4 trials");
    assert_eq!(project.read("measured").lines().count(), 4);
    engine(&scripted("exit 9"), "bisect p --over a=1..32").exits(1).says("every trial failed");
}

#[test]
fn it_survives_kills_and_edits() {
    let answer = answer_despite_kills(&scripted(STEP_AT_12), "bisect p --over a=1..16");
    assert_eq!(places(&answer), json!([[11, 12]]));
}

#[test]
fn what_cannot_be_bisected_is_refused_before_anything_runs() {
    let project = scripted(STEP_AT_12);
    for (arguments, message) in [
        ("p --over c=1,2", "nothing defines or reads `c`"),
        ("p --over idle=1,2", "nothing that a trial runs reads `idle`"),
        ("p --over a=1", "from 2 to 5000 values"),
        ("p --over a=1..99999999999", "from 2 to 5000 values"),
        ("p --over a=9..1", "the range is empty"),
        ("p --over a=1,2,1", "the value 1 twice"),
        ("p --over a --values nowhere.txt", "cannot read nowhere.txt"),
        ("p --over a=1,2 --metric speed", "is not a metric"),
        ("quickstart --over serve.args.tpot=1ms,2ms", "choose with --job"),
    ] {
        engine(&project, &format!("bisect {arguments}")).exits(2).says(message);
    }
    assert!(!project.dir().join(".engine/runs").exists());
}

#[test]
fn a_regression_and_a_change_point_give_a_command_that_bisects_them() {
    let project = scripted(&STEP_AT_12.replace("1.1", "3"));
    for (night, build) in [9, 9, 9, 9, 14, 14, 14].into_iter().enumerate() {
        let pipeline = project.read("pipelines/p.yaml");
        let dated = pipeline.replace(&format!("-0{night}T"), &format!("-0{}T", night + 1));
        project.write("pipelines/p.yaml", dated);
        engine(&project, &format!("run p --set a={build} --set b=2 --id n{night}")).exits(0);
    }
    let command = "engine bisect p --set b=2 --over a=9,14";
    engine(&project, "history").exits(0).says(command);
    let advice = engine(&project, "compare n0 n6 --json").exits(3).json()["advice"].to_string();
    assert!(advice.contains(command), "{advice}");
    engine(&project, &command["engine ".len()..]).exits(0).says("from 9 to 14");
}

#[test]
fn the_path_of_the_first_format_still_opens() {
    let project = Project::new();
    project.write("study.json", include_str!("../data/study-v1.json"));
    let path = benchloom_history::study::StudyPath::read(project.dir()).unwrap().unwrap();
    assert_eq!(places(&json!(path)), json!([[11, 12]]));
    assert!(benchloom_report::study::html(&path).into_string().contains("<svg"));
}
