//! What the step asks of a generator process, and what comes back. Both travel as files.

use super::{stats::Timeline, traffic::Salt};
use crate::{
    measure::Samples,
    workload::{Api, Format, Level, Shape, Workload},
};
use benchloom_api::{Redactor, Secret, TextOrSecret};
use benchloom_net::Trust;
use benchloom_wire::{Micros, ReadStats};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Holds the job and all that it reads, in the generator's working directory.
pub(crate) const INPUTS: &str = "inputs";
pub(crate) const JOB_FILE: &str = "inputs/job.json";
pub(crate) const REPORT_FILE: &str = "report.json";
pub(crate) const REQUESTS_FILE: &str = "requests.jsonl";
pub(crate) const RECORDING_FILE: &str = "recording.jsonl";
pub(crate) const SAMPLES_FILE: &str = "samples.jsonl";

/// One shard of one point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    /// Of the program that wrote it. A pod's image may hold another.
    pub(crate) version: String,
    pub(crate) lanes: Vec<LaneJob>,
    pub(crate) shard: Shard,
    /// The start that all shards share.
    pub(crate) start_at: Option<Timestamp>,
    pub(crate) hook_dir: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LaneJob {
    pub(crate) name: Option<String>,
    pub(crate) address: Address,
    pub(crate) model: Option<String>,
    pub(crate) api_key: Option<Secret>,
    pub(crate) workload: Workload,
    pub(crate) level: Level,
    /// For times and lengths.
    pub(crate) seed: u64,
    /// For synthetic text, which is made of `words`.
    pub(crate) text_key: u64,
    pub(crate) words: Vec<String>,
    /// Tells a warm-up, and a second try, from the point. They share only its prefixes.
    pub(crate) pass_key: u64,
    /// The load that sizes the pools of prefixes. A warm-up has that of its point.
    pub(crate) prefix_load: f64,
    pub(crate) script: Option<Script>,
    /// For the text of the script.
    pub(crate) salt: Salt,
    /// How many rows the earlier points used.
    pub(crate) first_row: u64,
}

/// A server's address, and the certificates for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Address {
    /// Requests' paths lie below it.
    pub(crate) url: String,
    /// Leads from there to the routes of OpenAI's API.
    pub(crate) version_path: String,
    pub(crate) trust: Trust,
    /// The client's certificate and key.
    pub(crate) identity: Vec<Secret>,
}

/// A file with one conversation per line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Script {
    pub(crate) path: PathBuf,
    pub(crate) rows: u64,
}

impl LaneJob {
    /// The server and the file, if the prompts' text is a file's and so could be cached by another lane.
    pub(crate) fn text_source(&self) -> Option<(String, String)> {
        let data = self.workload.data.as_ref().filter(|_| self.workload.api != Api::Http)?;
        let is_synthetic = data.format.is_some_and(Format::is_synthetic);
        (!is_synthetic).then(|| (self.address.url.clone(), data.path.clone()))
    }

    /// Whether a header, named in lower case, is for this lane's server alone.
    pub(crate) fn is_credential(&self, header: &str) -> bool {
        let is_secret = |(name, value): (&String, &TextOrSecret)| {
            name.eq_ignore_ascii_case(header) && matches!(value, TextOrSecret::Secret(_))
        };
        ["authorization", "cookie", "host"].contains(&header)
            || self.workload.headers.iter().any(is_secret)
    }

    /// How many there are, in a closed loop.
    pub(crate) fn streams(&self) -> Option<u64> {
        match self.level.shape {
            Shape::Concurrency(streams) => Some(streams.into()),
            _ => None,
        }
    }

    #[cfg(test)]
    pub(crate) fn example(workload: serde_json::Value) -> Self {
        let workload: Workload = serde_json::from_value(workload).unwrap();
        Self {
            name: None,
            address: Address::default(),
            model: Some("m".into()),
            api_key: None,
            level: workload.levels()[0],
            workload,
            seed: 0,
            text_key: 0,
            words: super::traffic::plain_words(),
            pass_key: 0,
            prefix_load: 1.0,
            script: None,
            salt: Salt::None,
            first_row: 0,
        }
    }
}

