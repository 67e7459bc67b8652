//! The counts and latencies of a set of requests, in memory that does not grow with their number.

use crate::workload::Slo;
use benchloom_results::{FailureCause, RequestFailure};
use benchloom_wire::{Failure, Samples};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// Further kinds of failure are counted together.
const MAX_FAILURE_KINDS: usize = 16;
const MAX_VALUE_NAMES: usize = 1000;
/// No model decodes this fast, so chunks with such a gap were sent together.
const SIMULTANEOUS_MS: f64 = 0.2;
/// Speculative decoding sends a few tokens together, and a proxy's buffer many more.
const BUFFERED_SHARE: f64 = 0.85;
/// Speculation begins after the first token. A buffer holds that one back too, however small it is.
const BUFFERED_SHARE_FROM_THE_START: f64 = 0.4;
const FEWEST_GAPS: u32 = 7;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Ending {
    #[default]
    Ok,
    Failed(Failure),
    /// It was still on its way when the load ended.
    CutOff,
    /// It was cut off after far longer than its length explains.
    Hung,
}

/// One request, by the definitions of a point.
#[derive(Clone, Debug, Default)]
pub(crate) struct Observation {
    pub(crate) ending: Ending,
    /// From when it was due until it was sent, and the part of that in which it waited for room.
    pub(crate) wait_ms: Option<f64>,
    pub(crate) queued_ms: f64,
    pub(crate) ttft_ms: Option<f64>,
    pub(crate) first_answer_ms: Option<f64>,
    pub(crate) tpot_ms: Option<f64>,
    /// Until it ended, in whichever way.
    pub(crate) e2e_ms: f64,
    pub(crate) prompt_tokens: Option<u64>,
    pub(crate) output_tokens: Option<u64>,
    pub(crate) cached_tokens: Option<u64>,
    /// The fewest tokens that the server was told to generate.
    pub(crate) forced_tokens: Option<u64>,
    /// What a cache without bounds would hold of its prompt, where that is known.
    pub(crate) expected_cached_tokens: Option<u64>,
    /// The server gave no count, so its chunks stand for its tokens.
    pub(crate) is_uncounted: bool,
    /// The server counted tokens that never showed.
    pub(crate) is_untimed: bool,
    pub(crate) is_buffered: bool,
}

impl Observation {
    /// Waiting for room counts, or a cap would make any rate look good. A reply that showed no first
    /// token had it at its end.
    fn starts_in_time(&self, slo: &Slo) -> bool {
        let ttft_ms = self.queued_ms + self.ttft_ms.unwrap_or(self.e2e_ms);
        slo.ttft_ms.is_none_or(|limit| ttft_ms <= limit)
    }

    /// A reply that was cut off meets the objectives if it still could, and one token is never too slow.
    pub(crate) fn meets(&self, slo: &Slo) -> bool {
        let tpot_ms = match self.ending {
            Ending::Ok => self.tpot_ms.unwrap_or(0.0),
            Ending::CutOff => 0.0,
            Ending::Failed(_) | Ending::Hung => return false,
        };
        self.starts_in_time(slo)
            && slo.tpot_ms.is_none_or(|limit| tpot_ms <= limit)
            && slo.e2e_ms.is_none_or(|limit| self.queued_ms + self.e2e_ms <= limit)
    }
}

/// Whether a reply with these gaps between its chunks was held back, and delivered in lumps.
pub(crate) fn arrived_together(gaps_ms: impl IntoIterator<Item = f64>) -> bool {
    let mut all = 0;
    let mut simultaneous = 0;
    let mut share = BUFFERED_SHARE;
    for gap_ms in gaps_ms {
        let is_simultaneous = gap_ms < SIMULTANEOUS_MS;
        if all == 0 && is_simultaneous {
            share = BUFFERED_SHARE_FROM_THE_START;
        }
        all += 1;
        simultaneous += u32::from(is_simultaneous);
    }
    all >= FEWEST_GAPS && f64::from(simultaneous) > share * f64::from(all)
}

/// A sum, and how many values went into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Total {
    pub(crate) sum: f64,
    pub(crate) count: f64,
}

