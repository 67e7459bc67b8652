//! Benchloom as a library: plan a request; start, list, follow, cancel and prune runs; studies.
//!
//! It never prints, exits or changes directory. The command is a thin layer over it.

mod alerts;
mod bundled;
mod ending;
mod error;
mod log_page;
mod logs;
mod measurements;
mod pinning;
mod plan_facts;
mod prune;
mod registry;
mod rerun;
mod run_index;
mod run_verdict;
mod runner;
mod sites;
mod spawn;
mod stamp;
mod start;
mod status;
mod store;
pub mod study;
mod submitted;
mod trend_index;
mod workspace;

pub use alerts::Alerts;
pub use bundled::supply_bundled;
pub use ending::Ending;
pub use error::Error;
pub use log_page::{LogLine, LogPage, LogQuery};
pub use logs::LogReader;
pub use measurements::compare;
pub use plan_facts::{PlanFacts, TrialCost};
pub use registry::{REGISTRY, supply_backends};
pub use rerun::{PreparedRerun, Rerun, software_differences};
pub use run_index::{RunFacts, RunIndex, RunRow};
pub use run_verdict::{RunVerdict, is_search};
pub use runner::Runner;
pub use sites::clusters;
pub use spawn::Spawner;
pub use stamp::Stamp;
pub use start::{Opened, Start, check_run_id};
pub use status::RunStatus;
pub use store::{RunStore, listing_json, run_json};
pub use study::{Confirmation, TrialRecord};
pub use submitted::{LiveSubmission, cron_job_schedule};
pub use trend_index::TrendIndex;
pub use workspace::Workspace;
