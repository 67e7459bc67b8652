//! The one form that every kind of data is turned into.

use benchloom_api::Object;
use benchloom_wire::Micros;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::VecDeque;

/// Requests that follow each other: each is sent once the one before has succeeded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// Where its row starts in the data.
    pub(crate) line: Option<u64>,
    /// When a trace starts it.
    pub(crate) at_us: Micros,
    /// Its row, if a placeholder reads it.
    pub(crate) row: Value,
    pub(crate) reference: Option<String>,
    /// The server's replies become part of later prompts.
    pub(crate) keeps_replies: bool,
    pub(crate) turns: VecDeque<Turn>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) prompt: Prompt,
    /// When a trace sends it, from the start of the conversation.
    pub(crate) after_us: Micros,
    /// The pause after the reply before it, in place of the workload's `think_time`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pause_us: Option<Micros>,
    /// The conversation so far is no part of its prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stands_alone: bool,
    pub(crate) output_tokens: Option<u32>,
    /// What a cache without bounds would hold of it, where the data says.
    pub(crate) cached_tokens: Option<u64>,
    /// More fields for the body.
    pub(crate) fields: Object,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Prompt {
    /// Added to the conversation so far.
    Messages(Vec<Value>),
    /// A new message of synthetic text, after the shared prefix with this key and length.
    Fresh { tokens: u32, prefix: Option<(u64, u32)> },
    /// A whole prompt of synthetic text. Equal ids in one scope give equal blocks.
    Blocks { scope: u64, ids: Vec<u64>, block_tokens: u32, tokens: u32 },
    /// A request that is given whole, or the parts of one.
    Raw { method: Option<String>, path: Option<String>, body: Value },
}

impl Prompt {
    /// The length of a trace's prompt.
    pub(crate) fn block_total(&self) -> Option<u32> {
        match self {
            Self::Blocks { tokens, .. } => Some(*tokens),
            _ => None,
        }
    }
}

impl From<Prompt> for Turn {
    fn from(prompt: Prompt) -> Self {
        Self {
            prompt,
            after_us: 0,
            pause_us: None,
            stands_alone: false,
            output_tokens: None,
            cached_tokens: None,
            fields: Object::new(),
        }
    }
}

impl From<Turn> for Conversation {
    fn from(turn: Turn) -> Self {
        Self { turns: [turn].into(), ..Self::default() }
    }
}
