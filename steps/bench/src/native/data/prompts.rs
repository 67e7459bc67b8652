//! Rows that hold the text of one prompt, and what all rows of text share.

use super::{
    Tokenizer,
    fields::{Field, Fields, same_name},
    media, settings,
};
use crate::{
    native::traffic::{Conversation, Prompt, Turn, fill, row_field, text_of},
    workload::{Api, Data, Workload},
};
use benchloom_wire::Micros;
use serde_json::{Value, json};
use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub(super) const PROMPT_FIELDS: [&str; 12] = [
    "prompt",
    "messages",
    // Beside it, Alpaca's `text` holds the answer too.
    "instruction",
    "text",
    "question",
    "text_input",
    "texts",
    "chat_messages",
    "input",
    "content",
    "article",
    "conversation",
];
pub(super) const MESSAGES_FIELDS: [&str; 2] = ["messages", "chat_messages"];
const SYSTEM_FIELDS: [&str; 3] = ["system", "system_prompt", "prefix"];

pub(super) struct Reader<'a> {
    pub(super) data: &'a Data,
    pub(super) workload: &'a Workload,
    pub(super) tokenizer: Option<&'a Tokenizer>,
    pub(super) project_dir: &'a Path,
    pub(super) media_files: RefCell<BTreeSet<PathBuf>>,
}

impl Reader<'_> {
    /// One request.
    pub(super) fn item(&self, fields: &mut Fields) -> Result<Turn, String> {
        let messages = match (&self.data.prompt, &self.data.field) {
            (Some(template), _) => vec![user(fill_row(template, fields, "")?)],
            (None, Some(name)) => prompt_messages(&fields.named(name)?)?,
            (None, None) => return self.turn(fields),
        };
        Ok(Prompt::Messages(not_blank(messages)?).into())
    }

    /// The prompt under one of its usual names.
    pub(super) fn turn(&self, fields: &mut Fields) -> Result<Turn, String> {
        let messages = match fields.row {
            Value::String(text) => vec![user(text.clone())],
            Value::Object(_) => match fields.take(&PROMPT_FIELDS) {
                Some(field) => match with_material(&field, fields) {
                    Some(text) => vec![user(text)],
                    None => prompt_messages(&field)?,
                },
                None if self.workload.api == Api::Http => Vec::new(),
                None if PROMPT_FIELDS.iter().any(|name| row_field(fields.row, name).is_some()) => {
                    return Err("the prompt is empty".into());
                }
                None => {
                    return Err(format!(
                        "{}; name the prompt's field in `data.field`",
                        fields.lacks("prompt")
                    ));
                }
            },
            other => messages_of(other)
                .ok_or("a prompt is text, or a list of messages with a `role` each")?,
        };
        Ok(Prompt::Messages(not_blank(messages)?).into())
    }

    /// Adds what a row holds beside its text: a system prompt and media for the first turn, and
    /// settings for each turn that has none of its own.
    pub(super) fn complete(&self, fields: &mut Fields, turns: &mut [Turn]) -> Result<(), String> {
        let output_tokens = settings::take_output_tokens(fields)?;
        for turn in turns.iter_mut() {
            turn.output_tokens = turn.output_tokens.or(output_tokens);
        }
        if self.workload.api == Api::Http {
            return Ok(());
        }
        for (name, value) in settings::take(fields)? {
            for turn in turns.iter_mut() {
                turn.fields.entry(&name).or_insert_with(|| value.clone());
            }
        }
        let Some(Turn { prompt: Prompt::Messages(messages), .. }) = turns.first_mut() else {
            return Ok(());
        };
        if !messages.iter().any(|message| message["role"] == "system")
            && let Some(system) = fields.take(&SYSTEM_FIELDS)
        {
            messages.insert(0, json!({ "role": "system", "content": text_of(system.value) }));
        }
        let asking = messages.iter_mut().rfind(|message| message["role"] == "user");
        let Some(asking) = asking.filter(|_| self.workload.api == Api::Chat) else { return Ok(()) };
        let origin = fields.origin;
        let mut folders = Vec::new();
        if !self.data.is_remote() {
            folders.extend(origin.path.parent());
            folders.push(self.project_dir);
        }
        let folders = media::Folders { paths: folders, read: &self.media_files };
        let media = media::take_parts(fields, &folders)?;
        if !media.is_empty() {
            let mut parts = match asking["content"].take() {
                Value::Array(parts) => parts,
                text => vec![json!({ "type": "text", "text": text })],
            };
            parts.extend(media);
            asking["content"] = parts.into();
        }
        Ok(())
    }

    pub(super) fn conversation(
        &self,
        fields: &mut Fields,
        mut turns: Vec<Turn>,
        keeps_replies: bool,
    ) -> Result<Conversation, String> {
        self.complete(fields, &mut turns)?;
        Ok(Conversation { turns: turns.into(), keeps_replies, ..Conversation::default() })
    }

    /// Without a tokenizer, four bytes count as a token.
    pub(super) fn count(&self, text: &str) -> u32 {
        self.tokenizer.map_or(text.len().div_ceil(4), |tokenizer| tokenizer.count(text)) as u32
    }
}

