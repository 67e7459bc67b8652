//! What a gate found.

use super::Difference;
use crate::{Standing, artifact, diagnosis::quote, format_1};
use benchloom_api::{Role, RunRecord, StepRecord, StepState, read_json};
use benchloom_results::compare::Comparison;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// More than this would bury the verdict; the report's file has them all.
const DIFFERENCES_TOLD: usize = 12;

/// One instance of a gate.
#[derive(Clone, Debug)]
pub struct Gate {
    /// The step's id.
    pub step: String,
    /// Such as `check.regression`.
    pub uses: String,
    pub report: GateReport,
}

/// From the best to the worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum GateOutcome {
    Passed,
    Inconclusive,
    Failed,
}

/// What a gate leaves in its artifacts, whatever its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateReport {
    pub version: u32,
    pub outcome: GateOutcome,
    /// One sentence.
    pub headline: String,
    /// One line for each regression, missed objective or doubt, the worst first.
    pub findings: Vec<String>,
    /// What to do next, each as a sentence.
    #[serde(default)]
    pub advice: Vec<String>,
    /// Whether a number that it judged comes from the simulator.
    #[serde(default)]
    pub simulated: bool,
    #[serde(default)]
    pub failed_cells: Vec<String>,

    /// What a regression gate compared with.
    #[serde(default)]
    pub baseline: Option<UsedBaseline>,
    /// The software and settings that differ from the baseline's.
    #[serde(default)]
    pub differences: Vec<Difference>,
    /// A regression gate's word on all its cells together, before any strictness.
    #[serde(default)]
    pub standing: Option<Standing>,
    /// The same for each cell, by its name.
    #[serde(default)]
    pub standings: IndexMap<String, Standing>,
    /// Every figure that it compared.
    #[serde(default)]
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsedBaseline {
    /// As the headline names it.
    pub name: String,
    /// Of its latest measurement.
    pub measured_at: Option<Timestamp>,
    /// The run that was named as the baseline, if one was.
    pub pinned_run: Option<String>,
}

/// What a report means for the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Pass,
    Undecided,
    Fail,
}

impl GateOutcome {
    pub fn of(fails: bool, is_in_doubt: bool) -> Self {
        match (fails, is_in_doubt) {
            (true, _) => Self::Failed,
            (false, true) => Self::Inconclusive,
            (false, false) => Self::Passed,
        }
    }
}

impl GateReport {
    pub const FILE: &'static str = "gate.json";

    pub fn new(outcome: GateOutcome, headline: String, findings: Vec<String>) -> Self {
        Self {
            version: 1,
            outcome,
            headline,
            findings,
            advice: Vec::new(),
            simulated: false,
            failed_cells: Vec::new(),
            baseline: None,
            differences: Vec::new(),
            standing: None,
            standings: IndexMap::new(),
            comparison: None,
        }
    }

    /// A strict gate fails where it cannot tell, or has nothing to compare a cell with.
    pub fn held_to(mut self, strict: bool) -> Self {
        let has_first = self.standings.values().any(|standing| *standing == Standing::First);
        let is_open = self.outcome == GateOutcome::Inconclusive
            || self.outcome == GateOutcome::Passed && has_first;
        if strict && is_open {
            self.outcome = GateOutcome::Failed;
            self.headline += " A strict gate fails on that.";
        }
        self
    }

    pub fn ruling(&self, allow_inconclusive: bool) -> Ruling {
        match self.outcome {
            GateOutcome::Failed => Ruling::Fail,
            GateOutcome::Passed => Ruling::Pass,
            _ if allow_inconclusive || self.standing == Some(Standing::First) => Ruling::Pass,
            GateOutcome::Inconclusive => Ruling::Undecided,
        }
    }

    /// What goes with the headline: at most so many findings, what differs, and what to do next.
    pub fn details(&self, most_findings: usize) -> Vec<String> {
        let mut lines = Vec::from_iter(self.findings.iter().take(most_findings).cloned());
        if self.findings.len() > most_findings {
            lines.push(format!("And {} more findings", self.findings.len() - most_findings));
        }
        let mut changes: Vec<_> = self.differences.iter().map(Difference::to_string).collect();
        if changes.is_empty() {
            changes.extend(self.comparison.iter().flat_map(|it| it.changes.iter().cloned()));
        }
        let untold = changes.len().saturating_sub(DIFFERENCES_TOLD);
        changes.truncate(DIFFERENCES_TOLD);
        changes.extend((untold > 0).then(|| format!("{untold} more settings")));
        lines.extend(changes.iter().map(|change| format!("Changed: {change}")));
        lines.extend(self.advice.iter().map(|advice| format!("Next: {advice}")));
        lines
    }
}

impl Gate {
    /// The run's gates that came to a verdict.
    pub fn of_run(run: &RunRecord) -> Vec<Self> {
        run.steps.iter().filter_map(|step| Self::of_step(run, step)).collect()
    }

    /// A regression gate's word on all its cells together, before any strictness.
    pub fn standing(&self) -> Option<Standing> {
        self.report.standing.or_else(|| format_1::standing(self, None))
    }

    /// None unless the step is a gate that came to a verdict.
    pub(crate) fn of_step(run: &RunRecord, step: &StepRecord) -> Option<Self> {
        let outcome = match step.state {
            StepState::Failed if step.undecided => GateOutcome::Inconclusive,
            StepState::Failed if step.gate => GateOutcome::Failed,
            StepState::Succeeded if step.role == Role::Gate => GateOutcome::Passed,
            _ => return None,
        };
        let stored = read_json(&artifact(&run.info.dir.join(&step.dir), GateReport::FILE));
        let report = stored.unwrap_or_else(|_| {
            let passed = || format!("{} passed.", step.id);
            GateReport::new(outcome, step.error.as_deref().map_or_else(passed, quote), Vec::new())
        });
        Some(Self { step: step.id.clone(), uses: step.uses.clone(), report })
    }
}
