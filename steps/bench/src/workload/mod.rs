//! The config key `workload`: one description of a load, for every tool.

mod answers;
mod check;
mod only;
mod parts;
mod rate;
mod recorded;
mod rehearsal;
mod settle;
mod shapes;
mod sizes;

pub use answers::{Check, Grade, Grader, Hook, HookEvent};
pub use benchloom_wire::Api;
pub(crate) use check::several_replies;
pub use only::PointName;
pub use parts::{Data, Format, Http, Lane, Prefix, Search, Slo, TimeUnit};
pub use rate::{Level, Rate, Shape};
pub use settle::{Settle, Thresholds};
pub use sizes::{Count, Length, Pause, Spread};

use benchloom_api::{HumanDuration, InputError, Object, TextOrSecret};
use benchloom_site::Target;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;

/// A load: how hard to drive the server, for how long, and with what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// The `workload` label of its results.
    pub name: Option<String>,
    /// The load generator: the bundled pipelines run the step `bench.TOOL`.
    pub tool: Option<String>,
    /// The context length that a deployment needs for it, in tokens.
    pub min_context: Option<u64>,

    /// The load levels, one point each: a spec or a list of specs, such as `closed:1,8,32`, `100`,
    /// `poisson:8`, `gamma:8:0.5`, `ramp:10..500:30s`, `sweep:10,50@30s` or `trace`. By default a
    /// trace's own timing, or else `closed:1`.
    #[schemars(extend("x-also-called" = ["concurrency", "streams", "qps", "request_rate"]))]
    pub rate: Option<Rate>,
    /// Measure only these points. Lanes that run together still all run, and a search tries just these loads.
    pub only: Vec<PointName>,
    /// The longest that a point sends requests, warm-up and ramp-up included. With no other bound, 30s.
    pub duration: Option<HumanDuration>,
    /// The most requests of a point: a number, or a multiple of its load such as `10*concurrency`.
    pub requests: Option<Count>,
    /// The most requests in flight at a set rate. Time spent waiting for room shows in `wait_ms`.
    #[schemars(range(min = 1))]
    pub max_in_flight: Option<u32>,
    /// The start of each point that is not measured.
    pub warmup: Option<HumanDuration>,
    /// Requests that are sent and awaited before each point, such as `2*concurrency`.
    pub warmup_requests: Option<Count>,
    /// The time over which each point rises to its load. It is not measured.
    pub ramp_up: Option<HumanDuration>,
    /// How long requests in flight may go on after a point's duration. By default each may take as long
    /// as its length explains.
    pub grace: Option<HumanDuration>,
    /// The longest that one request may take before it has failed. By default 10m.
    pub timeout: Option<HumanDuration>,
    /// Fixes arrival times, lengths and the order of data.
    pub seed: u64,
    /// Send the same text in every run. By default synthetic text is new each time and a file's is
    /// salted, so that a server's prefix cache cannot remember an earlier run.
    pub same_text: bool,

    /// Tokens in a synthetic prompt, or in each turn's new message. By default 256.
    #[schemars(extend("x-also-called" = ["input_tokens", "input_len", "isl"]))]
    pub prompt_tokens: Option<Length>,
    /// Tokens to generate. By default what the data says, or else 128.
    #[schemars(extend("x-also-called" = ["max_tokens", "max_new_tokens", "output_len", "osl"]))]
    pub output_tokens: Option<Length>,
    /// Shared prefixes, one of which goes before each synthetic prompt.
    pub prefixes: Vec<Prefix>,
    /// Turns in a synthetic conversation. Each holds the earlier messages and replies.
    #[schemars(range(min = 1, max = 10_000))]
    pub turns: Option<u32>,
    /// The pause between a reply and the next turn: `2s`, `exp:1.5s` or `uniform:1s..3s`.
    pub think_time: Option<Pause>,
    /// Prompts or a trace from a file, in place of synthetic prompts.
    pub data: Option<Data>,
    /// A Hugging Face id, a folder or a `tokenizer.json`, in place of the target's; or `none`.
    pub tokenizer: Option<String>,

    /// The protocol.
    pub api: Api,
    /// Ask for a streamed reply. By default true.
    pub stream: Option<bool>,
    /// Make the server generate all of `output_tokens`. By default true, except with text from a file.
    pub ignore_eos: Option<bool>,
    /// More fields for each request's body, such as `temperature`. A null removes a field.
    #[schemars(extend("type" = ["object", "null"]))]
    pub extra_body: Value,
    /// More headers for each request. Text may hold placeholders such as `${session}`.
    pub headers: IndexMap<String, TextOrSecret>,
    /// The method, path and body of a request, in place of the protocol's.
    pub http: Http,
    /// What each reply must satisfy to count as a success.
    pub checks: Vec<Check>,
    /// Values to keep from each reply, by name: `header:NAME`, `json:/POINTER` or `regex:PATTERN`.
    pub extract: IndexMap<String, String>,
    /// Keep each request that was sent, to replay as `data`.
    pub record: bool,
    /// Programs that rewrite requests, inspect replies or emit samples, over JSON lines.
    pub hooks: Vec<Hook>,
    /// Grade each reply against its row of `data`, and report `accuracy`.
    pub grade: Option<Grade>,

    /// The limits that a good request meets.
    pub slo: Option<Slo>,
    /// End a point once its figures are certain enough.
    pub settle: Option<Settle>,
    /// Look for the highest load that meets `slo`, between the lowest and highest level of `rate`.
    pub search: Option<Search>,
    /// Skip the higher levels once more load has stopped bringing more throughput.
    pub stop_when_saturated: bool,
    /// The share of its requests that a point may lose before its cell fails. By default 0.05.
    #[schemars(range(min = 0, max = 1))]
    pub max_error_rate: Option<f64>,

    /// Loads that run together on one clock, each with a point of its own.
    pub lanes: Vec<Lane>,
    /// A lane for each `input/output/batch/prompts` of a list, as in `896/128/1/10,1920/128/2/20`.
    pub shapes: Option<String>,
    /// Run the lanes one after another.
    pub in_sequence: bool,
    /// The generator processes, or pods, that share the load.
    #[schemars(range(min = 1, max = 256))]
    pub shards: Option<u32>,
    /// Options for a tool other than the native generator, under that tool's own names.
    pub tool_args: Object,
}

