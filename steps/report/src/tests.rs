use super::{Report, ReportFormat, slo};
use benchloom_api::StepState;
use benchloom_history::{
    Gate, GateOutcome, GateReport, Summary,
    fixture::{Fixture, result},
};
use benchloom_results::{
    BenchResult, Distribution, Flag, LoadKind,
    compare::{Comparison, Policy, Subject},
};
use serde_json::json;

const HOSTILE: &str = "<script>alert('x')</script>\" onload=\"y|*z* <!channel> @all \u{1}";

fn render(format: ReportFormat, runs: &[Summary]) -> String {
    Report::new(runs.to_vec()).render(format)
}

fn named(model: &str, mut result: BenchResult) -> BenchResult {
    result.labels.insert("model".into(), model.into());
    result
}

#[test]
fn names_labels_and_log_lines_stay_text_in_every_format() {
    let mut fixture = Fixture::new();
    let mut measured = result(0, 9, 0);
    measured.labels =
        ["model", "workload", HOSTILE].map(|key| (key.to_owned(), HOSTILE.to_owned())).into();
    measured.notes.push(HOSTILE.into());
    measured.points[0].flag(Flag::Custom(HOSTILE.into()));
    measured.points[0].lane = Some(HOSTILE.into());
    measured.points[0].load.kind = LoadKind::Custom(HOSTILE.into());
    fixture.measured(HOSTILE, "bench.native", &measured);
    let series =
        json!({ "series": [{ "name": HOSTILE, "unit": HOSTILE, "samples": [[1, 2], [2, 3]] }] });
    fixture.write("artifacts/series.json", &series.to_string());
    let failed = fixture.step("b", "bench.native", StepState::Failed);
    failed.error = Some(HOSTILE.into());
    failed.hint = Some(HOSTILE.into());
    let runs = [fixture.summary(), fixture.summary()];
    for format in [ReportFormat::Html, ReportFormat::Junit, ReportFormat::Markdown] {
        let text =
            Report { title: Some(HOSTILE.into()), ..Report::new(runs.to_vec()) }.render(format);
        let mut forbidden = vec!["<script>alert", "<!channel>", "\u{1}"];
        forbidden.extend(if format == ReportFormat::Markdown {
            vec!["y|", "*z*", "@all"]
        } else {
            vec!["\" onload"]
        });
        assert!(text.contains("&lt;script"), "{format:?}");
        assert_eq!(forbidden.into_iter().find(|raw| text.contains(raw)), None, "{format:?}");
    }
}

#[test]
fn cells_that_one_server_took_down_share_one_failure_and_keep_their_parameters() {
    let mut fixture = Fixture::new();
    fixture.config["serve"] = json!({ "tensor_parallel": 2, "env": { "HF_TOKEN": "hf_typed" } });
    fixture.step("", "model.deploy", StepState::Failed).error = Some("CUDA out of memory".into());
    fixture.step("chat", "bench.native", StepState::Blocked);
    fixture.step("rag", "bench.native", StepState::Blocked);
    let runs = [fixture.summary()];
    let page = render(ReportFormat::Html, &runs);
    assert_eq!(page.matches("card failure").count(), 1);
    assert!(
        page.contains("<dt>serve.tensor_parallel</dt><dd>2</dd>") && !page.contains("hf_typed")
    );
    assert!(
        render(ReportFormat::Markdown, &runs)
            .contains("- **ERR_OOM** m/chat, m/rag: CUDA out of memory")
    );
    assert!(render(ReportFormat::Junit, &runs).contains("tests=\"3\" failures=\"0\" errors=\"3\""));
}

#[test]
fn an_autoscaling_run_has_stairs_of_replicas_and_no_line_across_a_gap() {
    let mut fixture = Fixture::new();
    fixture.measured("a", "bench.native", &result(0, 9, 0));
    let queue = [0, 1, 2, 3, 4, 40, 41, 42].map(|second| [second, 7]);
    let series = json!({ "version": 1, "series": [
        { "name": "requests_waiting", "unit": "requests", "samples": queue },
        { "name": "replicas", "unit": "replicas", "samples": [[0, 1], [10, 1], [20, 3], [30, 3]] },
    ] });
    fixture.write("artifacts/series.json", &series.to_string());
    let page = render(ReportFormat::Html, &[fixture.summary()]);
    assert!(page.contains("data-tips=\"1 at 0.0 s\n1 at 20.0 s\n3 at 20.0 s\n3 at 30.0 s\""));
    assert_eq!(page.matches("data-name=\"Requests waiting\"").count(), 2);
    assert!(page.find("Replicas") < page.find("Requests waiting"));
}

