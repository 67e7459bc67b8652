//! Gates: steps whose failure is a verdict.

mod baseline;
mod confirm;
mod cut_off;
mod regression;
mod scaling;
mod sides;
mod slo;

pub use baseline::published;
pub(crate) use regression::CheckRegression;
pub(crate) use scaling::CheckScaling;
pub use sides::judge_stored;
pub(crate) use slo::CheckSlo;

use benchloom_api::{Context, OrFail, StepError, write_json};
use benchloom_history::{GateOutcome, GateReport, Status, Summary, gate::Ruling};
use schemars::JsonSchema;
use serde::Serialize;

/// More than this would bury the verdict; the gate's file has them all.
const FINDINGS_IN_AN_ERROR: usize = 10;

#[derive(Serialize, JsonSchema)]
pub(crate) struct GateOutput {
    /// `passed`, or `inconclusive` for a first run and where that is allowed.
    outcome: GateOutcome,
    /// The verdict in a sentence.
    headline: String,
}

/// What becomes of an inconclusive verdict.
#[derive(Clone, Copy, Default)]
struct Strictness {
    strict: bool,
    allow_inconclusive: bool,
}

/// The run, cut down to the cells that this step covers.
fn covered(cx: &Context) -> Result<Summary, StepError> {
    let summary = Summary::of_scope(cx)?;
    summary.require_readable()?;
    match summary.cells.iter().find(|cell| cell.status == Status::Pending) {
        Some(cell) => {
            Err(StepError::new(format!("the gate ran before {} was measured", cell.title()))
                .hint("name the benchmark's step in the gate's `needs`"))
        }
        None => Ok(summary),
    }
}

/// Stores the report first, so that the page and Slack can say why a gate failed.
fn conclude(
    report: GateReport,
    strictness: Strictness,
    cx: &Context,
) -> Result<GateOutput, StepError> {
    let report = report.held_to(strictness.strict);
    let path = cx.artifacts_dir()?.join(GateReport::FILE);
    write_json(&path, &report).or_fail(format_args!("cannot write {}", path.display()))?;
    cx.log().line(&report.headline);
    for line in report.details(usize::MAX) {
        cx.log().line(&line);
    }
    let message = [vec![report.headline.clone()], report.details(FINDINGS_IN_AN_ERROR)].concat();
    match report.ruling(strictness.allow_inconclusive) {
        Ruling::Fail => Err(StepError::gate(message.join("\n"))),
        Ruling::Undecided => Err(StepError::undecided(message.join("\n"))),
        Ruling::Pass => Ok(GateOutput { outcome: report.outcome, headline: report.headline }),
    }
}