/// A lane with the enclosing workload's values filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedLane {
    /// Absent for a workload without lanes.
    pub name: Option<String>,
    pub target: Option<Target>,
    pub workload: Workload,
}

impl Workload {
    pub(crate) const DEFAULT_MAX_ERROR_RATE: f64 = 0.05;
    const DEFAULT_DURATION: Duration = Duration::from_secs(30);

    /// The load levels in order. Each has a duration or a request count, unless its data ends it.
    pub fn levels(&self) -> Vec<Level> {
        let format = self.data.as_ref().and_then(|data| data.format);
        let mut levels = match &self.rate {
            Some(rate) => rate.levels(self.duration.map(|duration| duration.0)),
            None if format.is_some_and(Format::is_timed) => vec![Shape::Trace(1.0).into()],
            None => vec![Shape::Concurrency(1).into()],
        };
        for level in &mut levels {
            *level = self.bound(*level);
        }
        levels
    }

    /// Gives a level this workload's duration and request count. A ramp has only its own.
    pub fn bound(&self, mut level: Level) -> Level {
        if !matches!(level.shape, Shape::Ramp { .. }) {
            level.duration = level.duration.or(self.duration.map(|duration| duration.0));
            level.requests = self.requests.map(|count| count.at(level.shape.value()));
        }
        let ends_itself = self.data.as_ref().is_some_and(|data| !data.repeat);
        if level.requests.is_none() && !ends_itself {
            level.duration.get_or_insert(Self::DEFAULT_DURATION);
        }
        level
    }

    /// The start of each point that is left out of its figures.
    pub fn unmeasured(&self) -> Duration {
        self.warmup.max(self.ramp_up).unwrap_or_default().0
    }

    pub fn prompt_length(&self) -> Length {
        self.prompt_tokens.unwrap_or(Length::Fixed(256))
    }

    /// The mean length of a synthetic prompt with its longest prefix. Later turns have no known one.
    pub(crate) fn sent_prompt_tokens(&self) -> Option<f64> {
        let prefix = self.prefixes.iter().map(|pool| pool.tokens).max().unwrap_or_default();
        let tokens = f64::from(self.prompt_length().mean()) + f64::from(prefix);
        (self.turns.unwrap_or(1) == 1).then_some(tokens)
    }

    pub fn output_length(&self) -> Length {
        self.output_tokens.unwrap_or(Length::Fixed(128))
    }

    pub fn streams(&self) -> bool {
        self.stream.unwrap_or(true) && !matches!(self.api, Api::Embeddings | Api::Http)
    }

