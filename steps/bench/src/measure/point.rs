//! From a tally to a point with its objectives and flags, and whether that point may stand.

use super::{Tally, Total};
use crate::workload::{Slo, Workload};
use benchloom_api::StepError;
use benchloom_results::{FailureCause, Flag, Load, Point, RequestCounts};
use jiff::Timestamp;
use std::cmp::Reverse;

pub(crate) const FEWEST_SAMPLES: u64 = 30;
/// The metric that is 1 if a point met its objectives, and 0 if not.
pub(crate) const SLO_MET: &str = "slo_met";
/// A chat template alone gives some cache hits. One with a system prompt of its own gives more.
const SHORT_TEMPLATE_TOKENS: f64 = 64.0;
const UNPLANNED_CACHE_SHARE: f64 = 0.1;
const CUT_OFF_SHARE: f64 = 0.25;
const BUFFERED_SHARE: f64 = 0.1;
const EMPTY_START_SHARE: f64 = 0.05;

/// The measured time, and the work that the server did in it.
pub(crate) struct Window {
    pub(crate) started_at: Timestamp,
    pub(crate) ended_at: Timestamp,
    /// A request that lies partly outside counts in step with its tokens.
    pub(crate) requests: f64,
    pub(crate) tokens: f64,
    /// It began with the load and ended on time, so it holds the wait for a first reply and not the
    /// last replies that make up for it.
    pub(crate) starts_empty: bool,
    /// Every cache hit beyond the expected ones is an accident. Text from a file may share any amount.
    pub(crate) has_new_prompts: bool,
    /// The mean length of those prompts before the server's chat template, where that is known.
    pub(crate) sent_prompt_tokens: Option<f64>,
}

impl Tally {
    pub(crate) fn point(&self, load: Load, window: &Window, slo: Option<&Slo>) -> Point {
        let seconds = window.ended_at.duration_since(window.started_at).as_secs_f64();
        let per_second = |amount: f64| (seconds > 0.0 && self.ok > 0).then(|| amount / seconds);
        let output_tokens = self.total(self.output_tokens);
        let mut failures = self.failures.clone();
        failures.sort_by_key(|failure| Reverse(failure.count));
        let mut point = Point {
            load,
            started_at: window.started_at,
            ended_at: window.ended_at,
            requests: RequestCounts {
                ok: self.ok,
                failed: self.failed,
                cut_off: self.cut_off,
                never_sent: self.never_sent,
            },
            failures,
            prompt_tokens: self.total(self.prompt_tokens),
            output_tokens,
            cached_tokens: self.total(self.cached_tokens),
            requests_per_s: per_second(window.requests),
            output_tokens_per_s: output_tokens.and(per_second(window.tokens)),
            ttft_ms: self.ttft.distribution(),
            first_answer_ms: self.first_answer.distribution(),
            tpot_ms: self.tpot.distribution(),
            itl_ms: self.itl.distribution(),
            e2e_ms: self.e2e.distribution(),
            wait_ms: self.wait.distribution(),
            ..Point::default()
        };
        if let Some(slo) = slo {
            self.judge(slo, &mut point);
        }
        self.add_metrics(&mut point);
        self.add_flags(window, &mut point);
        point
    }

    /// A total over successful requests, if each of them had its part.
    fn total(&self, total: Total) -> Option<u64> {
        (self.ok > 0 && total.count == self.ok as f64).then_some(total.sum as u64)
    }

    fn judge(&self, slo: &Slo, point: &mut Point) {
        let (good, judged) = self.good_of_judged();
        point.goodput_per_s = point.requests_per_s.map(|rate| rate * good / judged as f64);
        let planned = (judged + self.failed + self.never_sent).max(1) as f64;
        let is_met = good * 100.0 >= slo.percentile * planned;
        point.metrics.insert("slo_met_share".into(), Some(good / planned));
        if let Some(tokens) = point.output_tokens.filter(|tokens| *tokens > 0) {
            let share = self.good_output_tokens as f64 / tokens as f64;
            point.metrics.insert("slo_met_token_share".into(), Some(share));
        }
        point.metrics.insert(SLO_MET.into(), Some(is_met.into()));
    }

    fn add_metrics(&self, point: &mut Point) {
        let positive = |count: Option<u64>| count.filter(|count| *count > 0).map(|it| it as f64);
        let tokens = point.cached_tokens.zip(positive(point.prompt_tokens));
        let age = self.cut_off_age.distribution();
        for (name, value) in [
            ("expected_cached_tokens", positive(self.total(self.expected_cached_tokens))),
            ("cache_hit_share", tokens.map(|(cached, all)| cached as f64 / all)),
            ("cut_off_age_ms_min", age.map(|age| age.min)),
            ("cut_off_age_ms_max", age.map(|age| age.max)),
        ] {
            if value.is_some() {
                point.metrics.insert(name.into(), value);
            }
        }
        point.metrics.extend(self.values.iter().map(|(name, total)| (name.clone(), total.mean())));
    }

