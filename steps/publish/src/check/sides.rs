//! The two sides of a comparison, with the repeats that trials add to their cells.

use benchloom_api::{StepError, StepState, Trial, TrialMeasurement, TrialRequest};
use benchloom_history::{
    Cell, GateReport, Summary,
    gate::{Baseline, judge},
};
use benchloom_results::{BenchResult, compare::Policy, text::count};
use indexmap::{IndexMap, IndexSet};
use std::{collections::HashMap, path::PathBuf};

const NOTHING: &str = "it measured nothing";
/// A repeat with another value for one of these measured something else.
const IDENTITY_LABELS: [&str; 6] = [
    "image_digest",
    "program_digest",
    "weights_digest",
    "model_commit",
    "engine_version",
    "accelerator",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Base,
    New,
}

/// The job of a stored run that measured a cell.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) side: Side,
    run: PathBuf,
    pub(super) job: Option<String>,
}

/// What a confirmation knows of one cell of one side.
pub(super) struct Subject {
    pub(super) origin: Origin,
    /// The id of the step that measured it.
    pub(super) step: String,
    pub(super) failed_trials: usize,
}

pub(super) struct Sides<'a> {
    pub(super) baseline: &'a mut Baseline,
    pub(super) new: &'a mut Summary,
    /// By the cell's side and name. A cell that no run here can measure again has none.
    pub(super) subjects: HashMap<(Side, String), Subject>,
    /// What the verdict should tell of the trials.
    pub(super) notes: IndexSet<String>,
    trial_gpu_hours: Vec<f64>,
}

/// The verdict on a run that has ended, with the `trials` that its own gate made.
pub fn judge_stored(
    baseline: &mut Baseline,
    new: &mut Summary,
    trials: &[Trial],
    policy: &Policy,
) -> Result<GateReport, StepError> {
    if trials.is_empty() {
        return Ok(judge(baseline, new, policy));
    }
    baseline.leave_doubts_to_trials();
    let mut sides = Sides::new(baseline, new);
    for trial in trials {
        sides.pool(trial)?;
    }
    Ok(sides.verdict(policy))
}

impl<'a> Sides<'a> {
    pub(super) fn new(baseline: &'a mut Baseline, new: &'a mut Summary) -> Self {
        let mut subjects = HashMap::new();
        for cell in &new.cells {
            subjects.extend(
                Subject::of(Side::New, new, cell).map(|it| ((Side::New, cell.name.clone()), it)),
            );
        }
        let mut runs = HashMap::new();
        for cell in &baseline.cells {
            let Some(dir) = &cell.run_dir else { continue };
            let Some(run) = runs.entry(dir).or_insert_with(|| Summary::read(dir).ok()) else {
                continue;
            };
            // History may know the cell by another name than its run did.
            let own = run.cells.iter().find(|own| own.fingerprint == cell.fingerprint);
            let subject = own.and_then(|own| Subject::of(Side::Base, run, own));
            subjects.extend(subject.map(|it| ((Side::Base, cell.name.clone()), it)));
        }
        Self { baseline, new, subjects, notes: IndexSet::new(), trial_gpu_hours: Vec::new() }
    }

    /// Adds what a trial measured to the repeats of its cells.
    pub(super) fn pool(&mut self, trial: &Trial) -> Result<(), StepError> {
        self.trial_gpu_hours.push(trial.gpu_hours);
        let measured = Summary::read(&trial.dir)?;
        let results: IndexMap<_, _> = measured
            .cells
            .iter()
            .filter_map(|cell| Some((measured.source_of(cell)?.id.as_str(), cell)))
            .collect();
        let sides = [(Side::Base, &mut self.baseline.cells), (Side::New, &mut self.new.cells)];
        for (side, cells) in sides {
            for cell in cells {
                let Some(subject) = self.subjects.get_mut(&(side, cell.name.clone())) else {
                    continue;
                };
                let is_asked =
                    trial.request.measurements.iter().any(|asked| asked.step == subject.step);
                if !is_asked || trial.request.label != subject.origin.label() {
                    continue;
                }
                let repeat = results.get(subject.step.as_str()).ok_or_else(|| failure(&measured));
                match repeat.and_then(|repeat| usable(repeat, cell, side)) {
                    Ok(result) => cell.repeats.push(result.clone()),
                    Err(why) => {
                        subject.failed_trials += 1;
                        self.notes.insert(format!(
                            "{} does not count for {}: {why}",
                            measured.name, cell.name
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn verdict(&self, policy: &Policy) -> GateReport {
        let mut report = judge(self.baseline, self.new, policy);
        if !self.trial_gpu_hours.is_empty() {
            let trials = count(self.trial_gpu_hours.len(), "further trial");
            let gpu_hours: f64 = self.trial_gpu_hours.iter().sum();
            let cost = if gpu_hours >= 0.005 {
                format!(", which took {gpu_hours:.2} GPU-hours")
            } else {
                String::new()
            };
            report.headline += &format!(" It was checked in {trials}{cost}.");
        }
        report.findings.splice(..0, self.notes.iter().map(|note| format!("Trials: {note}")));
        report
    }
}

impl Subject {
    fn of(side: Side, run: &Summary, cell: &Cell) -> Option<Self> {
        let step = run.source_of(cell)?;
        let origin =
            Origin { side, run: run.run.as_ref()?.info.dir.clone(), job: step.job.clone() };
        Some(Self { origin, step: step.id.clone(), failed_trials: 0 })
    }
}

impl Origin {
    pub(super) fn request(&self, measurements: &[TrialMeasurement]) -> TrialRequest {
        TrialRequest {
            label: self.label(),
            run: self.run.clone(),
            subject: None,
            job: self.job.clone(),
            measurements: measurements.to_vec(),
            sets: Vec::new(),
        }
    }

    /// It stays the same when the run's folder moves.
    pub(super) fn label(&self) -> String {
        let run = self.run.file_name().unwrap_or_default().display();
        match self.side {
            Side::Base => format!("baseline {run}"),
            Side::New => format!("run {run}"),
        }
    }
}

/// A trial's result for a cell, or why it is no repeat of that cell.
fn usable<'a>(repeat: &'a Cell, original: &Cell, side: Side) -> Result<&'a BenchResult, String> {
    let cause = || repeat.status.cause().map_or(NOTHING, |cause| &cause.line).to_owned();
    // Failed requests are evidence against the new side. On the baseline's, they would excuse it.
    let counts = match side {
        Side::New => !repeat.points().is_empty(),
        Side::Base => repeat.is_finished(),
    };
    if !counts {
        return Err(cause());
    }
    for label in IDENTITY_LABELS {
        if let Some(was) = original.label(label).filter(|was| repeat.label(label) != Some(was)) {
            return Err(format!(
                "its {label} is {}, and not {was}",
                repeat.label(label).unwrap_or("unknown")
            ));
        }
    }
    repeat.result.as_ref().ok_or_else(cause)
}

/// Why a trial has no cell at all, as when an `exec` that measures has failed.
fn failure(trial: &Summary) -> String {
    let steps = trial.run.iter().flat_map(|run| &run.steps);
    let mut failed = steps.filter(|step| step.state == StepState::Failed);
    failed.find_map(|step| step.error.as_deref()?.lines().next()).unwrap_or(NOTHING).to_owned()
}
