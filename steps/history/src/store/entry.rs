//! A measurement as the store keeps it.

use super::{History, files::Version};
use crate::Cell;
use benchloom_api::Object;
use benchloom_results::BenchResult;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// `R` is the result, or as much of it as a reader needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry<R = BenchResult> {
    pub(super) version: Version,
    pub(super) fingerprint: String,
    pub(super) measured_at: Timestamp,
    /// The id of the run that measured it, or the name of the file that it came from.
    pub(super) source: String,
    /// The key of that run's campaign. A file has none.
    pub(super) campaign: Option<String>,
    pub(super) name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) caption: Option<String>,
    pub(super) job: Option<String>,
    pub(super) cell: Option<String>,
    pub(super) matrix: Object,
    pub(super) result: R,
}

impl Entry {
    pub(super) fn into_cell(self, history: &History) -> Cell {
        let run_dir = self.campaign.as_ref().map(|_| history.run_dir(&self.source));
        Cell {
            name: self.name,
            caption: self.caption,
            fingerprint: Some(self.fingerprint),
            measured_at: Some(self.measured_at),
            run_dir: run_dir.filter(|dir| dir.is_dir()),
            measured_by: Some(self.source),
            job: self.job,
            cell: self.cell,
            matrix: self.matrix,
            ..Cell::of_result(self.result)
        }
    }
}