    /// Whether the server's cache answered more than the workload shares on purpose.
    ///
    /// What the server counted beyond the `sent_tokens` of a mean prompt is its chat template.
    pub(crate) fn has_unplanned_hits(&self, sent_tokens: Option<f64>) -> bool {
        let counted_tokens = self.prompt_tokens.sum / self.prompt_tokens.count;
        let template =
            sent_tokens.map_or(0.0, |sent| counted_tokens - sent).max(SHORT_TEMPLATE_TOKENS);
        let planned_hits = self.expected_cached_tokens.sum + template * self.cached_tokens.count;
        self.prompt_tokens.sum > 0.0
            && self.cached_tokens.sum - planned_hits
                > UNPLANNED_CACHE_SHARE * self.prompt_tokens.sum
    }

    fn add_flags(&self, window: &Window, point: &mut Point) {
        let sent = (self.ok + self.failed + self.cut_off) as f64;
        let empty_s = point.ttft_ms.or(point.e2e_ms).map_or(0.0, |latency| latency.min / 1e3);
        let is_short = empty_s > EMPTY_START_SHARE * point.window_seconds();
        for (flag, applies) in [
            (Flag::OutputsShort, self.short > 0),
            (
                Flag::UnplannedCacheHits,
                window.has_new_prompts && self.has_unplanned_hits(window.sent_prompt_tokens),
            ),
            (Flag::StreamBuffered, self.buffered as f64 > BUFFERED_SHARE * self.ok as f64),
            (Flag::TokensUntimed, self.untimed > 0),
            (Flag::TokensUncounted, self.uncounted > 0),
            (Flag::TooFewSamples, self.ok < FEWEST_SAMPLES),
            (Flag::ManyCutOff, self.cut_off as f64 > CUT_OFF_SHARE * sent),
            (Flag::ShortWindow, window.starts_empty && is_short),
        ] {
            if applies {
                point.flag(flag);
            }
        }
    }
}

/// Whether enough of a point's `things`, such as requests, succeeded for it to stand. Those that
/// `hung` are lost like those that failed.
pub(crate) fn verdict(
    point: &Point,
    hung: u64,
    things: &str,
    max_error_rate: Option<f64>,
) -> Result<(), StepError> {
    let RequestCounts { ok, failed, .. } = point.requests;
    let name = point.name();
    let lost = failed + hung;
    let tolerated = max_error_rate.unwrap_or(Workload::DEFAULT_MAX_ERROR_RATE);
    if lost > 0 && (ok == 0 || lost as f64 > tolerated * (ok + lost) as f64) {
        let what = if hung > 0 { "failed or hung" } else { "failed" };
        let message = format!("{lost} of {} {things} {what} at {name}", ok + lost);
        let Some(commonest) = point.failures.first().filter(|_| failed >= hung) else {
            return Err(StepError::new(format!("{message}: they ran far longer than their like"))
                .hint("if they are only slow, give them longer with `workload.grace`"));
        };
        let hint = match (commonest.cause, commonest.message.as_str()) {
            (FailureCause::Status, said) if said.contains("ignore_eos") => {
                "set `workload.ignore_eos: false` for a server that cannot force a length"
            }
            (FailureCause::Status, said) if said.starts_with("HTTP 404") && ok == 0 => {
                "check the model's name, or give the route's whole address, up to /chat/completions"
            }
            (FailureCause::Status, said) if wants_a_key(said) => KEY_HINT,
            _ if ok == 0 => "check that this address is the model's server, and see its log",
            _ => "`workload.max_error_rate` is the share that may be lost",
        };
        return Err(StepError::new(format!("{message}: {}", commonest.message)).hint(hint));
    }
    if ok == 0 {
        let thing = things.trim_end_matches('s');
        return Err(StepError::new(format!(
            "no {thing} finished in the measured window at {name}"
        ))
        .hint("lengthen the workload's `duration`, or shorten its `warmup`"));
    }
    Ok(())
}

pub(crate) const KEY_HINT: &str =
    "give the server's key with `--api-key-env`, or as the secret `serve.api_key`";

/// Whether an error tells of a server that refused the request's credentials.
pub(crate) fn wants_a_key(message: &str) -> bool {
    message.contains("HTTP 401") || message.contains("HTTP 403")
}

#[test]
fn a_point_may_lose_a_twentieth_unless_the_workload_says_more() {
    let stands = |ok, failed, hung, max_error_rate| {
        let requests = RequestCounts { ok, failed, cut_off: hung, never_sent: 0 };
        verdict(&Point { requests, ..Point::default() }, hung, "requests", max_error_rate).is_ok()
    };
    assert!(stands(95, 3, 2, None) && stands(60, 40, 0, Some(0.4)));
    assert!(!stands(94, 6, 0, None) && !stands(94, 0, 6, None) && !stands(0, 0, 0, Some(1.0)));
}
