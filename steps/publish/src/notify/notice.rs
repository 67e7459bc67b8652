//! What every notification says, and when one is due.

use crate::mlflow;
use benchloom_api::{Context, StepError};
use benchloom_history::{Cell, GateOutcome, Outcome, Summary};
use benchloom_report::{Masker, slo};
use benchloom_results::RequestCounts;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// When a notification is sent.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Occasion {
    #[default]
    Failure,
    Regression,
    Always,
}

/// It is also the body of `notify.webhook`.
#[derive(Serialize)]
pub(super) struct Notice {
    version: u32,
    pub(super) run: String,
    pub(super) pipeline: String,
    pub(super) presets: Vec<String>,
    pub(super) schedule: Option<String>,
    pub(super) outcome: Outcome,
    pub(super) headline: String,
    /// Why the run as a whole failed, such as a night that was missed or could not be planned.
    pub(super) error: Option<String>,
    pub(super) simulated: bool,
    pub(super) cells: Vec<CellNotice>,
    /// Regressions, missed objectives and doubts, the worst of each gate first.
    pub(super) findings: Vec<String>,
    /// Each cell with an SLO at its best load within it, the best first.
    pub(super) within_slo: Vec<String>,
    /// Failures that no cell accounts for, such as an upload.
    pub(super) failed_steps: Vec<StepNotice>,
    pub(super) links: IndexMap<String, String>,
}

#[derive(Serialize)]
pub(super) struct CellNotice {
    pub(super) name: String,
    #[serde(skip)]
    pub(super) title: String,
    pub(super) status: String,
    pub(super) error: Option<String>,
    /// The highest of its points.
    pub(super) peak_output_tokens_per_s: Option<f64>,
    /// Over all its points.
    pub(super) requests: RequestCounts,
    #[serde(skip)]
    pub(super) has_slo: bool,
}

#[derive(Serialize)]
pub(super) struct StepNotice {
    pub(super) id: String,
    pub(super) error: String,
}

impl CellNotice {
    fn of(cell: &Cell) -> Self {
        let rates = cell.points().iter().filter_map(|point| point.output_tokens_per_s);
        Self {
            name: cell.name.clone(),
            title: cell.title(),
            status: cell.status.to_string(),
            error: cell.status.cause().map(|cause| cause.line.clone()),
            peak_output_tokens_per_s: rates.reduce(f64::max),
            requests: cell.requests(),
            has_slo: slo::Standing::of(cell).is_some(),
        }
    }
}

impl Notice {
    pub(super) fn of(summary: &Summary, links: &IndexMap<String, String>, cx: &Context) -> Self {
        let mut failed_steps = Vec::new();
        for failure in summary.failures().into_iter().filter(|failure| failure.cells.is_empty()) {
            failed_steps
                .push(StepNotice { id: failure.subjects().concat(), error: failure.cause.line });
        }
        let standings = slo::ranking(&summary.cells);
        let in_mlflow = mlflow::parent_url(summary).map(|url| ("MLflow".into(), url));
        let verdict = &summary.verdict;
        let error = summary.run.as_ref().and_then(|run| run.error.clone());
        Self {
            version: 1,
            run: cx.run().id.clone(),
            pipeline: cx.run().pipeline.clone(),
            presets: cx.run().presets.clone(),
            schedule: cx.run().schedule.clone(),
            outcome: if error.is_some() { Outcome::Failed } else { verdict.outcome },
            headline: verdict.headline.clone(),
            error,
            simulated: summary.is_simulated(),
            cells: summary.cells.iter().map(CellNotice::of).collect(),
            findings: verdict.gates.iter().flat_map(|gate| gate.report.findings.clone()).collect(),
            within_slo: standings
                .iter()
                .map(|it| format!("{}: {}", it.cell.title(), it.sentence()))
                .collect(),
            failed_steps,
            links: in_mlflow.into_iter().chain(links.clone()).collect(),
        }
    }

    /// The run's notice, if `occasion` has come.
    pub(super) fn due(
        occasion: Occasion,
        links: &IndexMap<String, String>,
        cx: &Context,
    ) -> Result<Option<Self>, StepError> {
        let mut summary = Summary::of_scope(cx)?;
        Masker::new(cx.redactor(), &summary.cells).mask_summary(&mut summary);
        let notice = Self::of(&summary, links, cx);
        let has_regressed =
            summary.verdict.gates.iter().any(|gate| gate.report.outcome == GateOutcome::Failed);
        let is_due = match occasion {
            Occasion::Always => true,
            Occasion::Failure => notice.outcome != Outcome::Passed,
            // Silence would say that nothing regressed, which a run that never got to its gates cannot know.
            Occasion::Regression => has_regressed || notice.error.is_some(),
        };
        Ok(is_due.then_some(notice))
    }
}
