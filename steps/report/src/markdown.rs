//! A summary for a CI job or a pull request.

use crate::{
    Report, changes, differences, flag_names, provenance, requests,
    slo::{self, Sizing},
    study,
    text::{MISSING, count, number, optional, plain, whole},
};
use benchloom_history::{Cell, Gate, GateReport, Summary};
use benchloom_results::compare::Comparison;
use std::collections::HashSet;

/// A comment on a pull request holds 65,536 characters, and a comparison has up to eight lists.
const LIST_BYTES: usize = 7_500;
const FIELD_CHARS: usize = 300;
const SIMULATED: &str =
    "> **Simulated.** These numbers come from the simulator and say nothing about hardware.";

/// Blocks of Markdown.
struct Document {
    blocks: Vec<String>,
    /// A longer table or list is cut, and says so.
    list_bytes: usize,
}

pub(crate) fn render(report: &Report) -> String {
    let list_bytes = if report.is_comparison { LIST_BYTES } else { usize::MAX };
    let mut document = Document { blocks: Vec::new(), list_bytes };
    if !report.is_comparison || report.title.is_some() {
        document.push(format!("# {}", escape(&report.heading())));
    }
    document.sizing(report);
    for run in report.judged_runs() {
        document.push(format!("## {}: {}", run.verdict.outcome, escape(&run.name)));
        document.push(escape(&run.verdict.headline));
        if report.is_comparison {
            let sides = ["Base", "New"].into_iter().zip(&report.runs);
            let facts = |run| escape(&provenance::facts(run).join(" · "));
            document.list(sides.map(|(side, run)| format!("**{side}:** {}", facts(run))).collect());
        }
        if run.is_simulated() || report.is_comparison && report.runs[0].is_simulated() {
            document.push(SIMULATED.into());
        }
        if let Some(path) = run.study_path() {
            document.list(study::remarks(&path).iter().map(|remark| escape(remark)).collect());
            let rows = study::Rows::of(&path);
            document.table(
                &Vec::from_iter(rows.titles.iter().map(String::as_str)),
                rows.numeric,
                rows.fields,
            );
        }
        for gate in &run.verdict.gates {
            document.gate(gate);
            if !report.is_comparison {
                document.baseline(&gate.report);
            }
        }
        if report.is_comparison {
            document.differences(&report.runs);
        } else {
            document.ranking(run);
            document.cells(run);
        }
        document.failures(run);
    }
    document.blocks.join("\n\n") + "\n"
}

impl Document {
    fn push(&mut self, block: String) {
        self.blocks.push(block);
    }

    /// As many of `lines` as fit into `most_bytes` after `head`, and then the number of the rest.
    fn push_lines(&mut self, mut head: Vec<String>, lines: Vec<String>, most_bytes: usize) {
        let mut bytes = 0;
        let mut left_out = 0;
        for line in lines {
            bytes += line.len();
            if bytes <= most_bytes {
                head.push(line);
            } else {
                left_out += 1;
            }
        }
        self.push(head.join("\n"));
        if left_out > 0 {
            self.push(format!("And {left_out} more, which the HTML report has."));
        }
    }

    /// The items are Markdown.
    fn list(&mut self, items: Vec<String>) {
        if !items.is_empty() {
            let lines = items.iter().map(|item| format!("- {item}")).collect();
            self.push_lines(Vec::new(), lines, LIST_BYTES);
        }
    }

    /// The fields are text. The columns in `numeric` are aligned to the right.
    fn table(&mut self, titles: &[&str], numeric: std::ops::Range<usize>, rows: Vec<Vec<String>>) {
        let rules =
            (0..titles.len()).map(|index| if numeric.contains(&index) { "--:" } else { "---" });
        let head = vec![
            format!("| {} |", titles.join(" | ")),
            format!("|{}|", rules.collect::<Vec<_>>().join("|")),
        ];
        let line = |row: Vec<String>| {
            let fields: Vec<_> = row.iter().map(|field| escape(&shortened(field))).collect();
            format!("| {} |", fields.join(" | "))
        };
        self.push_lines(head, rows.into_iter().map(line).collect(), self.list_bytes);
    }

    fn gate(&mut self, gate: &Gate) {
        let report = &gate.report;
        if report.findings.is_empty() && report.comparison.is_none() {
            return;
        }
        let heading = if report.comparison.is_some() {
            "Changes".into()
        } else {
            format!("Gate {}", gate.step)
        };
        self.push(format!("### {}", escape(&heading)));
        match &report.comparison {
            Some(comparison) => self.comparison(comparison),
            None => self.list(report.findings.iter().map(|finding| escape(finding)).collect()),
        }
        self.list(
            report.advice.iter().map(|advice| format!("**Next:** {}", with_code(advice))).collect(),
        );
    }

    fn comparison(&mut self, comparison: &Comparison) {
        let mut remarks = Vec::new();
        for (word, found) in [("Mismatch", &comparison.mismatches), ("Doubt", &comparison.doubts)] {
            for remark in found {
                remarks.push(format!(
                    "**{word}:** {}: {}",
                    escape(comparison.title(&remark.cell)),
                    escape(&remark.text)
                ));
            }
        }
        let mut notable = Vec::new();
        let mut others = Vec::new();
        for figure in changes::ranked(comparison) {
            let rows = if changes::is_notable(figure) { &mut notable } else { &mut others };
            rows.push(changes::fields(comparison, figure).to_vec());
        }
        if !notable.is_empty() {
            self.table(&changes::TITLES, 3..7, notable);
        }
        self.list(remarks);
        if !others.is_empty() {
            let summary = format!("{} with no clear change", count(others.len(), "figure"));
            self.push(format!("<details><summary>{summary}</summary>"));
            let list_bytes = std::mem::replace(&mut self.list_bytes, LIST_BYTES);
            self.table(&changes::TITLES, 3..7, others);
            self.list_bytes = list_bytes;
            self.push("</details>".into());
        }
    }

