//! The settings that look at replies: checks, graders and hooks.

use benchloom_api::{HumanDuration, TextOrSecret};
use benchloom_site::Target;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A condition on a reply. All the fields that are set must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ReplyCheck")]
pub struct Check {
    /// The HTTP status codes that count as success, in place of 2xx (and 3xx for `api: http`).
    pub status: Vec<u16>,
    /// What to look at: `header:NAME`, `json:/POINTER` or `regex:PATTERN`, which must exist. By
    /// default the reply's text.
    pub value: Option<String>,
    /// Text that it must equal.
    pub equals: Option<String>,
    /// Text that it must hold.
    pub contains: Option<String>,
    /// A regular expression that it must match.
    pub matches: Option<String>,
}

/// How a reply is told right from wrong. A wrong answer is still a successful request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grade {
    /// The grader.
    pub by: Grader,
    /// The field of a row that holds the right answer. By default `reference` or `answer`.
    pub reference: Option<String>,
    /// For `regex`: its first group, or else its whole match, must equal the reference.
    pub pattern: Option<String>,
    /// For `json`: keys that the reply's object must have.
    #[serde(default)]
    pub keys: Vec<String>,
    /// For `judge`: the chat server that scores each reply from 0 to 10.
    pub judge: Option<Target>,
    /// For `judge`: the lowest score that is right. By default 7.
    #[schemars(range(min = 1, max = 10))]
    pub passing_score: Option<u8>,
}

/// The graders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grader {
    Exact,
    Contains,
    Regex,
    Json,
    Choice,
    Number,
    Judge,
}

/// A program that runs beside each point, and reads and writes one JSON object per line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// The program and its arguments. It runs in the project's folder.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// What it is sent and must answer. With none it is a monitor, which only emits samples.
    #[serde(default)]
    pub events: Vec<HookEvent>,
    /// More variables for it.
    #[serde(default)]
    pub env: IndexMap<String, TextOrSecret>,
    /// Files of the project that it needs. They count toward the fingerprint, and travel to a cluster.
    #[serde(default)]
    pub files: Vec<String>,
    /// The longest that it may take to answer. By default 10s.
    pub timeout: Option<HumanDuration>,
}

/// What a hook can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookEvent {
    Request,
    Response,
}
