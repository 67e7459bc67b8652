//! What a response's body says, and when it said it.

use super::{
    Micros,
    event::{Counts, Event, Payload, describe},
    generated::GeneratedText,
    pattern::EventPattern,
    streamed::Streamed,
};
use crate::Api;
use benchloom_results::FailureCause;
use memchr::memchr;
use serde_json::Value;
use std::mem::take;

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 400;
/// Why a request failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: FailureCause,
    pub message: String,
}

/// Special tokens, such as the end of the text, are counted and never sent.
const UNSENT_TOKENS: u64 = 16;
/// The finish reasons with which a server says that it gave up.
const FAILED_ENDINGS: [&str; 7] = [
    "error",
    "abort",
    "aborted",
    "cancelled",
    "timeout",
    "network_error",
    "insufficient_system_resource",
];

/// Which parts of a reply are needed beyond its times and counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keep {
    pub text: bool,
    pub body: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Form {
    #[default]
    Unknown,
    Events,
    Whole,
}

/// What a stream's `event:` line has said of the data after it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum EventKind {
    #[default]
    Message,
    Error,
    Ping,
}

/// One reply.
#[derive(Default)]
pub struct Reply {
    api: Api,
    keep: Keep,
    form: Form,
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    /// The `data` lines of an event that has more to come.
    partial: Vec<u8>,
    pattern: EventPattern,
    event_kind: EventKind,
    generated: GeneratedText,
    last_generated_bytes: usize,
    /// A whole reply, or a stream's events with a line end after each.
    body: Vec<u8>,
    /// The answer as JSON spells it, without quotes.
    text: Vec<u8>,
    pub first_token_at: Option<Micros>,
    pub first_answer_at: Option<Micros>,
    pub last_token_at: Micros,
    last_blank_at: Micros,
    blank_chunks: u64,
    /// By the server's running count, if it keeps one.
    first_chunk_tokens: u64,
    /// Tool calls included.
    answer: Streamed,
    reasoning: Streamed,
    has_tool_call: bool,
    has_closing_usage: bool,
    reasoning_tokens: Option<u64>,
    /// Between token chunks, in microseconds.
    pub gaps: Vec<u32>,
    /// When `[DONE]` came.
    pub done_at: Option<Micros>,
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub finish_reason: Option<String>,
    pub error: Option<Failure>,
}

impl Reply {
    pub fn new(api: Api, keep: Keep) -> Self {
        Self { api, keep, ..Self::default() }
    }

    /// Takes a piece of the body of a response with this status.
    pub fn feed(&mut self, piece: &[u8], status: u16, at: Micros) {
        if self.form == Form::Unknown {
            self.form = match piece.trim_ascii_start().first() {
                _ if self.api == Api::Http || status >= 300 => Form::Whole,
                Some(b'{' | b'[' | b'<') => Form::Whole,
                Some(_) => Form::Events,
                None => return,
            };
        }
        if self.form == Form::Events {
            self.feed_lines(piece, at);
        } else if self.api != Api::Http || self.keep.body || self.body.len() < MAX_ERROR_BYTES {
            self.body.extend_from_slice(piece);
        }
        if self.line.len() + self.partial.len() > MAX_EVENT_BYTES {
            self.fail("the stream has an event larger than 16 MiB");
        }
        let kept = self.body.len() + self.text.len() + self.generated.size() + 4 * self.gaps.len();
        if kept > MAX_KEPT_BYTES {
            self.fail("the reply is larger than 64 MiB");
        }
    }

    fn feed_lines(&mut self, mut piece: &[u8], at: Micros) {
        while let Some(end) = memchr(b'\n', piece) {
            if self.line.is_empty() {
                self.read_line(&piece[..end], at);
            } else {
                let mut line = take(&mut self.line);
                line.extend_from_slice(&piece[..end]);
                self.read_line(&line, at);
                line.clear();
                self.line = line;
            }
            piece = &piece[end + 1..];
        }
        self.line.extend_from_slice(piece);
    }