    /// What a gate within a run knows of its baseline.
    fn baseline(&mut self, report: &GateReport) {
        if let Some(baseline) = provenance::baseline(report) {
            self.push(format!("**Baseline:** {}", escape(&baseline)));
        }
        let rows: Vec<_> =
            report.differences.iter().map(|it| differences::fields(it).to_vec()).collect();
        if !rows.is_empty() {
            self.table(&differences::TITLES, 0..0, rows);
        }
    }

    fn differences(&mut self, runs: &[Summary]) {
        let mut rows = Vec::new();
        for difference in differences::between(runs) {
            let cells = match difference.cells.len() {
                _ if difference.is_in_every_cell => "all".to_owned(),
                0..=2 => difference.cells.join(", "),
                many => count(many, "cell"),
            };
            rows.push([vec![difference.key], difference.values, vec![cells]].concat());
        }
        self.push("### Settings that differ".into());
        if rows.is_empty() {
            self.push("No label or setting differs.".into());
        } else {
            self.table(&["Label or setting", "Base", "New", "Cells"], 0..0, rows);
        }
    }

    fn sizing(&mut self, report: &Report) {
        let Some(rate) = report.for_rate else { return };
        self.push(format!("## To serve {} requests a second", number(rate)));
        let sizing = report.sizing();
        self.table(
            &Sizing::TITLES,
            1..6,
            sizing.iter().map(|cell| cell.fields().to_vec()).collect(),
        );
        if let Some((cell, command)) = Sizing::first_check(&sizing) {
            self.push(format!("Replicas may not add up. To check {}:", escape(cell)));
            self.push(format!("    {}", plain(command)));
        }
    }

    fn ranking(&mut self, run: &Summary) {
        let mut items = Vec::new();
        for standing in slo::ranking(&run.cells) {
            items.push(format!(
                "**{}:** {}",
                escape(&standing.cell.title()),
                escape(&standing.sentence())
            ));
        }
        if !items.is_empty() {
            self.push("### Best within the SLO".into());
            self.list(items);
        }
    }

    fn cells(&mut self, run: &Summary) {
        if run.cells.is_empty() {
            return;
        }
        let mut titles = vec!["Cell", "Status", "Load", "Output tok/s"];
        titles.extend(["TTFT p50 ms", "TTFT p99 ms", "TPOT p50 ms", "TPOT p99 ms"]);
        titles.extend(requests::TITLES);
        titles.push("Flags");
        let failed = changes::failed_cells(run);
        self.push("### Cells".into());
        self.table(&titles, 3..11, run.cells.iter().map(|cell| row(cell, &failed)).collect());
    }

    fn failures(&mut self, run: &Summary) {
        let mut items = Vec::new();
        for failure in run.failures() {
            let subjects = escape(&shortened(&failure.subjects().join(", ")));
            let mut item = format!(
                "**{}** {subjects}: {}",
                escape(&failure.status),
                escape(&failure.cause.line)
            );
            if let Some(hint) = &failure.cause.hint {
                item += &format!("  \n  {}", escape(hint));
            }
            items.push(item);
        }
        if !items.is_empty() {
            self.push("### Failures".into());
            self.list(items);
        }
    }
}

fn row(cell: &Cell, failed_by_gates: &HashSet<&str>) -> Vec<String> {
    let point = slo::leading_point(cell);
    let mut status = cell.status.to_string();
    if failed_by_gates.contains(cell.name.as_str()) {
        status += ", failed a gate";
    }
    let mut fields = vec![cell.title(), status];
    fields.push(point.map_or(MISSING.into(), |point| point.name()));
    fields.push(optional(point.and_then(|point| point.output_tokens_per_s)));
    for latency in [point.and_then(|point| point.ttft_ms), point.and_then(|point| point.tpot_ms)] {
        fields.push(optional(latency.map(|ms| ms.p50)));
        fields.push(optional(latency.map(|ms| ms.p99)));
    }
    for number in requests::counts(cell.requests()) {
        fields.push(if cell.result.is_some() { whole(number) } else { MISSING.into() });
    }
    fields.push(flag_names(cell.flags()));
    fields
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(FIELD_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// As [`escape`], but what stands between backticks is shown as code, so that a command can be copied.
fn with_code(text: &str) -> String {
    let mut markdown = String::new();
    for (index, part) in text.split('`').enumerate() {
        if index % 2 == 0 || part.is_empty() {
            markdown += &escape(part);
        } else {
            markdown += &format!("`{}`", plain(part));
        }
    }
    markdown
}

/// Text that makes no markup, link or mention.
fn escape(text: &str) -> String {
    let characters: Vec<char> = plain(text).chars().collect();
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let is = |index: usize, test: fn(&char) -> bool| characters.get(index).is_some_and(test);
        let is_word = |index| is(index, |character| character.is_alphanumeric());
        match character {
            '_' if is_word(index.wrapping_sub(1)) && is_word(index + 1) => escaped.push('_'),
            ':' if !is(index + 1, |next| *next != ' ') => escaped.push(':'),
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            // A backslash does not stop a mention; a zero-width space does.
            '@' => escaped.push_str("@&#8203;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '>' | ':' => {
                escaped.extend(['\\', character])
            }
            other => escaped.push(other),
        }
    }
    escaped
}