impl Total {
    /// Counts a value, if there is one.
    pub(crate) fn add(&mut self, value: Option<f64>) {
        if let Some(sum) = value {
            self.merge(Self { sum, count: 1.0 });
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
    }

    pub(crate) fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

/// Latencies and tokens are those of successful requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) ok: u64,
    pub(crate) failed: u64,
    /// Those that hung included.
    pub(crate) cut_off: u64,
    pub(crate) hung: u64,
    pub(crate) never_sent: u64,
    /// Met every objective.
    good: u64,
    /// The output tokens of those.
    #[serde(default)]
    pub(super) good_output_tokens: u64,
    /// Were cut off after they had already missed an objective.
    cut_off_late: u64,
    /// Were cut off after a first token that came in time.
    cut_off_timely: u64,
    /// Succeeded after a first token that came in time.
    ok_timely: u64,
    /// Had fewer tokens than were forced.
    pub(super) short: u64,
    pub(super) uncounted: u64,
    pub(super) untimed: u64,
    pub(super) buffered: u64,
    pub(super) ttft: Samples,
    pub(super) first_answer: Samples,
    pub(super) tpot: Samples,
    pub(super) itl: Samples,
    pub(super) e2e: Samples,
    pub(super) wait: Samples,
    pub(super) cut_off_age: Samples,
    pub(super) prompt_tokens: Total,
    pub(super) output_tokens: Total,
    pub(super) cached_tokens: Total,
    pub(super) expected_cached_tokens: Total,
    /// Further numbers, whose means become metrics.
    pub(super) values: IndexMap<String, Total>,
    pub(super) failures: Vec<RequestFailure>,
}

impl Tally {
    pub(crate) fn add(
        &mut self,
        request: &Observation,
        gaps_ms: impl IntoIterator<Item = f64>,
        slo: Option<&Slo>,
    ) {
        let is_good = slo.is_none_or(|slo| request.meets(slo));
        match &request.ending {
            Ending::Ok => {
                self.ok += 1;
                self.good += u64::from(is_good);
                self.good_output_tokens +=
                    request.output_tokens.filter(|_| is_good).map_or(0, u64::from);
                self.ok_timely += u64::from(slo.is_none_or(|slo| request.starts_in_time(slo)));
                self.add_figures(request);
                for gap_ms in gaps_ms {
                    self.itl.add(gap_ms);
                }
            }
            Ending::Failed(Failure { cause, message }) => {
                self.failed += 1;
                self.count_failures(*cause, message, 1);
            }
            Ending::CutOff | Ending::Hung => {
                self.cut_off += 1;
                self.hung += u64::from(request.ending == Ending::Hung);
                self.cut_off_late += u64::from(!is_good);
                self.cut_off_timely += u64::from(is_good && request.ttft_ms.is_some());
                self.cut_off_age.add(request.e2e_ms);
            }
        }
    }

    fn add_figures(&mut self, request: &Observation) {
        for (samples, ms) in [
            (&mut self.ttft, request.ttft_ms),
            (&mut self.first_answer, request.first_answer_ms),
            (&mut self.tpot, request.tpot_ms),
            (&mut self.e2e, Some(request.e2e_ms)),
            (&mut self.wait, request.wait_ms),
        ] {
            if let Some(ms) = ms {
                samples.add(ms);
            }
        }
        for (total, tokens) in [
            (&mut self.prompt_tokens, request.prompt_tokens),
            (&mut self.output_tokens, request.output_tokens),
            (&mut self.cached_tokens, request.cached_tokens),
            (&mut self.expected_cached_tokens, request.expected_cached_tokens),
        ] {
            total.add(tokens.map(|tokens| tokens as f64));
        }
        let lengths = request.output_tokens.zip(request.forced_tokens);
        self.short += u64::from(lengths.is_some_and(|(got, forced)| got < forced));
        self.uncounted += u64::from(request.is_uncounted);
        self.untimed += u64::from(request.is_untimed);
        self.buffered += u64::from(request.is_buffered);
    }

