//! The nested settings of a workload.

use super::Count;
use benchloom_api::{HumanDuration, Object, Secret};
use benchloom_site::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A pool of shared prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    /// Tokens in each prefix.
    #[schemars(range(max = 10_000_000))]
    pub tokens: u32,
    /// How many different prefixes there are: a number, or a multiple such as `2*concurrency`.
    #[serde(default = "only_one")]
    pub count: Count,
    /// This pool's share of conversations, relative to the other pools.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub weight: u32,
}

fn only_one() -> Count {
    Count::Fixed(1)
}

fn one() -> u32 {
    1
}

/// A file of prompts, conversations or timed requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Data {
    /// A file or folder in the project, an `https://` address, or `hf://OWNER/DATASET[@REVISION]/FILE`.
    pub path: String,
    /// What the file holds. By default the fields of its first row decide.
    pub format: Option<Format>,
    /// The field of a row that holds the prompt or the messages. By default `prompt`, `messages` or `text`.
    pub field: Option<String>,
    /// Builds each prompt from its row, such as `Question: ${row.question}`.
    pub prompt: Option<String>,
    /// For retrieval rows: add passages until the prompt has this many tokens.
    #[schemars(range(min = 1, max = 10_000_000))]
    pub context_tokens: Option<u32>,
    /// Leave out a trace's requests with longer prompts.
    #[schemars(range(min = 1))]
    pub max_prompt_tokens: Option<u32>,
    /// Use only the first rows, after any shuffle.
    #[schemars(range(min = 1))]
    pub limit: Option<u64>,
    /// Use only the first turns of each conversation.
    #[schemars(range(min = 1))]
    pub max_turns: Option<u32>,
    /// Send the rows in a seeded random order.
    #[serde(default)]
    pub shuffle: bool,
    /// Start again when the rows run out. Repeated prompts may come from the server's cache.
    #[serde(default)]
    pub repeat: bool,
    /// The unit of a trace's times, where the file does not tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_unit: Option<TimeUnit>,
    /// Fields of a row to leave out, such as `image`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// Tokens per block id in a trace. By default 512, and 16 for Bailian's.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub block_tokens: Option<u32>,
    /// Shorten a trace's idle gaps to this.
    pub max_gap: Option<HumanDuration>,
    /// The token for a download. For the Hugging Face hub, `HF_TOKEN` by default.
    pub token: Option<Secret>,
    /// The part after `?` of a signed address. It is added to any query that `path` has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<Secret>,
}

impl Data {
    pub fn is_remote(&self) -> bool {
        ["hf://", "https://", "http://"].iter().any(|scheme| self.path.starts_with(scheme))
    }

    /// The path to show: an address loses its login and its query, which may be a signature.
    pub fn name(&self) -> String {
        match url::Url::parse(&self.path) {
            Ok(url) if url.scheme().starts_with("http") => {
                format!("{}{}", url.origin().ascii_serialization(), url.path())
            }
            _ => self.path.clone(),
        }
    }
}

/// The units of time in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

impl TimeUnit {
    pub fn per_second(self) -> f64 {
        match self {
            Self::S => 1.0,
            Self::Ms => 1e3,
            Self::Us => 1e6,
            Self::Ns => 1e9,
        }
    }
}

/// The kinds of data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Timed,
    Sharegpt,
    Trajectory,
    Retrieval,
    Lengths,
    Mooncake,
    Weka,
    Recording,
}

impl Format {
    /// Whether its rows say when to send them.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Timed | Self::Mooncake | Self::Weka | Self::Recording)
    }

    /// Whether its rows give lengths, for which text is made up.
    pub fn is_synthetic(self) -> bool {
        matches!(self, Self::Lengths | Self::Mooncake | Self::Weka)
    }
}

/// The parts of an HTTP request. Each may hold placeholders such as `${index}` or `${row.id}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "HttpRequest")]
pub struct Http {
    /// By default POST, or GET for a request with no body.
    pub method: Option<String>,
    /// The path and query, below the target's address.
    pub path: Option<String>,
    /// For `api: http`: text to send as it is, or a map or list to send as JSON.
    pub body: Value,
}

/// Service level objectives. A request is good if it succeeds within all the limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Slo {
    /// The longest time to the first token.
    #[schemars(range(min = 0))]
    pub ttft_ms: Option<f64>,
    /// The longest time per output token.
    #[schemars(range(min = 0))]
    pub tpot_ms: Option<f64>,
    /// The longest time to the end of the reply.
    #[schemars(range(min = 0))]
    pub e2e_ms: Option<f64>,
    /// The percentage of requests that must be good for a load to meet the objectives.
    #[schemars(range(min = 1, max = 100))]
    pub percentile: f64,
}

impl Default for Slo {
    fn default() -> Self {
        Self { ttft_ms: None, tpot_ms: None, e2e_ms: None, percentile: 99.0 }
    }
}

/// How closely to look for the highest load that meets the objectives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Stop when the lowest failing load is within this share of the highest passing one.
    #[schemars(range(min = 0, max = 1))]
    pub tolerance: f64,
    /// The most points to measure.
    #[schemars(range(min = 1, max = 100))]
    pub max_points: u32,
}

impl Default for Search {
    fn default() -> Self {
        Self { tolerance: 0.05, max_points: 12 }
    }
}

/// One of several loads on one clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lane {
    /// The `lane` of its points.
    pub name: String,
    /// Its server, by default the benchmark's.
    pub target: Option<Target>,
    /// The fields in which it differs from the enclosing workload.
    #[serde(default)]
    pub workload: Object,
}
