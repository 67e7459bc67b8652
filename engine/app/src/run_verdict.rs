//! What a list of runs says that each has decided.

use crate::Confirmation;
use benchloom_api::{RunRecord, RunState};
use benchloom_history::{Gate, GateOutcome, Standing};
use serde::Serialize;

/// Those of gates go from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunVerdict {
    Passed,
    /// There was no baseline yet.
    First,
    Inconclusive,
    GateFailed,
    /// A bisection or a tuning has come to its answer.
    Answered,
}

impl RunVerdict {
    /// The worst outcome of the run's gates, if any has run. It reads no result, so a long list is quick.
    pub fn read(header: &RunRecord) -> Option<Self> {
        if is_search(header) && header.state == RunState::Succeeded {
            return Some(Self::Answered);
        }
        let run = RunRecord::read(&header.info.dir).ok()?;
        let of_gate = |gate: Gate| match gate.report.outcome {
            GateOutcome::Passed => Self::Passed,
            GateOutcome::Inconclusive if gate.standing() == Some(Standing::First) => Self::First,
            GateOutcome::Inconclusive => Self::Inconclusive,
            GateOutcome::Failed => Self::GateFailed,
        };
        Gate::of_run(&run).into_iter().map(of_gate).max()
    }
}

impl std::fmt::Display for RunVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::First => "first",
            Self::Inconclusive => "inconclusive",
            Self::GateFailed => "gate failed",
            Self::Answered => "answered",
        })
    }
}

/// Whether it is a study whose answer is no yes or no.
pub fn is_search(run: &RunRecord) -> bool {
    run.info.study.as_deref().is_some_and(|kind| kind != Confirmation::KIND)
}