#[test]
fn two_runs_show_only_what_differs() {
    let runs = [("0.9", 8), ("0.10", 8)].map(|(image, slots)| {
        let mut fixture = Fixture::new();
        fixture.config = json!({ "serve": { "image": image, "slots": slots } });
        fixture.measured("a", "bench.native", &result(0, 9, 0));
        fixture.summary()
    });
    let page = render(ReportFormat::Html, &runs);
    assert!(
        page.contains(
            r#"<th>serve.image</th><td class="prose">0.9</td><td class="prose">0.10</td>"#
        ) && !page.contains("serve.slots")
    );
}

#[test]
fn the_table_fits_100_columns_and_marks_what_is_doubtful() {
    let mut fixture = Fixture::new();
    fixture.step("", "exec", StepState::Succeeded);
    assert_eq!(crate::results_table(&fixture.run), "");
    let mut flagged = result(0, 12_000, 0);
    flagged.points[0].flag(Flag::ClientSaturated);
    fixture.measured("chat", "bench.native", &flagged);
    fixture.step("rag", "bench.native", StepState::Failed).error =
        Some("CUDA out of memory".into());
    let table = crate::summary_table(&fixture.summary());
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
    for text in [
        "m/chat  OK  (simulated)",
        "12,346",
        "flags: client_saturated",
        "m/rag  ERR_OOM",
        "hint: The GPU",
    ] {
        assert!(table.contains(text), "{text} in\n{table}");
    }
}

#[test]
fn requests_that_were_cut_off_or_never_sent_show_wherever_failures_do() {
    let mut measured = result(0, 900, 11);
    measured.points[0].requests.cut_off = 777;
    measured.points[0].requests.never_sent = 555;
    let runs = [Summary::of_result("r".into(), measured)];
    let formats =
        [ReportFormat::Html, ReportFormat::Markdown, ReportFormat::Junit, ReportFormat::Csv];
    let mut texts = formats.map(|format| render(format, &runs)).to_vec();
    texts.push(crate::summary_table(&runs[0]));
    for text in texts {
        let words: Vec<_> = text.split([' ', ',', '<', '>']).collect();
        assert!(words.contains(&"777") && words.contains(&"555"), "{text}");
    }
}

#[test]
fn a_latency_that_is_zero_only_at_its_median_still_has_charts() {
    let mut measured = result(0, 9, 0);
    measured.points[0].tpot_ms = Distribution::from_millis([0.0, 0.0, 0.0, 8.0]);
    assert!(
        render(ReportFormat::Html, &[Summary::of_result("r".into(), measured)])
            .contains(">TPOT p99<")
    );
}

#[test]
fn an_unknown_failure_shows_its_whole_error_and_where_its_log_is_but_no_signature() {
    let mut fixture = Fixture::new();
    let error = "cannot fetch https://b/d?X-Amz-Signature=abc123\nerror: odd state";
    fixture.step("", "model.deploy", StepState::Failed).error = Some(error.into());
    fixture.step("chat", "bench.native", StepState::Blocked);
    let runs = [fixture.summary()];
    let page = render(ReportFormat::Html, &runs);
    for part in [
        "odd state",
        "model.deploy-0/log",
        "engine logs run-1 --step model.deploy-0",
        "ERR_UNKNOWN means",
    ] {
        assert!(page.contains(part), "{part}");
    }
    for format in [ReportFormat::Html, ReportFormat::Markdown, ReportFormat::Junit] {
        assert!(!render(format, &runs).contains("abc123"), "{format:?}");
    }
}

/// Of `cells` cells whose latency triples, as one flag and one masked setting change.
fn comparison(cells: usize) -> Report {
    let side = |name: &str, ms: f64, flags: &str| {
        let mut measured = result(0, 400, 0);
        measured.points[0].ttft_ms =
            Distribution::from_millis((0..400).map(|index| ms + f64::from(index % 2)));
        measured.labels.insert("flags".into(), flags.into());
        let results = (0..cells).map(|index| named(&format!("model-{index}"), measured.clone()));
        let mut summary = Summary::of_results(name.into(), results.collect());
        for cell in &mut summary.cells {
            cell.config = json!({ "serve": { "env": { "HF_TOKEN": name } } }).into();
        }
        summary
    };
    fn subjects(summary: &Summary) -> Vec<Subject<'_>> {
        let cells = summary.cells.iter();
        cells.map(|cell| Subject::new(&cell.name, cell.result.as_ref().unwrap())).collect()
    }
    let base = side("before", 99.5, "--slots=8 --eager");
    let mut new = side("after", 299.5, "--slots=2 --eager");
    let policy = Policy { run_noise_percent: Some(1.0), ..Policy::default() };
    let comparison = Comparison::new(&subjects(&base), &subjects(&new), &policy);
    let report = GateReport {
        comparison: Some(comparison),
        advice: vec!["Run `engine accept a_b` *now*.".into()],
        ..GateReport::new(GateOutcome::Failed, "It regressed.".into(), Vec::new())
    };
    let gate = Gate { step: "gate".into(), uses: "check.regression".into(), report };
    // The run made the same comparison when it ran.
    new.add_gate(gate.clone());
    Report::comparison(base, new, gate)
}