    fn read_line(&mut self, line: &[u8], at: Micros) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.read_data(data.trim_ascii(), at);
        } else if line.trim_ascii().is_empty() {
            self.event_kind = EventKind::Message;
            if !self.partial.is_empty() {
                let joined = take(&mut self.partial);
                if !self.read_json(&joined, at) {
                    self.fail("the stream has an event that is cut short");
                }
            }
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.event_kind = match name.trim_ascii() {
                b"error" => EventKind::Error,
                b"ping" | b"keepalive" | b"heartbeat" => EventKind::Ping,
                _ => EventKind::Message,
            };
        } else if line.starts_with(b"error:") || line.starts_with(b"{") {
            self.fail(&error_text(line.strip_prefix(b"error:").unwrap_or(line)));
        }
    }

    fn read_data(&mut self, data: &[u8], at: Micros) {
        if self.event_kind == EventKind::Error {
            return self.fail(&error_text(data));
        }
        if data.is_empty() || self.event_kind == EventKind::Ping || self.done_at.is_some() {
            return;
        }
        if data == b"[DONE]" {
            self.done_at = Some(at);
            return;
        }
        if !self.partial.is_empty() || !self.read_json(data, at) {
            self.partial.extend_from_slice(data);
        }
    }

    /// Takes an event, unless more of it is to come.
    fn read_json(&mut self, data: &[u8], at: Micros) -> bool {
        match self.pattern.read(data) {
            Some(payload) => self.take_payload(&payload, false, at),
            None => match serde_json::from_slice(data) {
                Ok(event) => self.read_event(&event, data, at),
                Err(error) if error.is_eof() => return false,
                Err(_) => {
                    self.fail(&format!("the stream has an unreadable event: {}", error_text(data)))
                }
            },
        }
        if self.keep.body {
            self.body.extend_from_slice(data);
            self.body.push(b'\n');
        }
        true
    }

    fn read_event(&mut self, event: &Event, data: &[u8], at: Micros) {
        let counted_before = self.output_tokens.unwrap_or(0);
        let ends = self.read_facts(event);
        let counted = self.output_tokens.unwrap_or(0);
        let payload = event.payload();
        let is_first = self.first_token_at.is_none();
        // A running count shows tokens that print as nothing. A closing count shows no new token.
        let count_grew = !is_first && counted_before > 0 && counted > counted_before;
        if payload != Payload::Blank || !ends || count_grew {
            self.take_payload(&payload, count_grew, at);
        }
        if is_first {
            self.first_chunk_tokens = counted;
        }
        self.pattern.learn(data, &payload);
    }

    /// Takes an event's error, counts and finish reason, and says whether it had the last.
    fn read_facts(&mut self, event: &Event) -> bool {
        if let Some(error) = event.error() {
            self.fail(&error);
        }
        let usage = event.usage();
        for counts in [event.timings(), usage].into_iter().flatten() {
            self.take_counts(counts);
        }
        let reason = event.finish_reason();
        let ends = reason.is_some();
        if let Some(reason) = reason {
            if FAILED_ENDINGS.contains(&reason.as_str()) {
                self.fail(&format!("the server ended the reply with the reason `{reason}`"));
            }
            self.finish_reason = Some(reason);
        }
        let has_count = usage.is_some_and(|usage| usage.output > Some(0));
        self.has_closing_usage |= has_count && self.finish_reason.is_some();
        ends
    }

    fn take_counts(&mut self, counts: Counts) {
        self.prompt_tokens = counts.prompt.or(self.prompt_tokens);
        self.output_tokens = counts.output.or(self.output_tokens);
        self.cached_tokens = counts.cached.or(self.cached_tokens);
        self.reasoning_tokens = counts.reasoning.or(self.reasoning_tokens);
    }

    fn take_payload(&mut self, payload: &Payload, count_grew: bool, at: Micros) {
        match payload {
            Payload::Answer(text) => {
                self.first_answer_at.get_or_insert(at);
                self.answer.add(text);
                if self.keep.text {
                    self.text.extend_from_slice(text.as_bytes());
                }
            }
            Payload::Generated(text) => {
                let has_changed = !text.is_empty() && text.len() != self.last_generated_bytes;
                if !has_changed && !count_grew {
                    return;
                }
                self.last_generated_bytes = text.len();
                self.first_answer_at.get_or_insert(at);
                self.answer.add(text);
                if self.keep.text {
                    self.generated.push(text);
                }
            }
            Payload::Reasoning(text) => self.reasoning.add(text),
            Payload::ToolCall(text) => {
                self.has_tool_call = true;
                self.first_answer_at.get_or_insert(at);
                self.answer.add(text);
            }
            Payload::Blank if count_grew => self.answer.add(""),
            Payload::Blank => {
                self.last_blank_at = at;
                self.blank_chunks += 1;
                return;
            }
            Payload::Nothing => return,
        }
        if self.first_token_at.is_some() {
            self.gaps.push(u32::try_from(at - self.last_token_at).unwrap_or(u32::MAX));
        } else {
            self.first_token_at = Some(at);
        }
        self.last_token_at = at;
    }

    /// Whether a stream has said all that there is to say, though its response may still be open.
    pub fn is_complete(&self) -> bool {
        self.done_at.is_some() || self.has_closing_usage
    }

    /// Marks the reply as failed for what it holds.
    pub fn fail(&mut self, why: &str) {
        self.fail_as(FailureCause::Reply, why);
    }

    /// The first failure stands.
    pub fn fail_as(&mut self, cause: FailureCause, why: &str) {
        self.error.get_or_insert_with(|| Failure { cause, message: why.trim().to_owned() });
    }

    pub fn time_out(&mut self) {
        self.fail_as(FailureCause::Timeout, "the request passed its `timeout`");
    }

    /// Replaces any failure that was found in the body.
    pub fn fail_by_status(&mut self, status: u16) {
        let said = error_text(&self.body);
        let message = format!("HTTP {status}{}{said}", if said.is_empty() { "" } else { ": " });
        self.error = Some(Failure { cause: FailureCause::Status, message });
    }

    /// Judges a body that has come to its proper end.
    pub fn end(&mut self, at: Micros) {
        if self.api == Api::Http {
            return;
        }
        let has_output = if self.form == Form::Whole {
            self.read_whole()
        } else {
            self.feed_lines(b"\n\n", at);
            self.text.extend_from_slice(take(&mut self.generated).finish().as_bytes());
            if self.done_at.is_none() && self.finish_reason.is_none() {
                self.fail("the stream was cut short, with no finish reason or [DONE]");
            }
            self.first_token_at.is_some()
        };
        if !has_output && self.output_tokens.unwrap_or(0) == 0 {
            self.fail("the reply has no output");
        }
    }

    fn read_whole(&mut self) -> bool {
        let body = take(&mut self.body);
        let has_output = match serde_json::from_slice::<Event>(&body) {
            Ok(event) => {
                self.read_facts(&event);
                match event.payload() {
                    Payload::Answer(text) => {
                        self.text = text.as_bytes().into();
                        true
                    }
                    Payload::Generated(text) => {
                        self.text = text.into();
                        !text.is_empty()
                    }
                    Payload::Reasoning(_) | Payload::ToolCall(_) => true,
                    Payload::Blank | Payload::Nothing => event.has_embeddings(),
                }
            }
            Err(_) => {
                self.fail(&format!("the reply is not the expected JSON: {}", error_text(&body)));
                false
            }
        };
        self.body = body;
        has_output
    }

    /// How many chunks held tokens.
    pub fn chunks(&self) -> u64 {
        self.first_token_at.map_or(0, |_| self.gaps.len() as u64 + 1)
    }

    /// The server's count of output tokens, or else one for each chunk.
    pub fn tokens(&self) -> Option<u64> {
        let counted = self.output_tokens.filter(|tokens| *tokens > 0);
        counted.or(self.first_token_at.map(|_| self.chunks()))
    }

    /// Reasoning that the server counted, and of which it sent nothing or only a summary.
    pub fn hidden_tokens(&self) -> u64 {
        let all = self.output_tokens.unwrap_or(0);
        let reasoning = self.reasoning_tokens.unwrap_or(0).min(all);
        let was_sent = if self.reasoning.chunks > 0 {
            reasoning <= self.reasoning.most_tokens() + self.blank_chunks + UNSENT_TOKENS
        } else {
            // A server that does not parse reasoning may send it as a part of the answer.
            let spare_chunks = self.answer.chunks.saturating_sub(all - reasoning);
            spare_chunks > (reasoning / 2).min(UNSENT_TOKENS)
                && all <= self.answer.most_tokens() + UNSENT_TOKENS
        };
        if was_sent { 0 } else { reasoning }
    }

    pub fn streamed_tokens(&self) -> u64 {
        self.tokens().unwrap_or(0).saturating_sub(self.hidden_tokens())
    }

    /// The text that holds the streamed tokens, and when it began.
    fn timed_text(&self) -> (Streamed, Option<Micros>) {
        match self.hidden_tokens() {
            0 => (self.reasoning.followed_by(self.answer), self.first_token_at),
            _ => (self.answer, self.first_answer_at),
        }
    }

    /// Whether the server counted more tokens than its chunks could hold, and did not say where the
    /// rest were.
    pub fn has_untimed_tokens(&self) -> bool {
        let room = self.timed_text().0.most_tokens() + self.blank_chunks + UNSENT_TOKENS;
        self.first_token_at.is_some()
            && self.first_chunk_tokens == 0
            && self.streamed_tokens() > room
    }

    /// The time per token after the first chunk, in microseconds.
    pub fn time_per_token(&self) -> Option<f64> {
        let (text, first_at) = self.timed_text();
        let first_at = first_at.filter(|_| !self.has_untimed_tokens())?;
        // Tokens without a chunk of their own may have been blank ones at the end.
        let last_at = match self.streamed_tokens() > text.chunks {
            true => self.last_token_at.max(self.last_blank_at),
            false => self.last_token_at,
        };
        let later_tokens = self.tokens()?.saturating_sub(self.tokens_by_first_chunk(text));
        let has_span = text.chunks > 1 || last_at > first_at;
        (later_tokens > 0 && has_span).then(|| (last_at - first_at) as f64 / later_tokens as f64)
    }

    /// How many tokens had been generated when the first chunk of the timed text left.
    fn tokens_by_first_chunk(&self, text: Streamed) -> u64 {
        let streamed = self.streamed_tokens();
        let has_large_chunks =
            self.has_tool_call || streamed / 2 >= text.chunks + self.blank_chunks;
        let in_chunk = match self.first_chunk_tokens == 0 && has_large_chunks {
            true => text.in_first_chunk(streamed),
            false => 1,
        };
        self.first_chunk_tokens.max(self.hidden_tokens().saturating_add(in_chunk))
    }

    /// The answer, or for plain HTTP the body.
    pub fn plain_text(&self) -> String {
        if self.api == Api::Http {
            return String::from_utf8_lossy(&self.body).into_owned();
        }
        let spelled = String::from_utf8_lossy(&self.text);
        serde_json::from_str(&format!("\"{spelled}\"")).unwrap_or_else(|_| spelled.into_owned())
    }

    /// The value at a JSON pointer, in the last event that has one.
    pub fn json_at(&self, pointer: &str) -> Option<Value> {
        let events = self.body.rsplit(|byte| self.form == Form::Events && *byte == b'\n');
        let mut parsed = events.filter_map(|event| serde_json::from_slice::<Value>(event).ok());
        parsed.find_map(|mut event| {
            event.pointer_mut(pointer).map(Value::take).filter(|found| !found.is_null())
        })
    }
}

fn error_text(bytes: &[u8]) -> String {
    match serde_json::from_slice(bytes) {
        Ok(error) => describe(&error),
        Err(_) => String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

#[cfg(test)]
mod tests;
