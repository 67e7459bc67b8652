//! The config key `serve`.

use super::{
    Accelerator, Args, Autoscaling, Engine, FlagValue, Model, Mooncake, Rdma, RoleSettings, Router,
    Volume,
};
use benchloom_api::{HumanDuration, InputError, Object, Secret, TextOrSecret};
use benchloom_net::Tls;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

/// The inference server.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Serve {
    /// Attach to this running server. Nothing is started, claimed or deleted.
    #[schemars(example = &"http://127.0.0.1:8000")]
    pub url: Option<String>,
    /// The bearer token that requests carry. A server that is started here will demand it.
    pub api_key: Option<Secret>,
    /// More headers for every request, each text or a secret, such as Azure's `api-key`.
    pub headers: IndexMap<String, TextOrSecret>,
    /// How the server's certificate is checked.
    pub tls: Tls,
    /// The serving engine, from a preset such as `vllm`.
    pub engine: Option<Engine>,
    /// The kind of device, from a preset such as `amd`. By default NVIDIA.
    pub accelerator: Option<Accelerator>,
    /// The engine's program, in place of the usual name on the PATH.
    pub program: Option<String>,
    /// The container image in a cluster, in place of the engine's usual one.
    pub image: Option<String>,
    /// Flags by name: `true` gives `--name`, `false` the engine's way to switch it off, a list several
    /// values and a map JSON. Null leaves the flag out.
    #[schemars(with = "IndexMap<String, FlagValue>")]
    pub args: Args,
    /// Flags for one engine, by its name. If any engine is listed, the chosen one must be.
    #[schemars(with = "IndexMap<String, IndexMap<String, FlagValue>>")]
    pub args_for: IndexMap<String, Args>,
    /// The contents of the engine's config file, for an engine that takes one.
    pub config: Object,
    /// Environment variables, each text or a secret.
    pub env: IndexMap<String, TextOrSecret>,
    /// GPUs that share each layer.
    #[schemars(range(min = 1, max = 4096))]
    pub tensor_parallel: Option<u32>,
    /// Groups of GPUs that each hold some of the layers.
    #[schemars(range(min = 1, max = 4096))]
    pub pipeline_parallel: Option<u32>,
    /// Copies of the model inside one server.
    #[schemars(range(min = 1, max = 4096))]
    pub data_parallel: Option<u32>,
    /// Spread the experts of a mixture-of-experts model over the GPUs.
    pub expert_parallel: Option<bool>,
    /// Servers behind one address. On a host, several need a `router`.
    #[schemars(range(min = 1, max = 4096))]
    pub replicas: Option<u32>,
    /// The nodes of a cluster over which each replica's GPUs are split evenly.
    #[schemars(range(min = 1, max = 4096))]
    pub nodes: Option<u32>,
    /// Servers that only process prompts, with their own values of these settings. It needs `decode`.
    pub prefill: Option<RoleSettings>,
    /// Servers that only generate replies, from the KV cache that those of `prefill` send them.
    pub decode: Option<RoleSettings>,
    /// What stands before the replicas or roles, from a preset such as `vllm-router`. `{}` is the
    /// engine's own, which roles get by default.
    pub router: Option<Router>,
    /// The most tokens in one request. It is raised if a workload needs more.
    #[schemars(range(min = 1))]
    pub context_length: Option<u64>,
    /// With no context length, take what the workloads need in place of the model's longest.
    pub fit_context: bool,
    /// The most requests that are served at once.
    #[schemars(range(min = 1))]
    pub max_batch_size: Option<u32>,
    /// The number format of activations, such as `bfloat16`.
    pub dtype: Option<String>,
    /// The number format of the KV cache, such as `fp8`.
    pub kv_cache_dtype: Option<String>,
    /// Reuse the KV cache of prompts that start alike.
    pub prefix_caching: Option<bool>,
    /// Process a long prompt in parts, between the decoding steps of other requests.
    pub chunked_prefill: Option<bool>,
    /// The share of each GPU's memory that the server may take.
    #[schemars(range(min = 0, max = 1))]
    pub gpu_memory_fraction: Option<f64>,
    /// Run code that comes with the model.
    pub trust_remote_code: Option<bool>,
    /// How long the server may take to become ready: by default 1h, or 30s for `url`.
    pub ready_timeout: Option<HumanDuration>,
    /// Take a healthy server as ready without asking for a completion, as an encoder needs.
    pub skip_completion: bool,
    /// A project's own choice of what to deploy when `model` names nothing.
    pub fallback_model: Option<Model>,
    /// The exact software to run, as the labels of an earlier result name it.
    pub pin: Pin,

    /// In a cluster: the container's requests and limits, as Kubernetes writes them. GPUs are added.
    pub resources: Object,
    /// In a cluster: the RDMA or EFA devices of each pod.
    pub rdma: Option<Rdma>,
    /// In a cluster: the size limit of `/dev/shm`, such as `64Gi`. By default the pod's memory.
    pub shared_memory: Option<String>,
    /// In a cluster: volumes to mount, by name.
    pub volumes: IndexMap<String, Volume>,
    /// In a cluster: labels that the server's nodes must have.
    pub node_selector: IndexMap<String, String>,
    /// In a cluster: the pods' affinity, as Kubernetes writes it.
    pub affinity: Option<Object>,
    /// In a cluster: the pods' tolerations, as Kubernetes writes them.
    pub tolerations: Vec<Object>,
    /// In a cluster: Secrets with registry logins, besides the site's.
    pub image_pull_secrets: Vec<String>,
    /// In a cluster: the pods' service account, in place of the site's.
    pub service_account: Option<String>,
    /// In a cluster: more labels for the pods.
    pub pod_labels: IndexMap<String, String>,
    /// In a cluster: annotations for the pods.
    pub pod_annotations: IndexMap<String, String>,
    /// In a cluster: merged into the pod spec last. The server's container is `main`.
    pub pod_patch: Option<Value>,
    /// A role's own `pod_patch`. Merging it into the other would lose the keys that either removes.
    #[serde(skip)]
    pub role_pod_patch: Option<Value>,
    /// In a cluster: a Mooncake store that the replicas share for their KV cache.
    pub mooncake: Option<Mooncake>,
    /// In a cluster: lets an autoscaler add replicas to `replicas`.
    pub autoscaling: Option<Autoscaling>,
}