    /// Whether the server is told to generate every token that is asked for.
    pub fn forces_length(&self) -> bool {
        let has_text = |data: &Data| {
            !data.format.is_some_and(|it| it.is_synthetic() || it == Format::Recording)
        };
        self.ignore_eos.unwrap_or(!self.data.as_ref().is_some_and(has_text))
    }

    pub fn request_timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(600), |timeout| timeout.0)
    }

    /// The longest that a point waits for its last requests.
    pub fn grace_period(&self) -> Duration {
        self.grace.map_or(self.request_timeout(), |grace| grace.0)
    }

    /// The tokenizer to count with: the workload's, or else the target's.
    pub fn tokenizer_for<'a>(&'a self, target: &'a Target) -> Option<&'a str> {
        self.tokenizer.as_deref().or(target.tokenizer.as_deref()).filter(|name| *name != "none")
    }

    /// The lanes; a workload without any is one lane.
    pub fn lanes(&self) -> Result<Vec<ResolvedLane>, InputError> {
        if let Some(shapes) = &self.shapes {
            return Self { lanes: self.lanes_of_shapes(shapes)?, shapes: None, ..self.clone() }
                .lanes();
        }
        if self.lanes.is_empty() {
            return Ok(vec![ResolvedLane { name: None, target: None, workload: self.clone() }]);
        }
        let base = serde_json::json!(Self { lanes: Vec::new(), ..self.clone() });
        let resolve = |(index, lane): (usize, &Lane)| {
            let mut merged = base.clone();
            merge(&mut merged, &Value::Object(lane.workload.clone()));
            let workload = Self::from_fields(merged).map_err(|error| {
                error.below(&["workload", "lanes", &index.to_string(), "workload"])
            })?;
            Ok(ResolvedLane {
                name: Some(lane.name.clone()),
                target: lane.target.clone(),
                workload,
            })
        };
        self.lanes.iter().enumerate().map(resolve).collect()
    }

    /// Reads a workload that no plan has checked.
    pub fn from_fields(fields: Value) -> Result<Self, InputError> {
        static SCHEMA: std::sync::LazyLock<Value> =
            std::sync::LazyLock::new(|| schemars::schema_for!(Workload).to_value());
        benchloom_api::check_ranges(&fields, &SCHEMA)?;
        serde_path_to_error::deserialize(fields)
            .map_err(|error| InputError::new(&error.path().to_string(), error.inner().to_string()))
    }

    /// The closed loop of `warmup_requests` that goes before a level.
    pub(crate) fn warmup_before(&self, level: Level) -> Option<Level> {
        const STREAMS_BEFORE_OPEN_LOOP: u32 = 32;
        let requests = self.warmup_requests?.at(level.shape.value());
        let streams = match level.shape {
            Shape::Concurrency(streams) => streams,
            _ => self.max_in_flight.unwrap_or(u32::MAX).min(STREAMS_BEFORE_OPEN_LOOP),
        };
        (requests > 0)
            .then(|| Level { requests: Some(requests), ..Shape::Concurrency(streams).into() })
    }

    /// The longest that its points send requests, if all of them have a bound.
    pub fn estimated_seconds(&self) -> Option<f64> {
        self.total_seconds(|_, level| level.seconds())
    }

    /// The same if its points settle as early as they usually do.
    pub fn likely_seconds(&self) -> Option<f64> {
        self.total_seconds(|workload, level| {
            let settled = (workload.settle.as_ref())
                .map(|settle| workload.unmeasured().as_secs_f64() + settle.likely_seconds());
            Some(level.seconds()?.min(settled.unwrap_or(f64::INFINITY)))
        })
    }

    fn total_seconds(&self, seconds_of: impl Fn(&Self, &Level) -> Option<f64>) -> Option<f64> {
        let mut total: f64 = 0.0;
        for ResolvedLane { name, workload, .. } in self.lanes().ok()? {
            let levels = workload.wanted_levels(name.as_deref());
            let seconds = match &workload.search {
                Some(search) if workload.only.is_empty() => {
                    seconds_of(&workload, levels.first()?)? * f64::from(search.max_points)
                }
                _ => levels.iter().map(|level| seconds_of(&workload, level)).sum::<Option<_>>()?,
            };
            total = if self.in_sequence { total + seconds } else { total.max(seconds) };
        }
        Some(total)
    }
}

/// Lays `over` on `base`: maps merge, anything else replaces.
pub(crate) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => base.clone_from(over),
    }
}
