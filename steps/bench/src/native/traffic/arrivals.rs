//! The times of an open loop. They are absolute, so a late send does not delay the next.

use super::Random;
use crate::workload::{Level, Shape};
use benchloom_wire::Micros;
use rand::Rng;
use rand_distr::Gamma;
use std::time::Duration;

/// Arrivals at one per second, on a clock that is then stretched to give the rate.
pub(super) struct Arrivals {
    /// Absent for even gaps.
    gaps: Option<Gamma<f64>>,
    random: Random,
    elapsed: f64,
    /// The rate goes from `from` to `to` in `ramp_s`, and stays there.
    from: f64,
    to: f64,
    ramp_s: f64,
}

impl Arrivals {
    /// None for a load that has no rate.
    pub(super) fn new(level: Level, ramp_up: Duration, random: Random) -> Option<Self> {
        let (from, to, ramp, burstiness) = match level.shape {
            Shape::Concurrency(_) | Shape::Trace(_) => return None,
            Shape::Constant(rate) => (0.0, rate, ramp_up, None),
            Shape::Poisson(rate) => (0.0, rate, ramp_up, Some(1.0)),
            Shape::Gamma { rate, burstiness } => (0.0, rate, ramp_up, Some(burstiness)),
            Shape::Ramp { from, to, poisson } => {
                (from, to, level.duration?, poisson.then_some(1.0))
            }
        };
        let gaps = burstiness.and_then(|shape| Gamma::new(shape, 1.0 / shape).ok());
        // Even gaps start at once, and random ones after a gap.
        let elapsed = if gaps.is_some() { 0.0 } else { -1.0 };
        Some(Self { gaps, random, elapsed, from, to, ramp_s: ramp.as_secs_f64() })
    }

    pub(super) fn next(&mut self) -> Micros {
        self.elapsed += self.gaps.map_or(1.0, |gaps| self.random.sample(gaps));
        let Self { elapsed, from, to, ramp_s, .. } = *self;
        let in_ramp = from.midpoint(to) * ramp_s;
        let seconds = if elapsed >= in_ramp {
            ramp_s + (elapsed - in_ramp) / to
        } else if elapsed > 0.0 {
            let rate_then = (from * from + 2.0 * (to - from) / ramp_s * elapsed).sqrt();
            elapsed / from.midpoint(rate_then)
        } else {
            0.0
        };
        (seconds * 1e6).round() as Micros
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;
    use serde_json::json;

    fn times(rate: &str, ramp_up_s: u64, seconds: u64) -> Vec<f64> {
        let workload: Workload = serde_json::from_value(json!({ "rate": rate })).unwrap();
        let ramp_up = Duration::from_secs(ramp_up_s);
        let mut arrivals = Arrivals::new(workload.levels()[0], ramp_up, Random::new(&[1])).unwrap();
        let times = std::iter::repeat_with(|| arrivals.next() as f64 / 1e6);
        times.take_while(|at| *at < seconds as f64).collect()
    }

    #[test]
    fn even_rates_and_ramps_send_their_integral() {
        assert_eq!(times("10", 0, 5), (0..50).map(|n| f64::from(n) / 10.0).collect::<Vec<_>>());
        assert_eq!(times("10", 4, 10).len(), 20 + 60);
        assert_eq!(times("ramp:10..500:30s", 0, 30).len(), 255 * 30);
        assert_eq!(times("ramp:10..500:30s", 0, 15).len(), 1988);
        assert_eq!(times("ramp:500..10:30s", 0, 15).len(), 5663);
    }

    #[test]
    fn random_gaps_keep_their_rate_and_have_their_spread() {
        for (rate, variation) in
            [("poisson:100", 1.0), ("gamma:100:0.25", 2.0), ("gamma:100:4", 0.5)]
        {
            let times = times(rate, 0, 1000);
            let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]) * 100.0).collect();
            let variance =
                gaps.iter().map(|gap| (gap - 1.0).powi(2)).sum::<f64>() / gaps.len() as f64;
            assert!((times.len() as f64 / 1e5 - 1.0).abs() < 0.02, "{rate}: {}", times.len());
            assert!((variance.sqrt() / variation - 1.0).abs() < 0.03, "{rate}: {variance}");
        }
    }
}