/// Software by content. A deployment that cannot have it is refused.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SoftwarePin")]
pub struct Pin {
    /// In a cluster: the image. `REPOSITORY@sha256:...` is pulled; a bare digest is checked once it runs.
    pub image_digest: Option<String>,
    /// The commit of `model.id`, in place of `model.revision`.
    pub model_commit: Option<String>,
    /// On a host: what `model.path` must hold.
    pub weights_digest: Option<String>,
    /// On a host: what the server's program and its libraries must be.
    pub program_digest: Option<String>,
}

impl Pin {
    /// Refuses the pins of files, which cannot be read in a cluster.
    pub fn check_for_cluster(&self) -> Result<(), InputError> {
        let message = "only files on the engine's host can be checked";
        if self.program_digest.is_some() {
            return Err(InputError::new("serve.pin.program_digest", message));
        }
        if self.weights_digest.is_some() {
            return Err(InputError::new("serve.pin.weights_digest", message));
        }
        Ok(())
    }

    /// Refuses a commit for weights that do not come from the hub.
    pub fn check_model(&self, model: &Model) -> Result<(), InputError> {
        let message = match &self.model_commit {
            Some(_) if model.path.is_some() => "the weights come from model.path",
            Some(commit) if !benchloom_net::hub::is_commit(commit) => "a commit has 40 hex digits",
            _ => return Ok(()),
        };
        Err(InputError::new("serve.pin.model_commit", message))
    }

    /// The config key of the first pin that is set.
    pub fn first_key(&self) -> Option<&'static str> {
        let pins = [
            ("serve.pin.image_digest", &self.image_digest),
            ("serve.pin.model_commit", &self.model_commit),
            ("serve.pin.weights_digest", &self.weights_digest),
            ("serve.pin.program_digest", &self.program_digest),
        ];
        pins.into_iter().find(|(_, pin)| pin.is_some()).map(|(key, _)| key)
    }
}

impl Serve {
    pub fn ready_timeout(&self) -> Duration {
        let usual = HumanDuration::from_secs(if self.url.is_some() { 30 } else { 3600 });
        self.ready_timeout.unwrap_or(usual).0
    }

    /// The nodes that each replica spans.
    pub fn nodes(&self) -> u32 {
        self.nodes.unwrap_or(1).max(1)
    }

    /// NIXL's back end for KV transfer.
    pub(crate) fn kv_backend(&self) -> &str {
        self.rdma.as_ref().and_then(|rdma| rdma.kv_backend.as_deref()).unwrap_or("UCX")
    }

    /// The autoscaling, if it may change the number of replicas.
    pub fn autoscaler(&self) -> Option<&Autoscaling> {
        self.autoscaling.as_ref().filter(|autoscaling| !autoscaling.metrics.is_empty())
    }

    /// `model`, or the fallback if it names nothing.
    pub fn model_to_serve<'a>(&'a self, model: &'a Model) -> &'a Model {
        self.fallback_model.as_ref().filter(|_| model.label().is_none()).unwrap_or(model)
    }

    pub fn engine(&self) -> Result<&Engine, InputError> {
        self.engine.as_ref().filter(|engine| !engine.name.is_empty()).ok_or_else(|| {
            InputError::new("serve", "no serving engine is chosen").hint(
                "add a preset such as vllm, sglang, trtllm, llama-cpp or sim, or set serve.url",
            )
        })
    }
}
