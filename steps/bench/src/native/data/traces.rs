//! Rows that give lengths in place of text: traces of requests, and Weka's of sessions.

use super::{
    fields::Fields,
    settings::{self, OUTPUT_FIELDS},
    times::{from_seconds, is_bailian},
};
use crate::{
    native::traffic::{Conversation, Prompt, Random, Turn},
    workload::Data,
};
use benchloom_wire::{Micros, micros};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};

pub(super) const INPUT_FIELDS: [&str; 10] = [
    "input_length",
    "context_tokens",
    "request_tokens",
    "num_prefill_tokens",
    "prompt_tokens_count",
    "input_tokens_count",
    "prompt_tokens",
    "input_tokens",
    "prompt_len",
    "input_len",
];
/// What a session's row holds: its requests, and facts that follow from them.
const WEKA_FIELDS: [&str; 8] = [
    "block_size",
    "requests",
    "id",
    "models",
    "hash_id_scope",
    "tool_tokens",
    "system_tokens",
    "totals",
];
const MOONCAKE_BLOCK_TOKENS: u32 = 512;
const BAILIAN_BLOCK_TOKENS: u32 = 16;
const MAX_TOKENS: u32 = 10_000_000;

fn blocks(
    scope: u64,
    ids: Vec<u64>,
    block_tokens: u32,
    tokens: u32,
    output_tokens: Option<u32>,
) -> Result<Turn, String> {
    if !(1..=MAX_TOKENS).contains(&tokens) || output_tokens > Some(MAX_TOKENS) || block_tokens == 0
    {
        return Err(format!("a length is 1 to {MAX_TOKENS} tokens"));
    }
    // A server refuses to generate no token.
    let output_tokens = output_tokens.map(|tokens| tokens.max(1));
    Ok(Turn { output_tokens, ..Prompt::Blocks { scope, ids, block_tokens, tokens }.into() })
}

/// A request of synthetic text. It has no turn if its prompt was empty, as a failed one's may be.
pub(super) fn request(fields: &mut Fields, data: &Data) -> Result<Conversation, String> {
    let tokens =
        fields.take_tokens(&INPUT_FIELDS)?.ok_or_else(|| fields.lacks_any(&INPUT_FIELDS))?;
    let output_tokens = fields.take_tokens(&OUTPUT_FIELDS)?;
    let mut ids = Vec::new();
    if let Some(field) = fields.take(&["hash_ids"]) {
        let listed = field.list().ok_or_else(|| field.is_not("a whole list of ids"))?;
        ids = listed.iter().map(block_id).collect();
    }
    if tokens == 0 {
        return Ok(Conversation::default());
    }
    let usual = if is_bailian(fields) { BAILIAN_BLOCK_TOKENS } else { MOONCAKE_BLOCK_TOKENS };
    let block_tokens = data.block_tokens.unwrap_or(usual);
    let count = ids.len();
    let turn = blocks(0, ids, block_tokens, tokens, output_tokens)?;
    if count > tokens.div_ceil(block_tokens) as usize {
        return Err(format!(
            "{count} blocks of {block_tokens} tokens do not fit {tokens}: set `data.block_tokens`"
        ));
    }
    Ok(Turn { fields: settings::take(fields)?, ..turn }.into())
}

/// Real hashes are negative numbers or text too.
fn block_id(id: &Value) -> u64 {
    id.as_u64().unwrap_or_else(|| Random::key_of_text(&id.to_string()))
}

#[derive(Deserialize)]
struct WekaEntry {
    /// Seconds.
    t: f64,
    #[serde(rename = "in")]
    input: Option<u32>,
    out: Option<u32>,
    #[serde(default)]
    hash_ids: Vec<u64>,
    /// Those of a sub-agent.
    requests: Option<Vec<WekaEntry>>,
}

/// A session, and a conversation of its own for each sub-agent.
pub(super) fn weka(
    fields: &mut Fields,
    number: u64,
    data: &Data,
) -> Result<Vec<Conversation>, String> {
    #[derive(Deserialize)]
    struct Weka {
        block_size: u32,
        requests: Vec<WekaEntry>,
    }
    let Weka { block_size, requests } =
        serde_path_to_error::deserialize(fields.row).map_err(|error| error.to_string())?;
    for name in WEKA_FIELDS {
        fields.mark(name);
    }
    let (mut agents, mut conversations) = (vec![(0.0, requests)], Vec::new());
    while let Some((spawned_s, entries)) = agents.pop() {
        // Block ids mean nothing outside their session, and a sub-agent starts with no cache.
        let scope = number << 32 | conversations.len() as u64;
        let is_relative = entries.iter().any(|entry| entry.t < spawned_s);
        let mut conversation = Conversation::default();
        for WekaEntry { t, input, out, hash_ids, requests } in entries {
            let at_s = if is_relative { spawned_s + t } else { t };
            if let Some(requests) = requests {
                agents.push((at_s, requests));
                continue;
            }
            let (input, out) = input
                .zip(out)
                .ok_or_else(|| format!("the request at {t} s needs `in` and `out`"))?;
            let turn =
                blocks(scope, hash_ids, data.block_tokens.unwrap_or(block_size), input, Some(out))?;
            conversation.turns.push_back(Turn { after_us: from_seconds(at_s)?, ..turn });
        }
        conversations.push(conversation);
    }
    conversations.retain(|conversation| !conversation.turns.is_empty());
    Ok(conversations)
}

/// Puts conversations in the order of their times, from zero and with long gaps shortened, and
/// works out what a cache could reuse.
pub(super) fn arrange(conversations: &mut [Conversation], data: &Data) {
    let mut moved: BTreeMap<Micros, Micros> = BTreeMap::new();
    for conversation in conversations.iter() {
        moved.extend(conversation.turns.iter().map(|turn| (conversation.at_us + turn.after_us, 0)));
    }
    let longest = data.max_gap.map_or(Micros::MAX, |gap| micros(gap.0));
    let mut previous: Option<(Micros, Micros)> = None;
    for (at, to) in &mut moved {
        if let Some((previous_at, previous_to)) = previous {
            *to = previous_to + (at - previous_at).min(longest);
        }
        previous = Some((*at, *to));
    }
    for Conversation { at_us, turns, .. } in conversations.iter_mut() {
        let start = turns.front().map_or(0, |turn| moved[&(*at_us + turn.after_us)]);
        for turn in turns {
            turn.after_us = moved[&(*at_us + turn.after_us)].saturating_sub(start);
        }
        *at_us = start;
    }
    if !data.shuffle {
        conversations.sort_by_key(|conversation| conversation.at_us);
    }
    let mut seen = HashSet::new();
    for turn in conversations.iter_mut().flat_map(|conversation| &mut conversation.turns) {
        if let Prompt::Blocks { scope, ids, block_tokens, tokens } = &turn.prompt {
            let known = ids.iter().take_while(|id| seen.contains(&(*scope, **id))).count() as u64;
            turn.cached_tokens = Some((known * u64::from(*block_tokens)).min((*tokens).into()));
            seen.extend(ids.iter().map(|id| (*scope, *id)));
        }
    }
}
