//! The contract between Benchloom's engine and its steps.

mod context;
mod credentials;
mod digest;
mod duration;
mod error;
mod files;
mod infrastructure;
mod log;
mod placeholders;
mod ranges;
mod record;
mod registry;
mod requirements;
mod role;
mod secret;
mod started_by;
mod step;
mod text;
mod trials;

pub use context::{Context, ContextParts, Observer, Progress, StepInfo, Stop};
pub use credentials::{MASK, is_credential, is_signed_address, mask_credentials};
pub use digest::{content_digest, text_digest};
pub use duration::HumanDuration;
pub use error::{InputError, OrFail, StepError};
pub use files::{read_json, read_json_lines, write_atomically, write_json};
pub use infrastructure::{
    Admission, Capacity, Grant, Infrastructure, PlannedObjects, Reservation, SiteUse,
};
pub use log::Log;
pub use placeholders::{Piece, Placeholders};
pub use ranges::check_ranges;
pub use record::{
    CellConfig, GateFailure, RunInfo, RunRecord, RunState, Scope, StepRecord, StepState, UNNAMED,
};
pub use registry::{Registry, Spellings, StepType};
pub use requirements::{Claim, Requirements};
pub use role::Role;
pub use secret::{ClusterSecret, Redactor, Secret, SecretSource, TextOrSecret};
pub use started_by::{StartedBy, Via};
pub use step::{Held, PlanContext, Rehearsal, STEP_FACTS, Step};
pub use text::{decode_text, read_text, text_reader};
pub use trials::{
    Study, Trial, TrialBudget, TrialEstimate, TrialMeasurement, TrialRequest, TrialSubject, Trials,
};

/// A JSON object that keeps its keys in the order they were written.
pub type Object = serde_json::Map<String, serde_json::Value>;