    /// How many requests met the objectives, and of how many that did not fail. Leaving out those that
    /// were cut off in good shape would leave only the bad ones, so they count as their like ended.
    pub(super) fn good_of_judged(&self) -> (f64, u64) {
        let going_well =
            self.good as f64 * self.cut_off_timely as f64 / self.ok_timely.max(1) as f64;
        (self.good as f64 + going_well, self.ok + self.cut_off_late + self.cut_off_timely)
    }

    fn count_failures(&mut self, cause: FailureCause, message: &str, count: u64) {
        let position = |failures: &[RequestFailure], message: &str| {
            failures.iter().position(|known| known.cause == cause && known.message == message)
        };
        let has_room = self.failures.len() < MAX_FAILURE_KINDS;
        let is_known = position(&self.failures, message).is_some();
        let message = if has_room || is_known { message } else { "other errors" };
        match position(&self.failures, message) {
            Some(index) => self.failures[index].count += count,
            None => self.failures.push(RequestFailure { cause, count, message: message.into() }),
        }
    }

    pub(crate) fn add_value(&mut self, name: &str, value: f64) {
        if let Some(total) = self.values.get_mut(name) {
            total.add(Some(value));
        } else if self.values.len() < MAX_VALUE_NAMES {
            self.values.insert(name.into(), Total { sum: value, count: 1.0 });
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.ok += other.ok;
        self.failed += other.failed;
        self.cut_off += other.cut_off;
        self.hung += other.hung;
        self.never_sent += other.never_sent;
        self.good += other.good;
        self.good_output_tokens += other.good_output_tokens;
        self.cut_off_late += other.cut_off_late;
        self.cut_off_timely += other.cut_off_timely;
        self.ok_timely += other.ok_timely;
        self.short += other.short;
        self.uncounted += other.uncounted;
        self.untimed += other.untimed;
        self.buffered += other.buffered;
        self.ttft.merge(&other.ttft);
        self.first_answer.merge(&other.first_answer);
        self.tpot.merge(&other.tpot);
        self.itl.merge(&other.itl);
        self.e2e.merge(&other.e2e);
        self.wait.merge(&other.wait);
        self.cut_off_age.merge(&other.cut_off_age);
        self.prompt_tokens.merge(other.prompt_tokens);
        self.output_tokens.merge(other.output_tokens);
        self.cached_tokens.merge(other.cached_tokens);
        self.expected_cached_tokens.merge(other.expected_cached_tokens);
        for (name, total) in &other.values {
            self.values.entry(name.clone()).or_default().merge(*total);
        }
        for failure in &other.failures {
            self.count_failures(failure.cause, &failure.message, failure.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_in_flight_at_the_end_do_not_lower_the_share_that_is_good() {
        let tally = Tally {
            ok: 450,
            ok_timely: 405,
            good: 405,
            cut_off_late: 30,
            cut_off_timely: 270,
            ..Tally::default()
        };
        let (good, judged) = tally.good_of_judged();
        assert_eq!((good.round(), judged), (675.0, 750));
    }

    #[test]
    fn a_hung_request_misses_even_an_objective_that_it_began_well() {
        let slo = Slo { ttft_ms: Some(100.0), ..Slo::default() };
        let meets = |ending| {
            Observation { ending, ttft_ms: Some(50.0), e2e_ms: 1e5, ..Default::default() }
                .meets(&slo)
        };
        assert_eq!([Ending::Ok, Ending::CutOff, Ending::Hung].map(meets), [true, true, false]);
    }

    #[test]
    fn a_proxys_buffer_is_told_from_speculative_decoding() {
        let in_lumps_of =
            |chunks: u32| (1..200).map(move |n| if n % chunks == 0 { 80.0 } else { 0.0 });
        // nginx's buffer of 4 KiB holds about 16 of vLLM's events.
        assert!([2, 5, 16, 200].map(in_lumps_of).into_iter().all(arrived_together));
        let speculated = [80.0].into_iter().chain(in_lumps_of(5));
        assert!(!arrived_together(speculated) && !arrived_together([0.0; 3]));
    }
}
