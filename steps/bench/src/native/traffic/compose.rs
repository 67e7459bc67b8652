//! Turns the next turn of a conversation into a request in the workload's protocol.

use super::{
    Conversation, Prompt, Random, Request, Salt, fill, row_field, template::fill_json,
    text::append_words, text_of,
};
use crate::{
    native::job::{LaneJob, Secrets},
    workload::{Api, merge},
};
use benchloom_api::TextOrSecret;
use benchloom_wire::{Micros, Reply};
use indexmap::IndexMap;
use serde_json::{Value, json};

/// What a piece of synthetic text is for, as a part of its key.
const PREFIX: u64 = 1;
const MESSAGE: u64 = 2;
const BLOCK: u64 = 3;
const SALT: u64 = 4;

/// A conversation under way.
pub(crate) struct Session {
    pub(crate) index: u64,
    /// How often the data had been used up before it.
    lap: u64,
    /// Holds the turns that are still to come.
    pub(crate) conversation: Conversation,
    /// How many turns were sent.
    pub(crate) turn: u32,
    pub(super) began: Micros,
    pub(super) random: Random,
    salt: Salt,
    history: Vec<Value>,
    /// What the server has seen of the history.
    seen_tokens: Option<u64>,
    extracted: IndexMap<String, Value>,
}

impl Session {
    pub(super) fn new(index: u64, lap: u64, conversation: Conversation, random: Random) -> Self {
        Self {
            index,
            lap,
            conversation,
            turn: 0,
            began: 0,
            random,
            salt: Salt::None,
            history: Vec::new(),
            seen_tokens: None,
            extracted: IndexMap::new(),
        }
    }

    /// Takes a successful reply, for the turns after it.
    pub(crate) fn hear(&mut self, reply: &Reply, extracted: &IndexMap<String, Value>) {
        if self.conversation.turns.is_empty() {
            return;
        }
        self.seen_tokens = reply.prompt_tokens;
        if self.conversation.keeps_replies {
            self.history.push(json!({ "role": "assistant", "content": reply.plain_text() }));
            self.seen_tokens =
                self.seen_tokens.map(|tokens| tokens.saturating_add(reply.tokens().unwrap_or(0)));
        }
        self.extracted.extend(extracted.clone());
    }

    /// The last message that was sent, for a judge to read.
    pub(crate) fn question(&self) -> Option<String> {
        self.history.last().map(content)
    }
}

/// A request, and what its reply should be like.
pub(crate) struct Composed {
    pub(crate) request: Request,
    pub(crate) output_tokens: Option<u32>,
    pub(crate) cached_tokens: Option<u64>,
    /// What keeps its text out of the cache, if that is a file's.
    pub(crate) salt: Option<Salt>,
}

pub(crate) struct Composer<'a> {
    job: &'a LaneJob,
    /// A secret is never read as a template.
    fixed_headers: IndexMap<String, String>,
    filled_headers: Vec<(String, &'a str)>,
    sends_file_text: bool,
}

