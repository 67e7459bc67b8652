//! What only this generator knows of a point: its window, its certainty and how the generator fared.

use super::{
    job::{LaneJob, LaneMeasured, Measured},
    stats::Looks,
    traffic::Salt,
};
use crate::{
    measure::{self, FEWEST_SAMPLES, SLO_MET, Tally, Window},
    workload::{Settle, Shape},
};
use benchloom_api::StepError;
use benchloom_results::{Flag, Point};
use benchloom_wire::{Micros, micros, seconds};
use jiff::SignedDuration;

/// A generator that is this late at the 90th percentile, this busy, has blurred this share of its
/// chunks' times or stood still for this share of the point, may have been the limit.
const SATURATED_LAG_MS: f64 = 20.0;
const SATURATED_CPU_SHARE: f64 = 0.9;
const SATURATED_BLUR_SHARE: f64 = 0.05;
const SATURATED_PAUSE_SHARE: f64 = 0.01;
/// A longer pause is an accident, such as Ctrl-Z or a frozen machine, and not a busy host.
const ACCIDENTAL_PAUSE: Micros = 3_000_000;
const CAPPED_SHARE: f64 = 0.1;
const HIDDEN_REASONING: &str = "the server did not stream its reasoning, or only a summary: `first_answer_ms` \
                                includes the time of it, throughput its tokens, and TPOT neither";
const SALT_WORDS: &str = "three random words went before the file's prompts, so that the server's cache \
                          could not know them; `workload.same_text: true` sends them as they are";
const NO_SALT: &str = "this server takes no cache salt and the file's prompts must stay as they are, so \
                       its cache may know them from an earlier run; `repeated_prompts` is flagged only \
                       if it reports such hits";

/// One lane of one point.
pub(super) struct Reading<'a> {
    job: &'a LaneJob,
    lane: &'a LaneMeasured,
    whole: &'a Measured,
    tally: Tally,
}

impl<'a> Reading<'a> {
    pub(super) fn new(job: &'a LaneJob, lane: &'a LaneMeasured, whole: &'a Measured) -> Self {
        let mut tally = lane.timeline.tally();
        tally.never_sent = lane.held_back + lane.abandoned;
        Self { job, lane, whole, tally }
    }

    pub(super) fn point(&self) -> Point {
        let LaneJob { name, level, workload, .. } = self.job;
        let mut point = self.tally.point(level.shape.load(), &self.window(), workload.slo.as_ref());
        point.lane.clone_from(name);
        // A server that broke down did not carry the load, however well it began.
        if self.lane.stopped.is_some() && workload.slo.is_some() {
            point.metrics.insert(SLO_MET.into(), Some(0.0));
        }
        if self.lane.settled == Some(true) {
            point.flags.retain(|flag| *flag != Flag::TooFewSamples);
        }
        self.add_estimates(&mut point);
        self.add_metrics(&mut point);
        self.add_flags(&mut point);
        point
    }

    fn window(&self) -> Window {
        let timeline = &self.lane.timeline;
        let at =
            |time: Micros| self.whole.started_at + SignedDuration::from_micros(time.cast_signed());
        let progress = timeline.progress();
        let ended_on_time = self.job.level.duration.is_some_and(|it| timeline.end >= micros(it));
        Window {
            started_at: at(timeline.start),
            ended_at: at(timeline.end),
            requests: progress.requests,
            tokens: progress.tokens,
            starts_empty: timeline.start == 0 && ended_on_time,
            has_new_prompts: self.job.text_source().is_none(),
            sent_prompt_tokens: self.job.workload.sent_prompt_tokens(),
        }
    }

    fn add_estimates(&self, point: &mut Point) {
        let is_steady = !matches!(self.job.level.shape, Shape::Ramp { .. } | Shape::Trace(_));
        let looks = match self.lane.settled {
            _ if !is_steady => return,
            Some(_) => Looks::Many,
            None if self.tally.ok >= FEWEST_SAMPLES => Looks::One,
            None => return,
        };
        for (_, metric) in Settle::METRICS {
            let estimate = self.lane.timeline.estimate(&metric, looks, metric.of(point));
            point.estimates.extend(estimate.map(|estimate| (metric.to_string(), estimate)));
        }
    }

