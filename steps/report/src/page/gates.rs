//! What each gate found, with a comparison's changes cell by cell.

use super::{MOST_RUNS_IN_FULL, Tag, TaggedRun};
use crate::{
    changes, differences,
    parts::{Tone, folded, pill, prose},
    provenance,
    table::{Column, Table},
    text::{MISSING, count},
};
use benchloom_history::{Gate, GateOutcome, GateReport};
use benchloom_results::{
    Metric,
    compare::{Comparison, Figure, Judgement},
};
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};

const LISTED_FINDINGS: usize = 8;
/// More passed gates than this are folded away.
const LISTED_PASSES: usize = 4;

pub(super) fn section(runs: &[TaggedRun], is_comparison: bool) -> Markup {
    match runs.split_last() {
        // The top of the page has a comparison's headline, and a section of its own what differs.
        Some((new, _)) if is_comparison => html! {
            @for gate in new.summary.verdict.gates.iter().rev() {
                @if gate.report.comparison.is_some() { div.card { (findings(&gate.report)) } }
                @else { (card(&new.tag, gate)) }
            }
        },
        Some((last, earlier)) if runs.len() > MOST_RUNS_IN_FULL => html! {
            (cards(std::slice::from_ref(last)))
            (folded("Gates of the earlier runs", cards(earlier)))
        },
        _ => cards(runs),
    }
}

/// The worst first.
fn cards(runs: &[TaggedRun]) -> Markup {
    let with_outcome = |outcome: GateOutcome| {
        let mut cards = Vec::new();
        for run in runs.iter().rev() {
            let gates =
                run.summary.verdict.gates.iter().filter(|gate| gate.report.outcome == outcome);
            cards.extend(gates.map(|gate| card(&run.tag, gate)));
        }
        cards
    };
    let passed = with_outcome(GateOutcome::Passed);
    let passed_cards = html! { @for card in &passed { (card) } };
    html! {
        @for card in with_outcome(GateOutcome::Failed) { (card) }
        @for card in with_outcome(GateOutcome::Inconclusive) { (card) }
        @if passed.len() > LISTED_PASSES {
            (folded(format!("{} passed", count(passed.len(), "gate")), passed_cards))
        } @else {
            (passed_cards)
        }
    }
}

fn card(tag: &Tag, gate: &Gate) -> Markup {
    let report = &gate.report;
    let outcome = match report.outcome {
        GateOutcome::Passed => pill(Tone::Good, "Passed"),
        GateOutcome::Inconclusive => pill(Tone::Warning, "Inconclusive"),
        GateOutcome::Failed => pill(Tone::Bad, "Failed"),
    };
    html! {
        div.card {
            h3 { (tag) (outcome) " " (report.headline) " " span.soft { (gate.step) } }
            @if let Some(baseline) = provenance::baseline(report) { p { b { "Baseline: " } (baseline) } }
            (findings(report))
            @if !report.differences.is_empty() { h3 { "What changed" } (what_changed(report)) }
        }
    }
}

fn findings(report: &GateReport) -> Markup {
    let (first, rest) = report.findings.split_at(report.findings.len().min(LISTED_FINDINGS));
    html! {
        (list(first))
        (folded(format!("{} more", rest.len()), list(rest)))
        @for advice in &report.advice { p { b { "Next: " } (prose(advice)) } }
        @if let Some(comparison) = &report.comparison { (details(comparison)) }
    }
}

fn list(items: &[String]) -> Markup {
    html! { @if !items.is_empty() { ul { @for item in items { li { (item) } } } } }
}

fn what_changed(report: &GateReport) -> Table {
    let mut table = Table::new("changed", differences::TITLES.map(Column::prose).to_vec());
    for difference in &report.differences {
        table.push(differences::fields(difference).iter().map(|field| html! { (field) }).collect());
    }
    table
}

fn details(comparison: &Comparison) -> Markup {
    let figures = changes::ranked(comparison);
    let policy = &comparison.policy;
    html! {
        @if !figures.is_empty() {
            (by_cell(comparison, &figures))
            p.soft {
                "Each entry is the most telling change over a cell's loads. A regression is worse by more than "
                (policy.threshold_percent) "% (" (policy.ttft_threshold_percent) "% for TTFT) and by more than the noise."
            }
            (folded(format!("Base and new values: {}", count(figures.len(), "figure")), every_figure(comparison, &figures)))
        }
    }
}

/// `ranked` has the most telling figures first.
fn by_cell(comparison: &Comparison, ranked: &[&Figure]) -> Table {
    let metrics: IndexSet<&Metric> =
        comparison.figures.iter().map(|figure| &figure.metric).collect();
    let mut cells: IndexMap<&str, IndexMap<&Metric, &Figure>> = IndexMap::new();
    for figure in ranked {
        cells.entry(&figure.cell).or_default().entry(&figure.metric).or_insert(figure);
    }
    let mut columns = vec![Column::prose("Cell")];
    columns.extend(metrics.iter().map(|metric| Column::number(metric.title(), "")));
    let mut table = Table::new("changes", columns);
    for (cell, figures) in cells {
        let mut row = vec![html! { (comparison.title(cell)) }];
        for metric in &metrics {
            row.push(match figures.get(metric) {
                Some(figure) if changes::is_notable(figure) => {
                    let text = format!(
                        "{} {}",
                        changes::verdict(figure.judgement),
                        changes::amount(figure)
                    );
                    pill(tone(figure.judgement), text)
                }
                Some(figure) => html! { span.soft { (changes::amount(figure)) } },
                None => html! { (MISSING) },
            });
        }
        table.push(row);
    }
    table
}

fn every_figure(comparison: &Comparison, ranked: &[&Figure]) -> Table {
    let [cell, load, metric, numbers @ .., verdict] = changes::TITLES;
    let mut columns = vec![Column::prose(cell), Column::label(load), Column::label(metric)];
    columns.extend(numbers.map(|title| Column::number(title, "")));
    columns.push(Column::label(verdict));
    let mut table = Table::new("figures", columns);
    for figure in ranked {
        let [texts @ .., verdict] = changes::fields(comparison, figure);
        let mut row = Vec::from(texts.map(|text| html! { (text) }));
        row.push(pill(tone(figure.judgement), verdict));
        table.push(row);
    }
    table
}

fn tone(judgement: Judgement) -> Tone {
    match judgement {
        Judgement::Regressed => Tone::Bad,
        Judgement::Inconclusive => Tone::Warning,
        Judgement::Improved => Tone::Good,
        Judgement::WithinNoise | Judgement::Unchanged => Tone::Neutral,
    }
}
