//! The config key `model`.

use super::ClaimSpec;
use benchloom_api::InputError;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::Path;

/// The weights.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// The Hugging Face repository, such as `Qwen/Qwen3-0.6B`.
    pub id: Option<String>,
    /// A folder or file of weights to load in place of `id`. On a host it is relative to the project;
    /// in a cluster it is a path in the server's pod.
    pub path: Option<String>,
    /// The branch, tag or commit of `id`.
    pub revision: Option<String>,
    /// The name that requests carry, by default `id`.
    pub name: Option<String>,
    /// A Hugging Face id, folder or `tokenizer.json` for load generators, by default the model's own.
    pub tokenizer: Option<String>,
    /// The most tokens that the model can attend to. A workload that needs more is refused.
    #[schemars(range(min = 1))]
    pub max_context: Option<u64>,
    /// The weights' number format, such as `fp8`. It only labels results.
    pub precision: Option<String>,
    /// Where `model.download` keeps weights. Without it, each server fetches its own.
    pub cache: Option<Cache>,
    /// Patterns of the files to download, such as `*Q8_0.gguf`. By default all that a server reads.
    pub files: Vec<String>,
}

/// A place for downloaded weights, which outlives runs.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ModelCache")]
pub struct Cache {
    /// On a host: the folder, by default `~/.cache/benchloom/models`.
    pub dir: Option<String>,
    /// In a cluster: the PersistentVolumeClaim, by default `benchloom-models`.
    pub claim: Option<String>,
    /// The size with which a missing claim is created, such as `500Gi`. Without it, the claim must exist.
    pub size: Option<String>,
    /// The storage class of a new claim, by default the cluster's.
    pub storage_class: Option<String>,
    /// The access modes of a new claim, by default `ReadWriteOnce`. Several nodes need `ReadWriteMany`.
    pub access_modes: Vec<String>,
}

impl Cache {
    /// Where pods see it.
    pub const MOUNT_PATH: &'static str = "/model-cache";

    pub fn claim(&self) -> &str {
        self.claim.as_deref().unwrap_or("benchloom-models")
    }

    pub fn new_claim(&self) -> Option<ClaimSpec> {
        let Self { size, storage_class, access_modes, .. } = self.clone();
        Some(ClaimSpec { size: size?, storage_class, access_modes })
    }
}

impl Model {
    pub fn require_weights(&self) -> Result<(), InputError> {
        if self.id.is_some() || self.path.is_some() {
            return Ok(());
        }
        Err(InputError::new("model.id", "no model is named")
            .hint("add a model's preset, or set model.id or model.path"))
    }

    /// What results call the model.
    pub fn label(&self) -> Option<&str> {
        self.id.as_deref().or(self.name.as_deref()).or_else(|| self.file_name())
    }

    pub fn served_name(&self) -> Option<&str> {
        self.name.as_deref().or_else(|| self.label())
    }

    /// Tells builds of one model apart. A GGUF file's name carries its quantization.
    pub fn version(&self) -> Option<&str> {
        self.file_name().filter(|name| name.ends_with(".gguf")).or(self.revision.as_deref())
    }

    fn file_name(&self) -> Option<&str> {
        Path::new(self.path.as_deref()?).file_name()?.to_str()
    }
}