    fn add_metrics(&self, point: &mut Point) {
        let lane = self.lane;
        let reads = &self.whole.reads;
        let sending = lane.last_sent_at.saturating_sub(lane.first_sent_at);
        let read_lag = reads.read_lag.distribution().filter(|_| reads.unstamped_reads == 0);
        for (name, value) in [
            ("sent_per_s", (sending > 0).then(|| (lane.sent - 1) as f64 / seconds(sending))),
            ("requests_resent", (reads.resent > 0).then_some(reads.resent as f64)),
            ("client_send_lag_p99_ms", lane.lag.distribution().map(|lag| lag.p99)),
            ("client_read_lag_p99_ms", read_lag.map(|lag| lag.p99)),
            ("client_paused_s", (self.whole.paused > 0).then(|| seconds(self.whole.paused))),
            ("client_cpu_share", Some(self.whole.cpu_share)),
        ] {
            if value.is_some() {
                point.metrics.insert(name.into(), value);
            }
        }
    }

    fn add_flags(&self, point: &mut Point) {
        let lane = self.lane;
        let reads = &self.whole.reads;
        let has_cap = self.job.workload.max_in_flight.is_some();
        let was_capped = exceeds(lane.queued + lane.held_back, CAPPED_SHARE, lane.sent);
        // Among a few requests, one late send is no pattern.
        let lag = lane.lag.distribution().filter(|_| lane.sent >= FEWEST_SAMPLES);
        let was_the_limit = lag.is_some_and(|lag| lag.p90 > SATURATED_LAG_MS)
            || (self.whole.cpu_share > SATURATED_CPU_SHARE && lane.timeline.seconds() > 1.0)
            || exceeds(reads.blurred_chunks, SATURATED_BLUR_SHARE, reads.chunks)
            || self.was_paused()
            || (was_capped && !has_cap);
        let rows = self.job.script.as_ref().map_or(u64::MAX, |script| script.rows);
        let has_repeated = self.job.first_row + lane.conversations > rows;
        let was_known = self.job.salt == Salt::Impossible && self.tally.has_unplanned_hits(None);
        let is_unfilled = self.job.streams().is_some_and(|streams| lane.conversations < streams);
        for (flag, applies) in [
            (Flag::ClientSaturated, was_the_limit),
            (Flag::StreamsUnfilled, is_unfilled),
            (Flag::RepeatedPrompts, (lane.sent_unsalted && has_repeated) || was_known),
            (Flag::RateCapped, was_capped && has_cap),
            (Flag::DataRanOut, lane.data_ran_out),
            (Flag::NotSettled, lane.settled == Some(false)),
            (Flag::StoppedEarly, self.was_stopped()),
        ] {
            if applies {
                point.flag(flag);
            }
        }
    }

    fn was_paused(&self) -> bool {
        exceeds(self.whole.paused, SATURATED_PAUSE_SHARE, self.lane.timeline.end)
    }

    /// Whether the generator stood still for so long that the point is worth measuring again.
    pub(super) fn was_interrupted(&self) -> bool {
        self.was_paused() && self.whole.paused >= ACCIDENTAL_PAUSE
    }

    fn was_stopped(&self) -> bool {
        self.whole.lanes.iter().any(|lane| lane.stopped.is_some())
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let hidden = self.lane.hid_reasoning.then(|| HIDDEN_REASONING.to_owned());
        let salted = self.lane.sent_salt_words.then(|| SALT_WORDS.to_owned());
        let unsalted = (self.job.salt == Salt::Impossible).then(|| NO_SALT.to_owned());
        self.lane.notes.iter().cloned().chain(hidden).chain(salted).chain(unsalted)
    }

    /// Whether the point may stand.
    pub(super) fn verdict(&self, point: &Point) -> Result<(), StepError> {
        let workload = &self.job.workload;
        // A `grace` says that requests may be cut off.
        let hung = if workload.grace.is_some() { 0 } else { self.tally.hung };
        let verdict = measure::verdict(point, hung, "requests", workload.max_error_rate);
        match &self.lane.stopped {
            Some(why) => Err(StepError {
                hint: verdict.err().and_then(|error| error.hint),
                ..StepError::new(format!("stopped at {}, since {why}", point.name()))
            }),
            // The lane that stopped them all says why.
            None if self.was_stopped() => Ok(()),
            None => verdict,
        }
    }
}

fn exceeds(part: u64, share: f64, whole: u64) -> bool {
    part as f64 > share * whole as f64
}
