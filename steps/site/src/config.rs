//! The config key `site`.

use crate::{Backend, Backends, Capabilities};
use benchloom_api::{HumanDuration, InputError, Object, PlanContext};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// Where work runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteConfig {
    /// This host or a cluster.
    pub kind: SiteKind,
    /// The engine's own container image.
    pub image: Option<String>,
    /// The namespace, by default the context's.
    pub namespace: Option<String>,
    /// The kubeconfig context, by default the current one.
    pub context: Option<String>,
    /// Refuse to use the current context: `context` or `kubeconfig_secret` must name the cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_context: bool,
    /// The `/metrics` address of a DCGM exporter, or of AMD's device metrics exporter.
    pub dcgm_url: Option<String>,
    /// A kubeconfig file, in place of `$KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// A Secret whose key `kubeconfig` leads to this cluster. It is read from the engine's own
    /// cluster: the one it runs in, or else the current context's.
    pub kubeconfig_secret: Option<String>,
    /// `Always`, `IfNotPresent` or `Never`, for every container. By default `Always` for a server or
    /// tool whose tag is `latest` or missing, and otherwise `IfNotPresent`.
    pub image_pull_policy: Option<PullPolicy>,
    /// Secrets with registry logins, for every pod.
    pub image_pull_secrets: Vec<String>,
    /// The service account of every pod. Without one, pods get no API token.
    pub service_account: Option<String>,
    /// The user id of every pod. By default 10001, and on OpenShift the one that it assigns.
    #[schemars(range(min = 1))]
    pub run_as_user: Option<u32>,
    /// Labels that the node of every pod must have.
    pub node_selector: IndexMap<String, String>,
    /// Tolerations of every pod, as Kubernetes writes them.
    pub tolerations: Vec<Object>,
    /// The requests and limits of commands that run as Jobs, as Kubernetes writes them.
    pub job_resources: Option<Object>,
    /// Merged into the pod spec of commands that run as Jobs. The command's container is `main`.
    pub job_pod_patch: Option<Value>,
    /// The GPUs that runs in the namespace may share. With it, nodes are not read: set it where
    /// they cannot be listed, or are added on demand.
    pub gpus: Option<u32>,
    /// Nodes are added on demand, so a pod that fits no present node waits for one.
    pub autoscaled: bool,
    /// Wait until no other run uses the cluster, and keep others out until this one ends.
    pub exclusive: bool,
    /// The name of a reservation, made with `engine reserve`, that this run may use.
    pub reservation: Option<String>,
    /// A Kueue LocalQueue, which then admits the jobs that need GPUs.
    pub queue: Option<String>,
    /// The priority in `queue`; higher goes first. It needs the right to patch Workloads.
    pub priority: Option<i32>,
    /// A WorkloadPriorityClass, which gives the priority in `queue` and needs no further right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
    /// How long a lock outlives an engine that died. By default 2m.
    pub lease_duration: Option<HumanDuration>,
    /// How long an outage of the cluster's API is waited out. By default 15m.
    pub outage_timeout: Option<HumanDuration>,
    /// How long the servers and GPU Jobs of an engine that died wait for `engine resume`, before the
    /// cluster deletes them. By default 15 times `lease_duration`, and at least 2m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphan_timeout: Option<HumanDuration>,
    /// A GPU of this host is busy, and is not taken, while other programs use more of its memory than
    /// this. By default 1024.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_gpu_mib: Option<u64>,
}

/// The kinds of site.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum SiteKind {
    #[default]
    Local,
    Kubernetes,
    Openshift,
}

/// When a node pulls an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

impl SiteConfig {
    /// The site of a step that is being planned: its `own`, or else the config's.
    pub fn planned(own: Option<&Self>, plan: &PlanContext) -> Result<Self, InputError> {
        let site = Self::choose(own, plan.site, plan.rehearsal)?;
        site.require_context()?;
        Ok(site)
    }

    /// Results that carry one cluster's name must not come from whichever cluster is current.
    pub fn require_context(&self) -> Result<(), InputError> {
        let is_named = self.context.is_some() || self.kubeconfig_secret.is_some();
        if !self.needs_context || is_named || self.kind == SiteKind::Local {
            return Ok(());
        }
        Err(InputError::new("site.needs_context", "this cluster's preset has no `site.context`")
            .hint("set site.context beside this; `kubectl config get-contexts` lists the names"))
    }

    pub fn capabilities(&self) -> Capabilities {
        self.backend().capabilities()
    }

    /// Such as `context prod, namespace bench`, found without network. `None` for this host.
    pub fn describe(&self) -> Option<String> {
        self.backend().describe(self)
    }

    pub(crate) fn backend(&self) -> &'static dyn Backend {
        Backends::of(self.kind)
    }

    /// The engine's own image, which a run on a cluster needs.
    pub fn engine_image(&self) -> Result<&str, InputError> {
        self.image.as_deref().ok_or_else(|| {
            InputError::new("site.image", "a cluster needs the engine's own image")
                .hint("build engine/deploy/Containerfile, push it, and pass --set site.image=IMAGE")
        })
    }

    /// Only what says which cluster and namespace this is.
    pub fn address(&self) -> Self {
        Self {
            kind: self.kind,
            namespace: self.namespace.clone(),
            context: self.context.clone(),
            kubeconfig: self.kubeconfig.clone(),
            kubeconfig_secret: self.kubeconfig_secret.clone(),
            outage_timeout: self.outage_timeout,
            ..Self::default()
        }
    }

    pub(crate) fn choose(
        own: Option<&Self>,
        site: &Value,
        rehearsal: bool,
    ) -> Result<Self, InputError> {
        match own {
            _ if rehearsal => Ok(Self::default()),
            Some(own) => Ok(own.clone()),
            None if site.is_null() => Ok(Self::default()),
            None => {
                Self::deserialize(site).map_err(|error| InputError::new("site", error.to_string()))
            }
        }
    }
}
