//! How an engine is spread over nodes and roles, as its preset describes it.

use super::{Args, FlagValue};
use benchloom_api::Object;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// What an engine's processes get when they are parts of a larger whole.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ProcessAdditions")]
pub struct Additions {
    /// Flags that the deployment owns. Besides the placeholders of the engine's `launch`, values may hold
    /// `{nodes}`, `{node_rank}`, `{leader}`, `{address}`, `{side_port}` and `{kv_backend}`.
    pub launch: IndexMap<String, String>,
    /// Variables that the deployment owns, with the same placeholders.
    pub env: IndexMap<String, String>,
    /// Default flags. Their text may hold `{kv_backend}`.
    #[schemars(with = "IndexMap<String, FlagValue>")]
    pub args: Args,
    /// Defaults of `serve.config`.
    pub config: Object,
}

/// How one replica of an engine spans nodes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AcrossNodes {
    /// For the process on every node.
    pub all: Additions,
    /// Switches for every node but the first, which alone takes requests.
    pub worker_switches: Vec<String>,
    /// Flags that only the first node may get.
    pub leader_flags: Vec<String>,
    /// Flags that would spread it in another way, each with what to do instead.
    pub refused: IndexMap<String, String>,
    /// Data-parallel copies of the model may lie on different nodes.
    pub data_parallel: bool,
}

/// How an engine hands a prompt's KV cache from one server to another.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Disaggregation {
    /// For the servers that process prompts.
    pub prefill: Additions,
    /// For the servers that generate replies.
    pub decode: Additions,
    /// Flags that transfer nothing unless their value has this word. Only a role's own flags may lack it.
    pub connector: IndexMap<String, String>,
    /// The name under which llm-d's routing sidecar knows its protocol.
    pub sidecar_protocol: Option<String>,
}
