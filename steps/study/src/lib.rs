//! The steps of `engine bisect` and `engine tune`. They turn trials into what `benchloom-search`
//! takes, and its choices into trials and an answer.

mod bisect;
mod course;
mod outage;
mod tune;

pub use tune::{KNOWN_FIGURES, Knob, Objective, Requirement, parse_metric};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Adds this crate's step types.
pub fn register(registry: &mut benchloom_api::Registry) {
    registry.add::<bisect::StudyBisect>();
    registry.add::<tune::StudyTune>();
}

/// One value of a key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "KeyValue")]
pub struct Choice {
    /// As it is written after `KEY=`.
    pub text: String,
    /// As the answer gives it.
    #[serde(default)]
    pub value: Value,
}
