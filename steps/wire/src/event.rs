//! The JSON of one streamed event or one whole reply, borrowed from the read buffer.

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use std::{borrow::Cow, fmt, marker::PhantomData};

type Raw<'a> = Option<&'a RawValue>;

/// The fields that matter here, in the dialects of all known servers.
#[derive(Deserialize)]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    choices: Option<First<Choice<'a>>>,
    usage: Option<Usage<'a>>,
    error: Option<Value>,
    object: Raw<'a>,
    message: Raw<'a>,
    /// Embeddings.
    data: Raw<'a>,
    /// SGLang's `/generate`.
    text: Raw<'a>,
    meta_info: Option<Usage<'a>>,
    x_groq: Option<Groq<'a>>,
    /// llama.cpp.
    timings: Option<Timings>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    /// A whole reply's. Perplexity streams the text so far here, beside each `delta`.
    message: Option<Delta<'a>>,
    text: Raw<'a>,
    finish_reason: Raw<'a>,
    /// Moonshot.
    usage: Option<Usage<'a>>,
    /// OpenRouter.
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    /// Text, or a list of [`Part`]s.
    #[serde(borrow)]
    content: Raw<'a>,
    refusal: Raw<'a>,
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    reasoning_text: Raw<'a>,
    /// OpenRouter.
    reasoning_details: Raw<'a>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Raw<'a>,
    /// A piece of JSON in a string, or from some servers the whole object.
    arguments: Raw<'a>,
}

/// An item of `content` or of `reasoning_details`.
#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Raw<'a>,
    text: Raw<'a>,
    /// Mistral and Databricks put reasoning in these, as text or as more parts.
    thinking: Raw<'a>,
    summary: Raw<'a>,
}

#[derive(Deserialize)]
struct Groq<'a> {
    #[serde(borrow)]
    usage: Option<Usage<'a>>,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: Option<Count>,
    prompt_n: Option<Count>,
    predicted_n: Option<Count>,
}

#[derive(Deserialize)]
struct Usage<'a> {
    prompt_tokens: Option<Count>,
    completion_tokens: Option<Count>,
    total_tokens: Option<Count>,
    cached_tokens: Option<Count>,
    /// DeepSeek.
    prompt_cache_hit_tokens: Option<Count>,
    reasoning_tokens: Option<Count>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    #[serde(borrow)]
    finish_reason: Raw<'a>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<Count>,
    reasoning_tokens: Option<Count>,
}

/// Gateways write counts such as `12.0`, and -1 for one that they do not know.
#[derive(Clone, Copy, Deserialize)]
struct Count(f64);

fn known(count: Option<Count>) -> Option<u64> {
    count.filter(|count| count.0 >= 0.0).map(|count| count.0 as u64)
}

/// A server's counts of tokens.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) prompt: Option<u64>,
    pub(super) cached: Option<u64>,
    /// Reasoning included.
    pub(super) output: Option<u64>,
    pub(super) reasoning: Option<u64>,
}

impl Usage<'_> {
    fn counts(&self) -> Counts {
        let prompt = known(self.prompt_tokens);
        let completion = known(self.completion_tokens);
        let cached = self.prompt_tokens_details.as_ref().and_then(|details| details.cached_tokens);
        let cached = known(cached.or(self.cached_tokens).or(self.prompt_cache_hit_tokens));
        let reasoning = self.completion_tokens_details.as_ref().and_then(|it| it.reasoning_tokens);
        let reasoning = known(reasoning.or(self.reasoning_tokens));
        // xAI and Gemini count reasoning only in the total. Some gateways do so with cached tokens.
        let beyond = || known(self.total_tokens)?.checked_sub(prompt?)?.checked_sub(completion?);
        let unlisted = beyond().filter(|beyond| match reasoning {
            Some(reasoning) => reasoning == *beyond,
            None => *beyond > 0 && cached != Some(*beyond),
        });
        let output = completion.map(|completion| completion + unlisted.unwrap_or(0));
        Counts { prompt, cached, output, reasoning: reasoning.or(unlisted) }
    }
}

