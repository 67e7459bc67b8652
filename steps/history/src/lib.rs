//! A run's measurements as one read model, the history that outlasts runs, and baselines.

mod cell;
mod command;
mod diagnosis;
mod failures;
#[cfg(feature = "fixture")]
pub mod fixture;
mod foreign;
mod format_1;
pub mod gate;
mod measurements;
mod result_file;
mod selection;
mod series;
mod settings;
mod standing;
mod status;
mod store;
pub mod study;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;
mod workload;

pub use benchloom_results::Series;
pub use cell::{Cell, planned_names};
pub use command::{RunCommand, shell_word};
pub use failures::Failure;
pub use gate::{Difference, Gate, GateOutcome, GateReport};
pub use result_file::{parse_result, read_result};
pub use settings::{flatten, settings};
pub use standing::Standing;
pub use status::{Cause, Status};
pub use store::{History, Intake, Trend, TrendChange, TrendFilter, TrendValue, Trends};
pub use summary::Summary;
pub use verdict::{Outcome, Verdict};

use benchloom_api::{Context, RunRecord, StepRecord};
use selection::Selection;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

fn artifact(step_dir: &Path, name: &str) -> PathBuf {
    step_dir.join(Context::ARTIFACTS_DIR).join(name)
}

fn log_of(run: &RunRecord, step: &StepRecord) -> PathBuf {
    run.info.dir.join(&step.dir).join(Context::LOG_FILE)
}

/// The same for the same `parts` on any host: 20 hexadecimal digits.
fn digest(parts: &impl serde::Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..10])
}
