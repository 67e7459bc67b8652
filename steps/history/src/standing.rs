//! How gates judged each measurement, which decides whether it may become a baseline.

use crate::{Cell, Gate, Summary, format_1};
use benchloom_api::{Role, StepRecord, StepState};
use benchloom_results::compare::{Comparison, Judgement, Remark};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// A regression gate's word on a measurement, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Passed,
    /// There was nothing to compare it with.
    First,
    Undecided,
    Failed,
}

impl Standing {
    pub(crate) fn is_good(self) -> bool {
        self <= Self::First
    }
}

pub(crate) fn of_all(comparison: &Comparison) -> Standing {
    if comparison.fails() {
        Standing::Failed
    } else if comparison.is_in_doubt() {
        Standing::Undecided
    } else {
        Standing::Passed
    }
}

pub(crate) fn of_cell(comparison: &Comparison, name: &str) -> Standing {
    let figures: Vec<_> = comparison.figures.iter().filter(|figure| figure.cell == name).collect();
    let has = |judgement| figures.iter().any(|figure| figure.judgement == judgement);
    let is_named = |remarks: &[Remark]| remarks.iter().any(|remark| remark.cell == name);
    if has(Judgement::Regressed) || is_named(&comparison.mismatches) {
        Standing::Failed
    } else if has(Judgement::Inconclusive) || is_named(&comparison.doubts) {
        Standing::Undecided
    } else if figures.is_empty() {
        // It was pooled with other cells, so only the whole comparison speaks for it.
        of_all(comparison).min(Standing::Undecided)
    } else {
        Standing::Passed
    }
}

/// The gates of a run, each with its verdict if it came to one.
pub(crate) struct Standings<'a> {
    summary: &'a Summary,
    gates: Vec<(&'a StepRecord, Option<&'a Gate>)>,
}

impl<'a> Standings<'a> {
    pub(crate) fn of(summary: &'a Summary) -> Self {
        let verdicts: HashMap<_, _> =
            summary.verdict.gates.iter().map(|gate| (&gate.step, gate)).collect();
        let steps = summary.run.iter().flat_map(|run| &run.steps);
        let steps =
            steps.filter(|step| step.role == Role::Gate && step.state != StepState::Skipped);
        Self { summary, gates: steps.map(|step| (step, verdicts.get(&step.id).copied())).collect() }
    }

    /// The worst verdict on a cell and its time, or None if the cell is ungated.
    pub(crate) fn of_cell(&self, cell: &Cell) -> Option<(Standing, Timestamp)> {
        let mut judged = None;
        let mut suspected = None;
        for (step, gate) in &self.gates {
            let covers = (step.job.is_none() || step.job == cell.job)
                && (step.cell.is_none() || step.cell == cell.cell);
            if !covers {
                continue;
            }
            let at = step.ended_at.or(cell.measured_at).unwrap_or_default();
            let Some(gate) = gate else {
                suspected = suspected.max(Some((Standing::Undecided, at)));
                continue;
            };
            let standing = gate.report.standings.get(&cell.name).copied();
            let standing = standing.or_else(|| format_1::standing(gate, Some(cell)));
            judged = judged.max(standing.map(|standing| (standing, at)));
            if gate.report.failed_cells.contains(&cell.name) {
                suspected = Some((Standing::Failed, at));
            }
        }
        // What this run left unjudged says nothing against a measurement that it only reused.
        let is_own = cell.measured_by.as_ref() == Some(&self.summary.name);
        judged.or(suspected.filter(|_| is_own))
    }

    pub(crate) fn of_run(&self) -> Option<Standing> {
        let verdicts = self.gates.iter().filter_map(|(_, gate)| *gate);
        let judged = verdicts.filter_map(Gate::standing);
        let is_unjudged = self.gates.iter().any(|(_, gate)| gate.is_none());
        judged.max().or(is_unjudged.then_some(Standing::Undecided))
    }
}