/// What an event carries. Text is as the JSON spells it, without its quotes.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Payload<'a> {
    Answer(Cow<'a, str>),
    /// SGLang's text, which is either new or all so far.
    Generated(&'a str),
    Reasoning(&'a str),
    /// About what the model wrote for it.
    ToolCall(Cow<'a, str>),
    /// Empty text: a role, a finish reason, or a token that prints as nothing.
    Blank,
    Nothing,
}

impl<'a> Delta<'a> {
    fn payload(&self) -> Payload<'a> {
        if let Some(answer) = filled_text(self.content).or(filled_text(self.refusal)) {
            return Payload::Answer(answer.into());
        }
        let (answers, thoughts): (Vec<_>, Vec<_>) = parts(self.content)
            .into_iter()
            .partition(|part| matches!(text_of(part.kind), None | Some("text" | "output_text")));
        let answer: String = answers.iter().filter_map(Part::words).collect();
        if !answer.is_empty() {
            return Payload::Answer(answer.into());
        }
        if let Some(calls) = self.calls() {
            return Payload::ToolCall(calls);
        }
        let reasoning = [self.reasoning, self.reasoning_content, self.reasoning_text]
            .into_iter()
            .find_map(filled_text)
            .or_else(|| {
                thoughts.iter().chain(&parts(self.reasoning_details)).find_map(Part::words)
            });
        match reasoning {
            Some(reasoning) => Payload::Reasoning(reasoning),
            None if text_of(self.content).is_some() => Payload::Blank,
            None => Payload::Nothing,
        }
    }

    fn calls(&self) -> Option<Cow<'a, str>> {
        let listed = self.tool_calls.iter().flatten().map(|call| call.function.as_ref());
        let all = listed.chain(self.function_call.as_ref().map(Some));
        all.map(|function| function.map(Function::written).unwrap_or_default())
            .reduce(|earlier, next| earlier + next)
    }
}

impl<'a> Function<'a> {
    /// The server's parser takes away what the model wrote around the name, which took tokens too.
    fn written(&self) -> Cow<'a, str> {
        let arguments = self.arguments.map(RawValue::get);
        let arguments = text_of(self.arguments).or(arguments).unwrap_or_default();
        match filled_text(self.name) {
            Some(name) => format!(r#"{{"name": "{name}", "arguments": {arguments}"#).into(),
            None => arguments.into(),
        }
    }
}

impl<'a> Part<'a> {
    fn words(&self) -> Option<&'a str> {
        let inner = |raw| parts(raw).iter().find_map(|part| filled_text(part.text));
        [self.text, self.thinking, self.summary]
            .into_iter()
            .find_map(|raw| filled_text(raw).or_else(|| inner(raw)))
    }
}

/// Empty unless it is a list of parts.
fn parts(raw: Raw<'_>) -> Vec<Part<'_>> {
    let list = raw.map(RawValue::get).filter(|json| json.starts_with('['));
    list.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default()
}

impl<'a> Event<'a> {
    fn choice(&self) -> Option<&Choice<'a>> {
        self.choices.as_ref()?.0.as_ref()
    }

    pub(super) fn payload(&self) -> Payload<'a> {
        let Some(choice) = self.choice() else {
            return text_of(self.text).map_or(Payload::Nothing, Payload::Generated);
        };
        let said = choice.delta.as_ref().or(choice.message.as_ref()).map(Delta::payload);
        match (said.unwrap_or(Payload::Nothing), text_of(choice.text)) {
            (Payload::Nothing, Some("")) => Payload::Blank,
            (Payload::Nothing, Some(text)) => Payload::Answer(text.into()),
            (payload, _) => payload,
        }
    }

    pub(super) fn usage(&self) -> Option<Counts> {
        let usage = (self.usage.as_ref().or(self.meta_info.as_ref()))
            .or_else(|| self.choice()?.usage.as_ref())
            .or_else(|| self.x_groq.as_ref()?.usage.as_ref());
        usage.map(Usage::counts)
    }

    /// The counts that llama.cpp gives whether or not it was asked for usage.
    pub(super) fn timings(&self) -> Option<Counts> {
        let timings = self.timings.as_ref()?;
        let cached = known(timings.cache_n);
        let prompt = known(timings.prompt_n).zip(cached).map(|(new, old)| new.saturating_add(old));
        Some(Counts { prompt, cached, output: known(timings.predicted_n), reasoning: None })
    }

    pub(super) fn finish_reason(&self) -> Option<String> {
        let raw = match self.choice() {
            Some(choice) => choice.finish_reason,
            None => self.meta_info.as_ref()?.finish_reason,
        };
        let reason: Value = serde_json::from_str(raw?.get()).ok()?;
        reason
            .get("type")
            .unwrap_or(&reason)
            .as_str()
            .filter(|reason| !reason.is_empty())
            .map(str::to_owned)
    }

    /// The message of an error that came in place of a reply.
    pub(super) fn error(&self) -> Option<String> {
        match self.error.as_ref().or_else(|| self.choice()?.error.as_ref()) {
            Some(error) => Some(describe(error)),
            None if text_of(self.object) == Some("error") => {
                Some(text_of(self.message).unwrap_or("error").into())
            }
            None => None,
        }
    }

    pub(super) fn has_embeddings(&self) -> bool {
        self.data.is_some_and(|data| data.get().contains("\"embedding\""))
    }
}

/// The words in an error of any usual form.
pub(super) fn describe(error: &Value) -> String {
    match (error, ["error", "message", "detail"].iter().find_map(|key| error.get(key))) {
        (Value::String(message), _) => message.clone(),
        (_, Some(inner)) => describe(inner),
        _ => error.to_string(),
    }
}

fn text_of(raw: Raw<'_>) -> Option<&str> {
    raw?.get().strip_prefix('"')?.strip_suffix('"')
}

fn filled_text(raw: Raw<'_>) -> Option<&str> {
    text_of(raw).filter(|text| !text.is_empty())
}

/// The first item of a list, read without allocating.
struct First<T>(Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
            type Value = First<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<First<T>, A::Error> {
                let first = items.next_element()?;
                while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
                Ok(First(first))
            }
        }

        deserializer.deserialize_seq(List(PhantomData))
    }
}
