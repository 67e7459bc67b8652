//! Studies: durable sequences of trials, each chosen from the results so far.
//!
//! A study is a run whose step asks [`benchloom_api::Trials`] for one trial after another, so all that
//! works for a run works for it. A kind of study is such a step, and a pipeline around it.

mod bisect;
mod confirm;
mod ledger;
mod planning;
mod relay;
mod subject;
mod trials;
mod tune;
mod values;

pub use bisect::{Bisection, GateSettings};
pub use confirm::Confirmation;
pub(crate) use ledger::{Ledger, trial_dir};
pub use subject::PreparedStudy;
pub(crate) use trials::TrialRunner;
pub use tune::Tuning;

use benchloom_api::{RunRecord, StepError};
use std::path::Path;

/// A trial as it stands.
pub struct TrialRecord {
    /// Counts from 1.
    pub number: usize,
    /// What its study calls it, such as the side of a comparison.
    pub label: String,
    pub job: Option<String>,
    pub run: RunRecord,
}

impl TrialRecord {
    /// The trials that the run in `dir` has begun, in order.
    pub fn of_run(dir: &Path) -> Result<Vec<Self>, StepError> {
        let ledger = Ledger::read(dir)?;
        let mut trials = Vec::new();
        for entry in &ledger.trials {
            let dir = ledger.run_dir(entry);
            if dir.join(RunRecord::HEADER_FILE).exists() {
                trials.push(Self {
                    number: entry.number,
                    label: entry.request.label.clone(),
                    job: entry.request.job.clone(),
                    run: RunRecord::read(&dir)?,
                });
            }
        }
        Ok(trials)
    }

    /// What it has taken so far.
    pub fn gpu_hours(&self) -> f64 {
        ledger::gpu_hours(&self.run)
    }
}
