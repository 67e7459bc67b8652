//! What differs between serving engines and accelerators, as presets describe it.

use super::{AcrossNodes, Args, Disaggregation, FlagValue, Router};
use benchloom_api::{HumanDuration, Object};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// How one serving engine is started and spoken to.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Engine {
    /// What results and messages call it.
    pub name: String,
    /// Its program. Without one it is the `engine` command itself.
    pub program: Option<String>,
    /// The arguments that come first.
    pub subcommand: Vec<String>,
    /// The flag that takes the weights. Without one they follow `subcommand`.
    pub model_flag: Option<String>,
    /// The flag that takes a Hugging Face id, if it is not `model_flag`.
    pub hub_flag: Option<String>,
    /// Flags that the deployment owns. Values may hold `{name}`, `{host}`, `{port}` and `{gpus}`.
    pub launch: IndexMap<String, String>,
    /// Variables that the deployment owns, from `across_nodes` and `disaggregation`.
    #[serde(skip)]
    pub launch_env: IndexMap<String, String>,
    /// Write `--flag value`, for a program that refuses `--flag=value`.
    pub separate_values: bool,
    /// `false` gives `--no-NAME`. Otherwise it gives nothing, as suits switches that are off by default.
    pub negative_flags: bool,
    /// Switches that have no `--no-NAME`, since they are off by default.
    pub plain_switches: Vec<String>,
    /// Switches that are written in a way of their own.
    pub switches: IndexMap<String, Switch>,
    /// Flags that name a file or folder which it reads. On a host, these count toward the fingerprint.
    pub file_flags: Vec<String>,
    /// Patterns of the files that do the program's work, from its folder. They count as the program.
    pub libraries: Vec<String>,
    /// Default flags, which common settings and `serve.args` beat.
    #[schemars(with = "IndexMap<String, FlagValue>")]
    pub args: Args,
    /// Flags and config keys that would hide GPUs or the context length from the plan, each with what to do instead.
    pub refused: IndexMap<String, String>,
    /// With this flag, data parallelism divides the tensor-parallel GPUs and adds none.
    pub data_parallel_within_flag: Option<String>,
    /// The flag that takes the file holding `serve.config`.
    pub config_flag: Option<String>,
    /// Defaults of `serve.config`.
    pub config: Object,
    /// Default environment variables.
    pub env: IndexMap<String, String>,
    /// How it spells each common setting.
    pub settings: IndexMap<String, Translation>,
    /// The variable from which it reads an API key.
    pub api_key_env: Option<String>,
    /// The path that answers 200 while it is healthy, by default `/health`.
    pub health_path: Option<String>,
    /// The path of its Prometheus metrics.
    pub metrics_path: Option<String>,
    /// A path whose JSON has its `version` or `build_info`.
    pub version_path: Option<String>,
    /// Its container image for each accelerator vendor.
    pub images: IndexMap<String, String>,
    /// What starts it in those images, if that is not just `program`.
    pub image_command: Vec<String>,
    /// The name under which llm-d's picker knows its metrics.
    pub picker_type: Option<String>,
    /// The command that installs it on a host, shown when the program is missing.
    pub install: Option<String>,
    /// A typical start-up time, for the plan's estimate.
    pub startup: Option<HumanDuration>,
    /// How a replica spans nodes. Without this, it cannot.
    pub across_nodes: Option<AcrossNodes>,
    /// How prefill and decode servers work together. Without this, they cannot.
    pub disaggregation: Option<Disaggregation>,
    /// The default of `serve.router`.
    pub router: Option<Router>,
    /// It only pretends: it loads no weights, accepts every common setting, and marks its results.
    pub simulated: bool,
}

impl Engine {
    pub fn health_path(&self) -> &str {
        self.health_path.as_deref().unwrap_or("/health")
    }
}

/// The arguments that turn one switch on and off.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SwitchFlags")]
pub struct Switch {
    /// By default `--NAME`.
    pub on: Option<Vec<String>>,
    /// By default none.
    pub off: Vec<String>,
}

/// How an engine spells one common setting. With no `flag`, `opposite` or `config`, it cannot.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "FlagTranslation")]
pub struct Translation {
    /// The flag that takes the value, or that switches the setting on.
    pub flag: Option<String>,
    /// The flag that switches the setting off.
    pub opposite: Option<String>,
    /// The dotted key in the engine's config file that takes the value.
    pub config: Option<String>,
    /// Other names under which `serve.args` may give the setting.
    pub aliases: Vec<String>,
    /// The engine's own word for a value. `{tensor_parallel}` stands for that setting.
    pub values: IndexMap<String, Value>,
    /// The only values that it can express, if it has such a list.
    pub accepts: Vec<String>,
    /// The flag takes the total over all of `max_batch_size` requests.
    pub times_batch_size: bool,
    /// The value when nothing sets one.
    pub default: Option<Value>,
}

/// The kind of device that serves the model.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Accelerator {
    /// Chooses the engine's image, such as `nvidia`, `amd` or `cpu`.
    pub vendor: String,
    /// The Kubernetes resource of one device. Without one, the server takes no devices.
    pub resource: Option<String>,
    /// In a cluster, run only on nodes with this product, such as `NVIDIA-H200`.
    pub product: Option<String>,
    /// The node label that names the product.
    pub product_label: Option<String>,
    /// Default environment variables.
    pub env: IndexMap<String, String>,
}

impl Accelerator {
    /// What a `serve` without an accelerator preset means.
    pub fn nvidia() -> Self {
        Self {
            vendor: "nvidia".into(),
            resource: Some("nvidia.com/gpu".into()),
            product_label: Some("nvidia.com/gpu.product".into()),
            ..Self::default()
        }
    }
}
