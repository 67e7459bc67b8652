//! A comparison's figures, as the page and the Markdown both list them.

use crate::text::{MISSING, change, quantity};
use benchloom_history::{GateOutcome, Summary};
use benchloom_results::{
    Metric,
    compare::{Comparison, Figure, Judgement},
};
use std::collections::HashSet;

/// The headings of [`fields`].
pub(crate) const TITLES: [&str; 8] =
    ["Cell", "Load", "Figure", "Base", "New", "Change", "Noise", "Verdict"];

/// The worst first.
pub(crate) fn ranked(comparison: &Comparison) -> Vec<&Figure> {
    let mut figures: Vec<_> = comparison.figures.iter().collect();
    figures.sort_by(|a, b| b.judgement.cmp(&a.judgement).then(b.size().total_cmp(&a.size())));
    figures
}

/// Whether it moved by more than chance, or may have.
pub(crate) fn is_notable(figure: &Figure) -> bool {
    figure.judgement > Judgement::WithinNoise
}

pub(crate) fn fields(comparison: &Comparison, figure: &Figure) -> [String; 8] {
    let unit = figure.metric.unit();
    [
        comparison.title(&figure.cell).to_owned(),
        figure.load.clone(),
        figure.metric.title(),
        quantity(figure.base, unit),
        quantity(figure.new, unit),
        amount(figure),
        figure.noise_percent.map_or(MISSING.to_owned(), |percent| format!("{percent:.1}%")),
        verdict(figure.judgement).to_owned(),
    ]
}

/// Such as `+12.0%`.
pub(crate) fn amount(figure: &Figure) -> String {
    match figure.metric {
        Metric::ErrorPercent => format!("{:+.1} points", figure.new - figure.base),
        _ => change(figure.change_percent),
    }
}

pub(crate) fn verdict(judgement: Judgement) -> &'static str {
    match judgement {
        Judgement::Regressed => "worse",
        Judgement::Inconclusive => "unclear",
        Judgement::Improved => "better",
        Judgement::WithinNoise => "within noise",
        Judgement::Unchanged => "unchanged",
    }
}

/// The names of the cells that a gate failed.
pub(crate) fn failed_cells(run: &Summary) -> HashSet<&str> {
    let mut names = HashSet::new();
    for gate in run.verdict.gates.iter().filter(|gate| gate.report.outcome == GateOutcome::Failed) {
        names.extend(gate.report.failed_cells.iter().map(String::as_str));
        // A gate that was stored without its failed cells still has them in its comparison.
        if let Some(comparison) = &gate.report.comparison {
            names
                .extend(comparison.judged(Judgement::Regressed).map(|figure| figure.cell.as_str()));
            names.extend(comparison.mismatches.iter().map(|remark| remark.cell.as_str()));
        }
    }
    names
}
