//! Counts a lane's requests as they end, and sees when it has settled or is failing.

use super::lane::{Finished, Ticket};
use crate::{
    measure::{Ending, Observation, Pace, Total, arrived_together},
    native::{
        job::{LaneJob, LaneMeasured},
        stats::{Progress, Settling, Timeline},
    },
    workload::Api,
};
use benchloom_wire::{Exchange, Micros, Reply, micros, millis};
use std::collections::VecDeque;

/// The error rate is that of this many requests. Fewer count as if the rest of `FEWEST` had succeeded.
const RECENT: usize = 100;
const FEWEST: usize = 20;
/// With more failures than this among them, the server has broken down.
const BREAKDOWN_SHARE: f64 = 0.5;
/// A reply whose last token is younger than this is still being generated.
const LIVELY: Micros = 10_000_000;
/// No server generates so many tokens in one step.
const TOKENS_OF_A_HELD_REPLY: u64 = 32;

pub(super) struct Ledger<'a> {
    job: &'a LaneJob,
    pub(super) measured: LaneMeasured,
    settling: Option<Settling>,
    recent_failures: VecDeque<bool>,
    /// Of successful replies, to size those that have not ended.
    pace: Pace,
    tokens_per_chunk: Total,
    tokens_per_reply: Total,
    pub(super) last_ended_at: Micros,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(job: &'a LaneJob) -> Self {
        let workload = &job.workload;
        let end = job.level.duration.map_or(Micros::MAX, micros);
        let timeline = Timeline::new(micros(workload.unmeasured()), end, workload.settle.is_some());
        Self {
            job,
            measured: LaneMeasured::new(timeline),
            settling: workload
                .settle
                .as_ref()
                .map(|settle| Settling::new(settle, workload.streams())),
            recent_failures: VecDeque::new(),
            pace: Pace::default(),
            tokens_per_chunk: Total::default(),
            tokens_per_reply: Total::default(),
            last_ended_at: 0,
        }
    }

    pub(super) fn count(&mut self, finished: &Finished) {
        let Finished { reply, sent_at, ended_at, .. } = finished;
        let request = self.observe(finished);
        self.last_ended_at = self.last_ended_at.max(*ended_at);
        match &request.ending {
            Ending::Ok => {
                self.watch_errors(None);
                self.pace.add(&request);
                self.add_finished(reply, *ended_at);
            }
            Ending::Failed(failure) => self.watch_errors(Some(&failure.message)),
            Ending::CutOff | Ending::Hung => {
                let each = self.unfinished_chunk(reply, finished.facts.output_tokens);
                add_chunks(&mut self.measured.timeline, reply, each);
            }
        }
        if *sent_at >= self.measured.timeline.start {
            self.tally(finished, &request);
        }
    }

    /// Whether a request that is still open has taken far longer than its length explains.
    pub(super) fn has_hung(&self, exchange: &Exchange<Ticket>, now: Micros) -> bool {
        let Exchange { reply, ticket, sent_at, .. } = exchange;
        self.is_overdue(reply, ticket.facts.output_tokens, *sent_at, now)
    }

    fn is_overdue(&self, reply: &Reply, asked: Option<u32>, sent_at: Micros, now: Micros) -> bool {
        let asked = asked.map(u64::from);
        let is_generating = (1..=asked.unwrap_or(u64::MAX)).contains(&reply.chunks())
            && now < reply.last_token_at + LIVELY;
        !is_generating && self.pace.is_overdue(millis(now.saturating_sub(sent_at)), asked)
    }

    fn observe(&self, finished: &Finished) -> Observation {
        let Finished { facts, reply, sent_at, ended_at, cut_off, .. } = finished;
        let workload = &self.job.workload;
        let since_sent = |at: Micros| millis(at - sent_at);
        let ending = match &reply.error {
            Some(failure) if !cut_off => Ending::Failed(failure.clone()),
            None if !cut_off => Ending::Ok,
            _ if self.is_overdue(reply, facts.output_tokens, *sent_at, *ended_at) => Ending::Hung,
            _ => Ending::CutOff,
        };
        let came_whole = reply.chunks() <= 1 && reply.streamed_tokens() >= TOKENS_OF_A_HELD_REPLY;
        Observation {
            ending,
            wait_ms: Some(millis(sent_at.saturating_sub(facts.due_at))),
            queued_ms: millis(facts.queued),
            ttft_ms: reply.first_token_at.map(since_sent),
            first_answer_ms: reply.first_answer_at.map(since_sent),
            tpot_ms: reply.time_per_token().map(|span| span.round() / 1e3),
            e2e_ms: since_sent(*ended_at),
            prompt_tokens: reply.prompt_tokens,
            output_tokens: reply.tokens(),
            cached_tokens: reply.cached_tokens,
            forced_tokens: facts.output_tokens.filter(|_| workload.forces_length()).map(u64::from),
            expected_cached_tokens: facts.cached_tokens,
            is_uncounted: reply.output_tokens.is_none() && reply.chunks() > 0,
            is_untimed: reply.has_untimed_tokens(),
            // The simulator may be set to send its tokens at once.
            is_buffered: workload.streams()
                && !self.measured.simulated
                && (came_whole || arrived_together(gaps_ms(reply))),
        }
    }

    fn add_finished(&mut self, reply: &Reply, ended_at: Micros) {
        let tokens = reply.tokens().unwrap_or(0) as f64;
        let chunks = reply.chunks() as f64;
        let timeline = &mut self.measured.timeline;
        if chunks == 0.0 {
            return timeline.add_progress(ended_at, &[], Progress { tokens, requests: 1.0 });
        }
        self.tokens_per_chunk.merge(Total { sum: tokens, count: chunks });
        self.tokens_per_reply.add(Some(tokens));
        add_chunks(timeline, reply, Progress { tokens: tokens / chunks, requests: 1.0 / chunks });
    }

    /// What each chunk is worth of a reply that the server has not counted yet.
    fn unfinished_chunk(&self, reply: &Reply, asked_tokens: Option<u32>) -> Progress {
        let tokens = self.tokens_per_chunk.mean().unwrap_or(1.0);
        let asked = asked_tokens.map(f64::from);
        let forced = asked.filter(|_| self.job.workload.forces_length());
        let whole = forced.or(self.tokens_per_reply.mean()).or(asked).unwrap_or(f64::INFINITY);
        Progress { tokens, requests: (tokens / whole).min(1.0 / reply.chunks() as f64) }
    }

    fn watch_errors(&mut self, error: Option<&str>) {
        if self.recent_failures.len() == RECENT {
            self.recent_failures.pop_front();
        }
        self.recent_failures.push_back(error.is_some());
        let Some(error) = error else { return };
        let recent = self.recent_failures.len();
        let failed = self.recent_failures.iter().filter(|failed| **failed).count();
        let tolerated = self.job.workload.max_error_rate.unwrap_or(0.0).max(BREAKDOWN_SHARE);
        if failed as f64 > tolerated * recent.max(FEWEST) as f64 {
            self.measured.stopped.get_or_insert_with(|| {
                format!("{failed} of the last {recent} requests failed: {error}")
            });
        }
    }

    fn tally(&mut self, finished: &Finished, request: &Observation) {
        let Finished { facts, reply, sent_at, ended_at, .. } = finished;
        let workload = &self.job.workload;
        let measured = &mut self.measured;
        measured.sent += 1;
        measured.first_sent_at = measured.first_sent_at.min(*sent_at);
        measured.last_sent_at = measured.last_sent_at.max(*sent_at);
        measured.queued += u64::from(facts.queued > 0);
        measured.lag.add(millis(facts.lag));
        // By when it was sent, so that a later start of the window favours no length.
        let tally = measured.timeline.tally_at(*sent_at);
        tally.add(request, gaps_ms(reply), workload.slo.as_ref());
        if request.ending != Ending::Ok {
            return;
        }
        if workload.api == Api::Http {
            tally.add_value("reply_bytes", finished.received_bytes as f64);
        }
        for (name, value) in &finished.values {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            if let Some(number) = number.filter(|number| number.is_finite()) {
                tally.add_value(&format!("reply.{name}"), number);
            }
        }
        measured.hid_reasoning |= reply.chunks() > 0 && reply.hidden_tokens() > 0;
        if *ended_at <= measured.timeline.end {
            let bin = measured.timeline.bin_at(*ended_at);
            bin.ttft.add(request.ttft_ms);
            bin.tpot.add(request.tpot_ms);
            bin.e2e.add(Some(request.e2e_ms));
        }
    }

    pub(super) fn sample(&mut self, name: &str, value: f64, at: Micros) {
        let timeline = &mut self.measured.timeline;
        if (timeline.start..=timeline.end).contains(&at) {
            timeline.tally_at(at).add_value(&format!("sample.{name}"), value);
        }
    }

    /// Whether it is time to see if the lane has settled.
    pub(super) fn is_due_a_look(&mut self, now: Micros) -> bool {
        let length = now.saturating_sub(self.measured.timeline.start);
        self.settling.as_mut().is_some_and(|settling| settling.is_due(length))
    }

    /// Whether the window, if it ended now, would be certain enough.
    pub(super) fn has_settled<'r>(
        &self,
        now: Micros,
        unfinished: impl Iterator<Item = &'r Exchange<Ticket>>,
    ) -> bool {
        let Some(settling) = &self.settling else { return false };
        let mut window = self.measured.timeline.outline();
        window.close(now);
        for Exchange { reply, ticket, .. } in unfinished {
            add_chunks(
                &mut window,
                reply,
                self.unfinished_chunk(reply, ticket.facts.output_tokens),
            );
        }
        window.drop_slices(settling.warm_up_slices(&window));
        settling.is_met(&window)
    }

    pub(super) fn close(mut self, end: Micros) -> LaneMeasured {
        let timeline = &mut self.measured.timeline;
        timeline.close(end);
        if let Some(settling) = &self.settling {
            // Requests that last as long as the window were all sent at its start.
            let slices = settling.warm_up_slices(timeline);
            if timeline.has_success_after(slices) {
                timeline.drop_slices(slices);
            }
            self.measured.settled.get_or_insert(settling.is_met(timeline));
        }
        self.measured
    }
}

fn gaps_ms(reply: &Reply) -> impl Iterator<Item = f64> {
    reply.gaps.iter().map(|gap| millis((*gap).into()))
}

fn add_chunks(timeline: &mut Timeline, reply: &Reply, each: Progress) {
    if let Some(first_at) = reply.first_token_at {
        timeline.add_progress(first_at, &reply.gaps, each);
    }
}
