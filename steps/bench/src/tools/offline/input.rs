//! What `bench.offline` takes.

use benchloom_api::{InputError, Object};
use benchloom_launch::{Model, Serve};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

const MAX_SHAPES: usize = 10_000;
const MAX_TOKENS_IN_A_PASS: u64 = 1 << 28;

/// Times a model inside one Python process, with no server: `vllm.LLM`, or an encoder's forward pass.
///
/// Each combination of input length, output length and batch size is one point.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The weights.
    pub(super) model: Model,
    /// The config's `serve`. Its settings and `args` become arguments of `vllm.LLM`.
    #[serde(default)]
    pub(super) serve: Serve,
    /// The shapes.
    pub(super) workload: OfflineWorkload,
}

/// Shapes to time in process.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OfflineWorkload {
    /// The `workload` label of its results.
    pub(super) name: Option<String>,
    /// `offline`, for the bundled pipelines.
    tool: Option<String>,
    /// What is timed.
    pub(super) mode: Mode,
    /// Tokens in each prompt.
    input_sizes: Vec<NonZeroU32>,
    /// Tokens to generate. An encoder takes none.
    output_sizes: Vec<NonZeroU32>,
    /// Prompts in each pass. By default 1.
    batch_sizes: Vec<NonZeroU32>,
    /// Passes of each shape, of which the first fifth, and at least one, are warm-up. By default 10.
    #[schemars(range(min = 2, max = 100_000))]
    pub(super) repetitions: Option<u32>,
    /// More arguments of `vllm.LLM`, or of the encoder's `from_pretrained`.
    pub(super) options: Object,
    /// Arguments of `vllm.SamplingParams`, such as `temperature`.
    pub(super) sampling: Object,
    /// The encoder's class in `transformers`. By default `AutoModel`.
    pub(super) model_class: Option<String>,
    /// Arguments of `torch.compile` for the encoder, or `{}` for its defaults.
    pub(super) compile: Option<Object>,
    /// The Python that has vLLM or `transformers`. By default `python3`.
    pub(super) python: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OfflineMode")]
pub(super) enum Mode {
    /// Generation with `vllm.LLM`.
    #[default]
    Direct,
    /// One forward pass of a `transformers` model.
    Encoder,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Shape {
    pub(super) input: u32,
    pub(super) output: u32,
    pub(super) batch: u32,
}

impl Input {
    pub(super) fn shapes(&self) -> Result<Vec<Shape>, InputError> {
        let OfflineWorkload { input_sizes, output_sizes, batch_sizes, .. } = &self.workload;
        let is_encoder = self.workload.mode == Mode::Encoder;
        let or_one = |sizes: &[NonZeroU32]| match sizes {
            [] => vec![1],
            sizes => sizes.iter().map(|size| size.get()).collect(),
        };
        let [inputs, outputs, batches] =
            [input_sizes, output_sizes, batch_sizes].map(|sizes| or_one(sizes));
        let largest = |sizes: &[u32]| sizes.iter().max().map_or(0, |size| u64::from(*size));
        let count = inputs.len().saturating_mul(outputs.len()).saturating_mul(batches.len());
        let tokens = (largest(&inputs) + largest(&outputs)).saturating_mul(largest(&batches));
        let rules = [
            (input_sizes.is_empty(), "input_sizes", "list the prompts' lengths, such as [1024]"),
            (
                !is_encoder && output_sizes.is_empty(),
                "output_sizes",
                "list the replies' lengths, such as [128]",
            ),
            (
                is_encoder && !output_sizes.is_empty(),
                "output_sizes",
                "an encoder generates nothing",
            ),
            (
                is_encoder && !self.workload.sampling.is_empty(),
                "sampling",
                "an encoder generates nothing",
            ),
            (self.workload.sampling.contains_key("n"), "sampling.n", "use `batch_sizes`"),
            (
                !is_encoder && self.workload.compile.is_some(),
                "compile",
                "only an encoder takes this",
            ),
            (
                !is_encoder && self.workload.model_class.is_some(),
                "model_class",
                "only an encoder takes this",
            ),
            (count > MAX_SHAPES, "input_sizes", "there are more than 10,000 shapes"),
            (
                tokens > MAX_TOKENS_IN_A_PASS,
                "batch_sizes",
                "one pass would hold over 268 million tokens",
            ),
        ];
        if let Some((_, field, why)) = rules.into_iter().find(|rule| rule.0) {
            return Err(InputError::new(&format!("workload.{field}"), why));
        }
        let pairs =
            inputs.iter().flat_map(|&input| outputs.iter().map(move |&output| (input, output)));
        Ok(pairs
            .flat_map(|(input, output)| {
                batches.iter().map(move |&batch| Shape { input, output, batch })
            })
            .collect())
    }

    /// The most tokens in one request.
    pub(super) fn longest_request(&self) -> Option<u64> {
        let largest = |sizes: &[NonZeroU32]| sizes.iter().max().map(|size| u64::from(size.get()));
        Some(largest(&self.workload.input_sizes)? + largest(&self.workload.output_sizes)?)
    }
}
