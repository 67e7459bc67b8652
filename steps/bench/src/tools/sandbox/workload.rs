//! The config key `workload`, as `bench.sandbox` reads it.

use crate::{
    tools::recorded_settings,
    workload::{Count, Rate, Shape, Workload},
};
use benchloom_api::{HumanDuration, InputError, Object, TextOrSecret};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An operation on sandboxes, and how hard to drive it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxWorkload {
    /// The `workload` label of its results.
    pub(super) name: Option<String>,
    /// `sandbox`, for the bundled pipelines.
    tool: Option<String>,
    /// What is timed.
    pub(super) operation: Operation,
    /// The load levels, one point each: `closed:1,8`, `20` or `poisson:20`. By default `closed:1`.
    rate: Option<Rate>,
    /// The longest that a point starts operations. With no other bound, 30s.
    duration: Option<HumanDuration>,
    /// The most operations of a point: a number, or a multiple of its load such as `10*concurrency`.
    requests: Option<Count>,
    /// The start of each point that is not measured.
    warmup: Option<HumanDuration>,
    /// The most operations in flight at a set rate. By default 1,000.
    #[schemars(range(min = 1))]
    max_in_flight: Option<u32>,
    /// The longest that one request may take. By default 2m.
    pub(super) timeout: Option<HumanDuration>,
    /// Fixes arrival times.
    seed: u64,
    /// The share of operations that may fail before its cell fails. By default 0.05.
    #[schemars(range(min = 0, max = 1))]
    max_error_rate: Option<f64>,
    /// Fields of the request that creates a sandbox, such as `image`, `memory_mb` or `ttl_seconds`.
    /// By default `alpine:3.20`, asleep, for at most an hour.
    pub(super) spec: Object,
    /// Shell scripts to run in a sandbox, taken in turn. By default `true`.
    pub(super) commands: Vec<String>,
    /// The route that runs them: `exec`, or `pshell` or `shell` to keep a shell's state.
    pub(super) route: Route,
    /// The size of the file that `file` writes and reads back. By default 4,096.
    #[schemars(range(min = 16, max = 1_073_741_824))]
    pub(super) file_bytes: Option<u32>,
    /// Send files as base64 in JSON, as the API's Python SDK does, and not as raw bodies.
    pub(super) base64_files: bool,
    /// The API's path: by default `/sandboxes`, or `/native/sandboxes` for a single node.
    pub(super) prefix: Option<String>,
    /// More headers for each request, each text or a secret.
    pub(super) headers: IndexMap<String, TextOrSecret>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SandboxOperation")]
pub(super) enum Operation {
    /// Run a command in one shared sandbox.
    #[default]
    Exec,
    /// Create a sandbox. All are deleted after the point.
    Create,
    /// Write a file in one shared sandbox, read it back and compare.
    File,
    /// Create a sandbox, run a command in it and delete it.
    Lifecycle,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    #[default]
    Exec,
    Pshell,
    Shell,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        ["exec", "create", "file", "lifecycle"][self as usize]
    }
}

impl Route {
    pub(super) fn name(self) -> &'static str {
        ["exec", "pshell", "shell"][self as usize]
    }
}

impl SandboxWorkload {
    /// As its result records it.
    pub(super) fn recorded(&self) -> Object {
        recorded_settings(self, &["headers"])
    }

    /// The part that it shares with other workloads, checked.
    pub(super) fn load(&self) -> Result<Workload, InputError> {
        let Self {
            duration, requests, warmup, max_in_flight, timeout, seed, max_error_rate, ..
        } = *self;
        let rate = self.rate.clone();
        let load = Workload {
            rate,
            duration,
            requests,
            warmup,
            max_in_flight,
            timeout,
            seed,
            max_error_rate,
            ..Workload::default()
        };
        let is_plain =
            |shape| matches!(shape, Shape::Concurrency(_) | Shape::Constant(_) | Shape::Poisson(_));
        if !load.levels().iter().all(|level| is_plain(level.shape)) {
            return Err(InputError::new(
                "workload.rate",
                "sandboxes take a closed, constant or Poisson load",
            ));
        }
        if self.spec.contains_key("id") {
            return Err(InputError::new(
                "workload.spec.id",
                "the step names its sandboxes, so that it deletes only its own",
            ));
        }
        load.check().map(|()| load)
    }
}
