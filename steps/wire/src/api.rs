//! What a server is asked through.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The protocols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Completions,
    Embeddings,
    Sglang,
    Http,
}

impl Api {
    /// The path below the target's base address.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
            Self::Embeddings => "/v1/embeddings",
            Self::Sglang => "/generate",
            Self::Http => "",
        }
    }
}
