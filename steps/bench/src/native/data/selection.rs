//! Which rows a benchmark can use, so that no more of a large file is kept than those.

use super::files::{Files, Row, Rows};
use crate::{
    native::traffic::{Conversation, Prompt, Random},
    workload::{Level, ResolvedLane, Shape, Workload},
};
use benchloom_api::StepError;
use benchloom_wire::{Micros, micros};
use indexmap::IndexMap;
use rand::seq::SliceRandom;
use std::collections::HashMap;

/// Each shard looks one conversation ahead, and there are at most this many.
const LOOK_AHEAD: usize = 256;

/// The most that a benchmark can send of its data. The default is all of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    conversations: Option<u64>,
    /// How far into a trace it plays.
    span_us: Option<Micros>,
}

impl Demand {
    /// Over all lanes, since one goes on in a file where another stopped.
    pub(crate) fn of(lanes: &[ResolvedLane]) -> Self {
        let mut demand = Self { conversations: Some(0), span_us: Some(0) };
        for workload in lanes.iter().map(|lane| &lane.workload).filter(|it| it.data.is_some()) {
            let points = workload.search.map_or(1, |search| search.max_points.into());
            for level in workload.levels() {
                let more = most_sent(workload, level).map(|most| most.saturating_mul(points));
                demand.conversations =
                    demand.conversations.zip(more).map(|(sum, more)| sum.saturating_add(more));
                demand.span_us =
                    demand.span_us.zip(span(workload, level)).map(|(most, span)| most.max(span));
            }
        }
        demand
    }

    pub(crate) fn first(conversations: u64) -> Self {
        Self { conversations: Some(conversations), span_us: None }
    }

    pub(super) fn conversations(self) -> usize {
        self.conversations.map_or(usize::MAX, |count| count as usize)
    }
}

/// Twice what is due, which leaves room for chance and for a point that is measured again.
fn most_sent(workload: &Workload, level: Level) -> Option<u64> {
    let due = match (level.requests, level.shape, level.duration) {
        (Some(requests), ..) => requests,
        (_, Shape::Constant(rate) | Shape::Poisson(rate), Some(duration)) => {
            ((rate * duration.as_secs_f64()) as u64).saturating_add(20)
        }
        _ => return None,
    };
    let warmup = workload.warmup_requests.map_or(0, |count| count.at(level.shape.value()));
    let shards = workload.shards.map_or(1, u64::from);
    Some(due.saturating_add(warmup).saturating_add(shards).saturating_mul(2))
}

fn span(workload: &Workload, level: Level) -> Option<Micros> {
    let Shape::Trace(speed) = level.shape else { return None };
    let keeps_gaps = workload.data.as_ref().is_some_and(|data| data.max_gap.is_none());
    level
        .duration
        .filter(|_| keeps_gaps)
        .map(|duration| (micros(duration) as f64 * speed) as Micros)
}

/// The first `limit` rows in a seeded order. They are fetched in batches that double, each in one
/// pass over the files, so that a reader who stops early has held few.
pub(super) fn shuffled(
    files: Files,
    seed: u64,
    limit: usize,
    first_batch: usize,
) -> Result<Rows, StepError> {
    let mut count = 0_u32;
    for row in files.rows() {
        row?;
        count = count
            .checked_add(1)
            .ok_or_else(|| StepError::new("there are too many rows to shuffle"))?;
    }
    let mut order: Vec<u32> = (0..count).collect();
    order.shuffle(&mut Random::new(&[seed]));
    order.truncate(limit);
    let mut done = 0_usize;
    let batches = std::iter::from_fn(move || {
        let end = done.saturating_add(done.max(first_batch)).min(order.len());
        let batch = &order[done..end];
        done = end;
        (!batch.is_empty()).then(|| pick(&files, batch))
    });
    Ok(Box::new(batches.flat_map(|batch| match batch {
        Ok(rows) => rows.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    })))
}

/// The rows with these numbers, in this order.
fn pick(files: &Files, numbers: &[u32]) -> Result<Vec<Row>, StepError> {
    let places: HashMap<u32, usize> = numbers.iter().copied().zip(0..).collect();
    let mut picked = Vec::new();
    for (number, row) in (0..).zip(files.rows()) {
        let row = row?;
        if let Some(place) = places.get(&number) {
            picked.push((*place, row));
        }
        if picked.len() == numbers.len() {
            break;
        }
    }
    picked.sort_by_key(|(place, _)| *place);
    Ok(picked.into_iter().map(|(_, row)| row).collect())
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Session(String),
    Alone(u64),
}

/// Conversations that cannot be passed on yet, since a later row may come earlier in time or go on
/// with a session. Those that the benchmark will not reach are let go on the way.
pub(super) struct Held {
    conversations: IndexMap<Key, Conversation>,
    demand: Demand,
    added: u64,
    prune_at: usize,
    pub(super) has_pruned: bool,
}

impl Held {
    pub(super) fn new(demand: Demand) -> Self {
        Self { conversations: IndexMap::new(), demand, added: 0, prune_at: 16, has_pruned: false }
    }

    /// Begins a conversation. From now on, the session's rows go on with this one.
    pub(super) fn add(&mut self, session: Option<String>, conversation: Conversation) {
        self.added += 1;
        let alone = Key::Alone(self.added);
        match session {
            Some(session) => {
                if let Some(earlier) =
                    self.conversations.insert(Key::Session(session), conversation)
                {
                    self.conversations.insert(alone, earlier);
                }
            }
            None => {
                self.conversations.insert(alone, conversation);
            }
        }
        if self.conversations.len() >= self.prune_at {
            self.prune();
            self.prune_at = (2 * self.conversations.len()).max(16);
        }
    }

    pub(super) fn has(&self, session: &str) -> bool {
        self.conversations.contains_key(&Key::Session(session.to_owned()))
    }

    /// Adds a row's turns to its session.
    pub(super) fn go_on(&mut self, session: String, more: Conversation, max_turns: usize) {
        let Some(conversation) = self.conversations.get_mut(&Key::Session(session)) else { return };
        conversation.keeps_replies = true;
        conversation.reference = more.reference;
        for mut turn in more.turns {
            // A later row gives the length of its new message, as AIPerf reads it.
            if let Prompt::Blocks { tokens, .. } = turn.prompt {
                turn.prompt = Prompt::Fresh { tokens, prefix: None };
            }
            turn.after_us = conversation.turns.back().map_or(0, |last| last.after_us);
            conversation.turns.push_back(turn);
        }
        conversation.turns.truncate(max_turns);
    }

    fn prune(&mut self) {
        if self.demand.conversations.is_none() && self.demand.span_us.is_none() {
            return;
        }
        self.conversations.sort_by_key(|_, conversation| start(conversation));
        let mut kept = self.demand.conversations();
        if let (Some(span_us), Some((_, first))) = (self.demand.span_us, self.conversations.first())
        {
            let end = start(first).saturating_add(span_us);
            kept =
                kept.min(self.conversations.partition_point(|_, it| start(it) <= end) + LOOK_AHEAD);
        }
        self.has_pruned |= self.conversations.len() > kept;
        self.conversations.truncate(kept);
    }

    pub(super) fn into_conversations(mut self) -> Vec<Conversation> {
        self.prune();
        self.conversations.into_values().collect()
    }
}

fn start(conversation: &Conversation) -> Micros {
    conversation.at_us + conversation.turns.front().map_or(0, |turn| turn.after_us)
}
