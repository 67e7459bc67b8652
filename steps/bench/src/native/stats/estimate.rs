//! Confidence intervals by batch means, and the rule that ends a point once they are narrow.

use super::{
    Timeline,
    timeline::{BINS_PER_SLICE, Bin},
};
use crate::{measure::Total, workload::Settle};
use benchloom_results::{Estimate, Latency, Metric, student_quantile};
use benchloom_wire::{Micros, micros, seconds};

const BATCHES: usize = 10;
const FEWEST_BATCHES: usize = 5;
/// Ten batches cannot tell higher correlations apart.
const MAX_CORRELATION: f64 = 0.8;
/// Each look waits until the window is this much longer.
const GROWTH_PER_LOOK: f64 = 1.1;

/// How often the data was looked at before the window was chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Looks {
    One,
    Many,
}

impl Looks {
    /// Stopping at the first narrow interval favours windows that happened to be calm, which the
    /// wider quantile pays for.
    fn quantile(self, degrees_of_freedom: f64) -> f64 {
        let share = if self == Self::One { 0.975 } else { 0.995 };
        student_quantile(share, degrees_of_freedom)
    }
}

impl Bin {
    fn total(&self, metric: &Metric, seconds: f64) -> Total {
        match metric {
            Metric::OutputTokensPerS => Total { sum: self.progress.tokens, count: seconds },
            Metric::RequestsPerS => Total { sum: self.progress.requests, count: seconds },
            Metric::Latency(Latency::Ttft, _) => self.ttft,
            Metric::Latency(Latency::Tpot, _) => self.tpot,
            Metric::Latency(Latency::E2e, _) => self.e2e,
            _ => Total::default(),
        }
    }
}

impl Timeline {
    /// The interval of a rate or a mean latency. The bins lack the requests that ended after the
    /// window, so it lies around the `reported` figure if there is one.
    pub(crate) fn estimate(
        &self,
        metric: &Metric,
        looks: Looks,
        reported: Option<f64>,
    ) -> Option<Estimate> {
        let mut batches = [Total::default(); BATCHES];
        let mut all = Total::default();
        for (index, bin) in self.bins.iter().enumerate() {
            let total = bin.total(metric, self.bin_seconds(index));
            batches[index * BATCHES / self.bins.len()].merge(total);
            all.merge(total);
        }
        let batches: Vec<_> = batches.into_iter().filter(|batch| batch.count > 0.0).collect();
        let value = all.mean().filter(|value| *value > 0.0 && batches.len() >= FEWEST_BATCHES)?;

        let count = batches.len() as f64;
        let residuals: Vec<_> =
            batches.iter().map(|batch| batch.sum - value * batch.count).collect();
        let squares: f64 = residuals.iter().map(|residual| residual * residual).sum();
        let neighbours: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        // Batches that resemble their neighbours hold less news than their number suggests. The
        // sample correlation of so few reads low, by about (1 + 3r) / n.
        let seen = if squares > 0.0 { neighbours / squares } else { 0.0 };
        let correlation = (seen + (1.0 + 3.0 * seen) / count).clamp(0.0, MAX_CORRELATION);
        let variance = squares * count / (count - 1.0) * (1.0 + correlation) / (1.0 - correlation);
        let standard_error = variance.sqrt() / all.count;
        let margin = looks.quantile(count - 1.0) * standard_error;
        let value = reported.unwrap_or(value);
        Some(Estimate {
            value,
            low: (value - margin).max(0.0),
            high: value + margin,
            standard_error,
            degrees_of_freedom: count - 1.0,
        })
    }
}

/// Decides when a point has settled.
pub(crate) struct Settling {
    /// Each metric with its tolerance.
    goals: Vec<(Metric, f64)>,
    shortest: Micros,
    next_look: Micros,
}

impl Settling {
    pub(crate) fn new(settle: &Settle, has_token_times: bool) -> Self {
        let shortest = micros(settle.min_duration.0);
        Self { goals: settle.goals(has_token_times), shortest, next_look: shortest }
    }

    /// Whether a window of this length is due for a look.
    pub(crate) fn is_due(&mut self, length: Micros) -> bool {
        let is_due = length >= self.next_look;
        if is_due {
            self.next_look = (length as f64 * GROWTH_PER_LOOK) as Micros;
        }
        is_due
    }

    /// How many slices at the start are still warm-up: the cut that leaves the narrowest intervals,
    /// from a quarter to half of the window. Drift too faint to see still biases a narrow interval,
    /// so the first quarter always goes.
    pub(crate) fn warm_up_slices(&self, timeline: &Timeline) -> usize {
        let slices = timeline.bins.len() / BINS_PER_SLICE;
        let width = |dropped: usize| {
            let mut rest = timeline.outline();
            rest.drop_slices(dropped);
            self.widest(&rest)
        };
        let cuts = (slices.div_ceil(4)..=slices / 2).map(|dropped| (dropped, width(dropped)));
        cuts.min_by(|one, other| one.1.total_cmp(&other.1)).map_or(0, |(dropped, _)| dropped)
    }

    /// Whether a window, without its warm-up, is long and certain enough.
    pub(crate) fn is_met(&self, timeline: &Timeline) -> bool {
        let mut e2e = Total::default();
        for bin in &timeline.bins {
            e2e.merge(bin.e2e);
        }
        // A shorter window has not seen the queue turn over.
        let turned_over = e2e.mean().is_some_and(|e2e_ms| timeline.seconds() >= 1.5 * e2e_ms / 1e3);
        turned_over && timeline.seconds() >= seconds(self.shortest) && self.widest(timeline) <= 1.0
    }

    /// The widest interval, as a multiple of its tolerance.
    fn widest(&self, timeline: &Timeline) -> f64 {
        let width = |(metric, tolerance): &(Metric, f64)| {
            let estimate = timeline.estimate(metric, Looks::Many, None);
            estimate.map_or(f64::INFINITY, |it| (it.high / it.value - 1.0) / tolerance)
        };
        self.goals.iter().map(width).fold(0.0, f64::max)
    }
}