impl<'a> Composer<'a> {
    /// The placeholders besides `row.FIELD` and `extracted.NAME`.
    pub(crate) const NAMES: [&'static str; 7] =
        ["index", "session", "turn", "model", "prompt", "output_tokens", "unix_ms"];

    pub(crate) fn new(job: &'a LaneJob, secrets: &Secrets) -> Self {
        let agent = concat!("benchloom/", env!("CARGO_PKG_VERSION"));
        let mut fixed_headers = IndexMap::from([("user-agent".to_owned(), agent.to_owned())]);
        let bearer = job.api_key.as_ref().map(|key| format!("Bearer {}", secrets.value(key)));
        fixed_headers.extend(bearer.map(|bearer| ("authorization".into(), bearer)));
        let mut filled_headers = Vec::new();
        for (name, value) in &job.workload.headers {
            match value {
                TextOrSecret::Text(text) => {
                    filled_headers.push((name.to_lowercase(), text.as_str()))
                }
                TextOrSecret::Secret(secret) => {
                    drop(fixed_headers.insert(name.to_lowercase(), secrets.value(secret)))
                }
            }
        }
        Self { job, fixed_headers, filled_headers, sends_file_text: job.text_source().is_some() }
    }

    /// The session's next request, if it has one.
    pub(crate) fn compose(&self, session: &mut Session) -> Option<Composed> {
        let workload = &self.job.workload;
        let turn = session.conversation.turns.pop_front()?;
        if turn.stands_alone {
            session.history.clear();
            session.seen_tokens = None;
        }
        let raw = self.extend_history(session, turn.prompt);
        session.turn += 1;
        let stated = turn.output_tokens.filter(|_| workload.output_tokens.is_none());
        let output_tokens =
            stated.unwrap_or_else(|| workload.output_length().draw(&mut session.random));
        let value_of = |name: &str| self.placeholder(name, session, output_tokens);

        let is_whole = raw.is_some() || workload.api == Api::Http;
        let (method, path, given) = raw.unwrap_or_default();
        let mut body = match given {
            Value::Null if workload.api == Api::Http => fill_json(&workload.http.body, &value_of),
            Value::Null => self.body(&session.history, output_tokens),
            given => given,
        };
        if body.is_object() {
            if let (true, Some(model), Some(named)) =
                (is_whole, &self.job.model, body.get_mut("model"))
            {
                *named = model.as_str().into();
            }
            merge(&mut body, &Value::Object(turn.fields));
            if workload.extra_body.is_object() {
                let extra = fill_json(&workload.extra_body, &value_of);
                merge(&mut body, &extra);
                remove_nulled(&mut body, &extra);
            }
        }

        let mut salt = session.salt;
        if body.is_object() && self.job.script.is_some() {
            if session.turn == 1 {
                salt = self.job.salt.for_conversation(&mut body);
            }
            let pass = Random::key(&[self.job.text_key, SALT, self.job.pass_key, session.lap]);
            salt.add(&mut body, pass, &self.job.words);
        }

        let mut headers = self.fixed_headers.clone();
        if body.is_object() || body.is_array() {
            headers.entry("content-type".into()).or_insert_with(|| "application/json".into());
        }
        for (name, template) in &self.filled_headers {
            headers.insert(name.clone(), fill(template, |name| text_of(&value_of(name))).into());
        }
        let path = match (path, &workload.http.path) {
            (None, Some(template)) => {
                fill(template, |name| escape(&text_of(&value_of(name)))).into()
            }
            (recorded, _) => self.on_server(recorded.as_deref().unwrap_or(workload.api.path())),
        };
        let usual = if body.is_null() { "GET" } else { "POST" };
        let method =
            method.as_deref().or(workload.http.method.as_deref()).unwrap_or(usual).to_uppercase();
        let generates = !is_whole && workload.api != Api::Embeddings;
        // `extra_body` may have changed the length, or given it another name.
        let limit = ["/max_completion_tokens", "/max_tokens", "/sampling_params/max_new_tokens"];
        let limit = limit.iter().find_map(|at| u32::try_from(body.pointer(at)?.as_u64()?).ok());
        session.salt = salt;
        Some(Composed {
            salt: self.sends_file_text.then_some(salt),
            request: Request { method, path, headers, body: text_of(&body) },
            output_tokens: limit.filter(|_| generates),
            cached_tokens: turn
                .cached_tokens
                .or(session.seen_tokens)
                .or((session.turn == 1 && !is_whole).then_some(0)),
        })
    }

    /// A usual path such as `/v1/completions`, as this lane's server has it.
    fn on_server(&self, path: &str) -> String {
        match path.strip_prefix("/v1/").filter(|_| self.job.workload.api != Api::Http) {
            Some(route) => format!("{}/{route}", self.job.address.version_path),
            None => path.to_owned(),
        }
    }

    /// Adds a prompt to the history, or else gives the method, path and body of a raw one.
    fn extend_history(
        &self,
        session: &mut Session,
        prompt: Prompt,
    ) -> Option<(Option<String>, Option<String>, Value)> {
        let LaneJob { words, text_key, pass_key, .. } = self.job;
        let own_key = [*text_key, MESSAGE, *pass_key, session.index, session.turn.into()];
        let mut text = String::new();
        match prompt {
            Prompt::Raw { method, path, body } => return Some((method, path, body)),
            Prompt::Messages(messages) => {
                session.history.extend(messages);
                return None;
            }
            Prompt::Fresh { tokens, prefix } => {
                if let Some((key, tokens)) = prefix {
                    append_words(&mut text, words, &[*text_key, PREFIX, key], tokens);
                }
                append_words(&mut text, words, &own_key, tokens);
            }
            Prompt::Blocks { scope, ids, block_tokens, mut tokens } => {
                for id in ids {
                    let count = tokens.min(block_tokens);
                    append_words(
                        &mut text,
                        words,
                        &[*text_key, BLOCK, *pass_key, session.lap, scope, id],
                        count,
                    );
                    tokens -= count;
                }
                append_words(&mut text, words, &own_key, tokens);
                session.history.clear();
            }
        }
        let mut message = json!({ "role": "user" });
        message["content"] = text.into();
        session.history.push(message);
        None
    }

    fn body(&self, history: &[Value], output_tokens: u32) -> Value {
        let workload = &self.job.workload;
        let (model, stream) = (&self.job.model, workload.streams());
        let mut body = match workload.api {
            Api::Embeddings => return json!({ "model": model, "input": flattened(history) }),
            Api::Sglang => {
                let sampling = json!({ "max_new_tokens": output_tokens, "ignore_eos": workload.forces_length() });
                return json!({ "text": flattened(history), "sampling_params": sampling, "stream": stream });
            }
            Api::Completions => json!({ "model": model, "prompt": flattened(history) }),
            Api::Chat | Api::Http => json!({ "model": model, "messages": history }),
        };
        body["max_tokens"] = output_tokens.into();
        body["stream"] = stream.into();
        if stream {
            body["stream_options"] = json!({ "include_usage": true });
        }
        if workload.forces_length() {
            body["ignore_eos"] = true.into();
        }
        body
    }

    fn placeholder(&self, name: &str, session: &Session, output_tokens: u32) -> Value {
        match name.split_once('.').unwrap_or((name, "")) {
            ("index", _) => session.index.into(),
            ("session", _) => {
                let key = Random::key(&[self.job.text_key, self.job.pass_key, session.index]);
                format!("{key:016x}").into()
            }
            ("turn", _) => (session.turn - 1).into(),
            ("model", _) => self.job.model.clone().into(),
            ("prompt", _) => flattened(&session.history).into(),
            ("output_tokens", _) => output_tokens.into(),
            ("unix_ms", _) => jiff::Timestamp::now().as_millisecond().into(),
            ("row", field) => {
                row_field(&session.conversation.row, field).cloned().unwrap_or_default()
            }
            (_, name) => session.extracted.get(name).cloned().unwrap_or_default(),
        }
    }
}

fn content(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => text_of(other),
    }
}

/// A conversation as one text, for protocols without messages.
fn flattened(history: &[Value]) -> String {
    history.iter().map(content).collect::<Vec<_>>().join("\n")
}

fn remove_nulled(body: &mut Value, extra: &Value) {
    let (Value::Object(body), Value::Object(extra)) = (body, extra) else { return };
    for (key, value) in extra {
        match body.get_mut(key) {
            Some(_) if value.is_null() => drop(body.shift_remove(key)),
            Some(inner) => remove_nulled(inner, value),
            None => {}
        }
    }
}

/// For a path as well as a query, so a space is `%20`.
fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