/// One of several generators, which takes every `count`th stream and conversation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Shard {
    /// Its part of work that is dealt to so many streams in turn. Streams are dealt to the shards, so a
    /// shard with more of them gets more of the work.
    pub(crate) fn among(self, streams: u64) -> Portion {
        Portion { shard: self, streams: streams.max(1) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Portion {
    shard: Shard,
    streams: u64,
}

impl Portion {
    pub(crate) fn owns(self, number: u64) -> bool {
        number % self.streams % self.shard.count == self.shard.index
    }

    /// How many of the numbers below `total` it owns.
    pub(crate) fn share(self, total: u64) -> u64 {
        let below = |end: u64| end.saturating_sub(self.shard.index).div_ceil(self.shard.count);
        total / self.streams * below(self.streams) + below(total % self.streams)
    }
}

/// The values of a job's secrets. They reach the generator in its environment, never in a file.
#[derive(Default)]
pub(crate) struct Secrets {
    values: Vec<(Secret, String)>,
    pub(crate) redactor: Redactor,
}

impl Secrets {
    /// Each secret of the lanes, with the variable that carries it.
    pub(crate) fn variables(lanes: &[LaneJob]) -> Vec<(String, Secret)> {
        let mut secrets = Vec::new();
        for LaneJob { workload, api_key, address, .. } in lanes {
            let values = workload
                .headers
                .values()
                .chain(workload.hooks.iter().flat_map(|hook| hook.env.values()));
            secrets.extend(api_key.iter().chain(&address.identity).cloned());
            secrets.extend(values.filter_map(|value| match value {
                TextOrSecret::Secret(secret) => Some(secret.clone()),
                TextOrSecret::Text(_) => None,
            }));
        }
        (0..)
            .zip(secrets)
            .map(|(number, secret)| (format!("BENCHLOOM_SECRET_{number}"), secret))
            .collect()
    }

    pub(crate) fn from_env(lanes: &[LaneJob]) -> Self {
        let mut secrets = Self::default();
        for (variable, secret) in Self::variables(lanes) {
            let value = std::env::var(variable).unwrap_or_default();
            secrets.redactor.add(&value);
            // A server may quote a credential without its scheme.
            secrets.redactor.add(value.rsplit(' ').next().unwrap_or_default());
            secrets.values.push((secret, value));
        }
        secrets
    }

    pub(crate) fn value(&self, secret: &Secret) -> String {
        let known = self.values.iter().find(|(known, _)| known == secret);
        known.map(|(_, value)| value.clone()).unwrap_or_default()
    }
}

/// How a generator's job went.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    Measured(Measured),
    /// It was not ready by the common start, and sent nothing.
    Late {
        ready_at: Timestamp,
    },
    Failed {
        message: String,
        hint: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// The zero of its clock.
    pub(crate) started_at: Timestamp,
    pub(crate) lanes: Vec<LaneMeasured>,
    pub(crate) reads: ReadStats,
    /// For how long a generator stood still.
    pub(crate) paused: Micros,
    /// The share of one core that the busiest shard used.
    pub(crate) cpu_share: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LaneMeasured {
    pub(crate) timeline: Timeline,
    /// Whether it settled, if it was asked to.
    pub(crate) settled: Option<bool>,
    /// The requests of the window, and when the first and last of them were sent.
    pub(crate) sent: u64,
    pub(crate) first_sent_at: Micros,
    pub(crate) last_sent_at: Micros,
    /// The part of each wait that was the generator's own.
    pub(crate) lag: Samples,
    /// Had to wait for room.
    pub(crate) queued: u64,
    /// Fell due, and never found room.
    pub(crate) held_back: u64,
    /// Were planned, but an earlier turn or the whole point failed.
    pub(crate) abandoned: u64,
    pub(crate) conversations: u64,
    pub(crate) data_ran_out: bool,
    /// Why too many errors stopped it.
    pub(crate) stopped: Option<String>,
    pub(crate) simulated: bool,
    /// Some of a file's prompts went out with nothing to keep the cache from knowing them.
    pub(crate) sent_unsalted: bool,
    pub(crate) sent_salt_words: bool,
    pub(crate) hid_reasoning: bool,
    pub(crate) notes: Vec<String>,
}

impl LaneMeasured {
    pub(crate) fn new(timeline: Timeline) -> Self {
        Self {
            timeline,
            settled: None,
            sent: 0,
            first_sent_at: Micros::MAX,
            last_sent_at: 0,
            lag: Samples::default(),
            queued: 0,
            held_back: 0,
            abandoned: 0,
            conversations: 0,
            data_ran_out: false,
            stopped: None,
            simulated: false,
            sent_unsalted: false,
            sent_salt_words: false,
            hid_reasoning: false,
            notes: Vec::new(),
        }
    }
}

impl Measured {
    /// Adds another shard's samples.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.reads.merge(&other.reads);
        self.paused = self.paused.max(other.paused);
        self.cpu_share = self.cpu_share.max(other.cpu_share);
        for (mine, theirs) in self.lanes.iter_mut().zip(other.lanes) {
            mine.timeline.merge(theirs.timeline);
            mine.sent += theirs.sent;
            mine.first_sent_at = mine.first_sent_at.min(theirs.first_sent_at);
            mine.last_sent_at = mine.last_sent_at.max(theirs.last_sent_at);
            mine.lag.merge(&theirs.lag);
            mine.queued += theirs.queued;
            mine.held_back += theirs.held_back;
            mine.abandoned += theirs.abandoned;
            mine.conversations = mine.conversations.max(theirs.conversations);
            mine.data_ran_out |= theirs.data_ran_out;
            mine.stopped = mine.stopped.take().or(theirs.stopped);
            mine.simulated |= theirs.simulated;
            mine.sent_unsalted |= theirs.sent_unsalted;
            mine.sent_salt_words |= theirs.sent_salt_words;
            mine.hid_reasoning |= theirs.hid_reasoning;
            mine.notes.extend(theirs.notes);
        }
        self
    }
}