#[test]
fn a_comparison_tells_its_verdict_once_with_base_new_and_the_settings_that_differ() {
    let report = comparison(1);
    let markdown = report.render(ReportFormat::Markdown);
    assert!(markdown.starts_with("## Gate failed: after\n"), "{markdown}");
    assert_eq!(markdown.matches("It regressed.").count(), 1);
    for row in [
        "| model-0 | concurrency 128 | TTFT mean | 100 ms | 300 ms | +200.0% |",
        "| --slots | 8 | 2 | all |",
        r"**Next:** Run `engine accept a_b` \*now\*.",
        r"| serve.env.HF_TOKEN | \*\*\* | \*\*\* | all |",
    ] {
        assert!(markdown.contains(row), "{row} in {markdown}");
    }
    assert!(!markdown.contains("eager") && !markdown.contains("Passed"));
    let page = report.render(ReportFormat::Html);
    assert_eq!(page.matches("It regressed.").count(), 1);
    assert!(
        page.contains("<b>0 of 1</b>")
            && page.contains(">Gate failed</a>")
            && page.contains("base: model-0")
    );
}

#[test]
fn the_comparison_of_a_large_campaign_fits_a_pull_request_comment() {
    let markdown = comparison(450).render(ReportFormat::Markdown);
    assert!(markdown.len() < 65_536 && markdown.contains("more, which the HTML report has"));
}

/// A cell on `gpus` GPUs, with a point for each rate and whether it met the SLO there.
fn with_slo(model: &str, gpus: u32, rates: &[(f64, bool)]) -> BenchResult {
    let mut measured = named(model, result(0, 100, 0));
    measured.labels.insert("gpus".into(), gpus.to_string());
    measured.workload = json!({ "slo": { "ttft_ms": 400 } }).as_object().cloned();
    let template = measured.points.remove(0);
    for &(rate, is_met) in rates {
        let mut point = template.clone();
        point.load.value = rate;
        point.requests_per_s = Some(rate);
        point.output_tokens_per_s = Some(100.0 * rate);
        point.goodput_per_s = Some(if is_met { rate } else { 0.9 * rate });
        measured.points.push(point);
    }
    measured
}

#[test]
fn cells_lead_with_their_best_load_within_the_slo_and_are_sized_from_it() {
    let results = vec![
        with_slo("missing", 1, &[(500.0, false)]),
        with_slo("wide", 4, &[(100.0, true)]),
        with_slo("lean", 1, &[(20.0, true), (80.0, true), (160.0, false)]),
    ];
    let mut summary = Summary::of_results("r".into(), results);
    for cell in &mut summary.cells {
        cell.config = json!({ "telemetry": { "price_per_gpu_hour": 2.4 } }).into();
    }
    let ranking = slo::ranking(&summary.cells);
    let ranked = ranking
        .iter()
        .map(|standing| (&*standing.cell.name, standing.point.load.value, standing.is_met));
    assert_eq!(
        Vec::from_iter(ranked),
        [("lean", 80.0, true), ("wide", 100.0, true), ("missing", 500.0, false)]
    );

    let sizing = Report { for_rate: Some(200.0), ..Report::new(vec![summary.clone()]) }.sizing();
    let sizes = sizing.iter().map(|sizing| (&*sizing.cell, sizing.replicas, sizing.gpus));
    assert_eq!(
        Vec::from_iter(sizes),
        [("lean", Some(3), Some(3)), ("wide", Some(2), Some(8)), ("missing", None, None)]
    );
    // 7.2 an hour, for 72 million tokens.
    assert!((sizing[0].cost_per_million_output_tokens.unwrap() - 0.1).abs() < 1e-9);

    let page = render(ReportFormat::Html, &[summary]);
    assert!(page.contains("Misses SLO") && page.contains(">SLO</text>"));
}
