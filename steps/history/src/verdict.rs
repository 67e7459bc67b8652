//! The one-line answer for a run, and what its gates found.

use crate::{Cell, Gate, GateOutcome, Status, diagnosis::quote};
use benchloom_api::{RunRecord, RunState, StepRecord, StepState};
use benchloom_results::text::count;
use serde::Serialize;

/// How a run went. It does not wait for steps that only report or publish, so they can use it.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// One sentence, such as `2 of 45 cells failed.`
    pub headline: String,
    /// The gates that gave a verdict.
    pub gates: Vec<Gate>,
    /// Steps that failed, optional ones too, apart from gates that said no.
    pub failed_steps: Vec<StepRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    /// No step failed, but some requests did.
    Partial,
    /// A gate could not tell.
    Inconclusive,
    GateFailed,
    Failed,
    Cancelled,
    Running,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Passed => "Passed",
            Self::Partial => "Partial",
            Self::Inconclusive => "Inconclusive",
            Self::GateFailed => "Gate failed",
            Self::Failed => "Failed",
            Self::Cancelled => "Cancelled",
            Self::Running => "Running",
        })
    }
}

impl Verdict {
    pub(crate) fn new(run: Option<&RunRecord>, cells: &[Cell]) -> Self {
        let steps = run.map_or(&[][..], |run| &run.steps);
        let gates = run.map(Gate::of_run).unwrap_or_default();
        let failed = steps.iter().filter(|step| step.state == StepState::Failed && !step.gate);
        let failed_steps = failed.cloned().collect();
        let mut verdict =
            Self { outcome: Outcome::Passed, headline: String::new(), gates, failed_steps };
        verdict.decide(run, cells);
        verdict
    }

    pub(crate) fn decide(&mut self, run: Option<&RunRecord>, cells: &[Cell]) {
        self.outcome = self.outcome(run, cells);
        self.headline = self.sentences(run, cells).join(" ");
    }

    fn outcome(&self, run: Option<&RunRecord>, cells: &[Cell]) -> Outcome {
        let any_cell = |test: fn(&Status) -> bool| cells.iter().any(|cell| test(&cell.status));
        let any_gate = |outcome| self.gates.iter().any(|gate| gate.report.outcome == outcome);
        let state = run.map(|run| run.state);
        let cancelled = run.is_some_and(|run| {
            run.steps.iter().any(|step| step.state == StepState::Cancelled) && run.error.is_none()
        });
        let is_stopped_by_a_gate = run.is_some_and(|run| run.gate_failure().is_some());
        let awaits_an_answer = state == Some(RunState::Running)
            && run.is_some_and(|run| run.info.study.is_some())
            && self.gates.is_empty()
            && self.failed_steps.is_empty();
        if state == Some(RunState::Cancelled) {
            Outcome::Cancelled
        } else if any_cell(|status| *status == Status::Pending) || awaits_an_answer {
            Outcome::Running
        } else if self.failed_steps.iter().any(|step| !step.optional) {
            Outcome::Failed
        } else if cancelled {
            Outcome::Cancelled
        } else if any_gate(GateOutcome::Failed) {
            Outcome::GateFailed
        } else if any_cell(|status| matches!(status, Status::Error(_))) {
            Outcome::Failed
        } else if is_stopped_by_a_gate {
            Outcome::Inconclusive
        } else if matches!(state, Some(RunState::Failed | RunState::Interrupted)) {
            Outcome::Failed
        } else if any_cell(|status| matches!(status, Status::Partial(_))) {
            Outcome::Partial
        } else if any_gate(GateOutcome::Inconclusive) {
            Outcome::Inconclusive
        } else {
            Outcome::Passed
        }
    }

    fn sentences(&self, run: Option<&RunRecord>, cells: &[Cell]) -> Vec<String> {
        let is_study = run.is_some_and(|run| run.info.study.is_some());
        let mut sentences = Vec::from_iter((!is_study).then(|| tally(cells)));
        let missing = cells.iter().filter(|cell| cell.misses_its_slo()).count();
        if missing > 0 {
            sentences.push(format!("{} missed the SLO at every load.", count(missing, "cell")));
        }
        sentences.extend(run.and_then(|run| run.error.as_deref()).map(|error| quote(error) + "."));
        if run.is_some_and(|run| run.state == RunState::Interrupted) {
            sentences.push("The run was interrupted.".into());
        }
        let mut required = self.failed_steps.iter().filter(|step| !step.optional);
        if let Some(step) =
            required.next().filter(|_| cells.iter().all(|c| c.status.cause().is_none()))
        {
            sentences.push(match required.count() {
                0 => format!("Step {} failed.", step.id),
                more => format!("Step {} and {more} more failed.", step.id),
            });
        }
        let failed = self.gates.iter().filter(|gate| gate.report.outcome == GateOutcome::Failed);
        match self.gates.as_slice() {
            gates @ ([] | [_] | [_, _]) => {
                sentences.extend(gates.iter().map(|gate| gate.report.headline.clone()));
            }
            gates => sentences.push(match failed.count() {
                0 => format!("None of {} gates failed.", gates.len()),
                failed => format!("{failed} of {} gates failed.", gates.len()),
            }),
        }
        if sentences.is_empty() {
            sentences.push("The study has no answer yet.".into());
        }
        sentences
    }
}

fn tally(cells: &[Cell]) -> String {
    let mut counts =
        [(0, "measured"), (0, "partly measured"), (0, "failed"), (0, "pending"), (0, "skipped")];
    for cell in cells {
        let index = match cell.status {
            Status::Ok => 0,
            Status::Partial(_) => 1,
            Status::Error(_) => 2,
            Status::Pending => 3,
            Status::Skipped => 4,
        };
        counts[index].0 += 1;
    }
    let found: Vec<_> = counts.into_iter().filter(|(number, _)| *number > 0).collect();
    match found.as_slice() {
        [] => "No benchmark ran.".into(),
        [(number, what)] => format!("{} {what}.", count(*number, "cell")),
        _ => {
            let parts: Vec<_> =
                found.iter().map(|(number, what)| format!("{number} {what}")).collect();
            format!("Of {} cells, {}.", cells.len(), parts.join(", "))
        }
    }
}
