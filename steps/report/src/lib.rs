//! Runs as pages and tables for people.
//!
//! [`Report`] writes whole documents. [`chart`], [`table`] and [`parts`] are what its page is made
//! of, for other pages to use.

mod changes;
pub mod chart;
mod differences;
mod figures;
mod junit;
mod markdown;
mod masker;
mod page;
pub mod parts;
mod provenance;
mod requests;
pub mod rows;
pub mod slo;
mod step;
pub mod study;
pub mod table;
pub mod terminal;
#[cfg(test)]
mod tests;

pub use figures::figures;
pub use masker::Masker;
pub use page::{Embedded, outcome_tone};
pub use provenance::provenance;
pub use requests::unsuccessful;
pub use terminal::{gate_text, results_table, summary_table};

use benchloom_api::Redactor;
use benchloom_history::{Cell, Gate, History, Summary, Trend, TrendFilter};
use benchloom_results::text;
use indexmap::IndexSet;
use std::num::NonZeroUsize;

/// A chart shows the latest values of each series, up to this many.
const TREND_VALUES: Option<NonZeroUsize> = NonZeroUsize::new(90);

/// Adds this crate's step type.
pub fn register(registry: &mut benchloom_api::Registry) {
    registry.add::<step::ReportHtml>();
}

/// The forms of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportFormat {
    /// One page that needs no other file and no network.
    Html,
    Markdown,
    Junit,
    /// A row for each point.
    Csv,
}

impl ReportFormat {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Html => "report.html",
            Self::Markdown => "report.md",
            Self::Junit => "junit.xml",
            Self::Csv => "report.csv",
        }
    }
}

/// What a report is about.
pub struct Report {
    /// The last is the one in question.
    pub runs: Vec<Summary>,
    /// By default the names of the runs' pipelines.
    pub title: Option<String>,
    /// Requests per second to size each cell for.
    pub for_rate: Option<f64>,
    trends: Vec<Trend>,
    is_comparison: bool,
}

impl Report {
    /// Masks what may be a secret in the runs' errors and notes.
    pub fn new(mut runs: Vec<Summary>) -> Self {
        for run in &mut runs {
            Masker::new(&Redactor::default(), &run.cells).mask_summary(run);
        }
        Self { runs, title: None, for_rate: None, trends: Vec::new(), is_comparison: false }
    }

    /// `gate` judged `new` against `base`. It takes the place of the comparisons that they made
    /// when they ran.
    pub fn comparison(mut base: Summary, mut new: Summary, gate: Gate) -> Self {
        base.verdict.gates.clear();
        new.verdict.gates.retain(|earlier| earlier.report.comparison.is_none());
        new.add_gate(gate);
        Self { is_comparison: true, ..Self::new(vec![base, new]) }
    }

    /// Adds the history of the runs' cells. What cannot be read becomes a note, since the rest of the
    /// report is no less true.
    pub fn add_trends(&mut self, history: &History) {
        let is_rehearsal = |run: &&Summary| run.run.as_ref().is_some_and(|run| run.info.rehearsal);
        let cells: Vec<&Cell> =
            self.runs.iter().filter(|run| !is_rehearsal(run)).flat_map(|run| &run.cells).collect();
        if cells.is_empty() {
            return;
        }
        let mut warnings = history.catch_up().unwrap_or_else(|error| vec![error.message]);
        match history
            .trends_of(&cells, &TrendFilter { last: TREND_VALUES, ..TrendFilter::default() })
        {
            Ok(trends) => {
                self.trends = trends.series;
                warnings.extend(trends.warnings);
            }
            Err(error) => warnings.push(error.message),
        }
        if let Some(last) = self.runs.last_mut() {
            last.warnings.extend(
                warnings.iter().map(|warning| format!("the trends may lack values: {warning}")),
            );
        }
    }

    /// For each cell with an SLO, what serves [`Self::for_rate`] within it, the cheapest first.
    pub fn sizing(&self) -> Vec<slo::Sizing> {
        let Some(rate) = self.for_rate else { return Vec::new() };
        let mut all = Vec::new();
        for run in &self.runs {
            for standing in run.cells.iter().filter_map(slo::Standing::of) {
                let mut sizing = standing.sizing(rate);
                if self.runs.len() > 1 {
                    sizing.cell = format!("{}: {}", run.name, sizing.cell);
                }
                all.push(sizing);
            }
        }
        all.sort_by(slo::Sizing::cheaper_first);
        all
    }

    pub fn render(&self, format: ReportFormat) -> String {
        match format {
            ReportFormat::Html => printable(page::render(self).into_string()),
            ReportFormat::Markdown => markdown::render(self),
            ReportFormat::Junit => printable(junit::render(self).into_string()),
            ReportFormat::Csv => rows::render(&self.runs),
        }
    }

    /// The parts of the page, for another page to hold. Each is drawn when it is asked for.
    pub fn embedded(&self) -> Embedded<'_> {
        Embedded::of(self)
    }

    fn heading(&self) -> String {
        if let Some(title) = &self.title {
            return title.clone();
        }
        let records = self.runs.iter().filter_map(|summary| summary.run.as_ref());
        let pipelines: IndexSet<&str> = records.map(|run| run.info.pipeline.as_str()).collect();
        if pipelines.is_empty() {
            return "Benchmark results".into();
        }
        Vec::from_iter(pipelines).join(", ")
    }

    /// The runs whose verdicts the report tells. A baseline's own verdict is beside the point.
    fn judged_runs(&self) -> &[Summary] {
        self.runs.get(usize::from(self.is_comparison)..).unwrap_or_default()
    }
}

/// XML has no way to write control characters, and HTML forbids them.
fn printable(document: String) -> String {
    let is_forbidden = |character: char| {
        character.is_control() && character != '\n' || matches!(character, '\u{fffe}' | '\u{ffff}')
    };
    if document.contains(is_forbidden) { document.replace(is_forbidden, " ") } else { document }
}

/// Flags as a list in a sentence.
fn flag_names(flags: impl IntoIterator<Item = impl ToString>) -> String {
    flags.into_iter().map(|flag| flag.to_string()).collect::<Vec<_>>().join(", ")
}