/// AIPerf's `delay`: milliseconds between a reply and this turn.
pub(super) fn take_pause(fields: &mut Fields) -> Result<Option<Micros>, String> {
    let Some(field) = fields.take(&["delay"]) else { return Ok(None) };
    field.real()?.map(|ms| super::times::from_seconds(ms / 1e3)).transpose()
}

/// Alpaca's and Dolly's rows hold a task and what it is about, and SQuAD's a question on a text.
fn with_material(prompt: &Field, fields: &mut Fields) -> Option<String> {
    let asked = prompt.value.as_str()?;
    if same_name(prompt.name, "instruction") {
        let material = fields.take(&["input", "context"])?;
        return Some(format!("{asked}\n\n{}", text_of(material.value)));
    }
    let context = fields.find(&["context"]).filter(|_| same_name(prompt.name, "question"))?;
    let text = context.value.as_str()?;
    fields.mark(context.name);
    Some(format!("{text}\n\n{asked}"))
}

fn prompt_messages(field: &Field) -> Result<Vec<Value>, String> {
    let structure = field.structure();
    if let Some(messages) = structure.as_deref().and_then(messages_of) {
        return Ok(messages);
    }
    // AIPerf's `texts` are the parts of one message.
    if let Some(Value::Array(items)) = structure.as_deref()
        && same_name(field.name, "texts")
    {
        let mut parts = Vec::new();
        for item in items {
            for text in
                item["contents"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice)
            {
                parts.push(json!({ "type": "text", "text": text_of(text) }));
            }
        }
        return Ok(vec![json!({ "role": "user", "content": parts })]);
    }
    let is_for_messages = MESSAGES_FIELDS.iter().any(|name| same_name(name, field.name));
    match field.value {
        // A spreadsheet cuts a long cell short.
        Value::String(text) if is_for_messages && text.starts_with("[{") => {
            Err(field.is_not("a whole list of messages with a `role` each"))
        }
        Value::String(text) => Ok(vec![user(text.clone())]),
        _ => Err(field.is_not("text, or a list of messages with a `role` each")),
    }
}

fn not_blank(messages: Vec<Value>) -> Result<Vec<Value>, String> {
    match &messages[..] {
        [only] if only["content"].as_str().is_some_and(|text| text.trim().is_empty()) => {
            Err("the prompt is empty".into())
        }
        _ => Ok(messages),
    }
}

pub(super) fn messages_of(value: &Value) -> Option<Vec<Value>> {
    let listed = value.as_array().filter(|listed| !listed.is_empty())?;
    if !listed.iter().all(|message| message["role"].is_string()) {
        return None;
    }
    let mut messages = listed.clone();
    // Parquet gives each message every field that any of them has.
    for message in messages.iter_mut().filter_map(Value::as_object_mut) {
        message.retain(|name, value| name == "content" || !value.is_null());
        let parts = message.get_mut("content").and_then(Value::as_array_mut);
        for part in parts.into_iter().flatten().filter_map(Value::as_object_mut) {
            part.retain(|_, value| !value.is_null());
        }
    }
    Some(messages)
}

pub(super) fn user(content: impl Into<Value>) -> Value {
    json!({ "role": "user", "content": content.into() })
}

pub(super) fn fill_row(
    template: &str,
    fields: &mut Fields,
    passages: &str,
) -> Result<String, String> {
    let mut missing = None;
    let filled = fill(template, |name| {
        let Some(name) = name.strip_prefix("row.") else { return passages.to_owned() };
        fields.mark(name);
        row_field(fields.row, name).map(text_of).unwrap_or_else(|| {
            missing = Some(fields.lacks(name));
            String::new()
        })
    });
    missing.map_or(Ok(filled.into()), Err)
}
