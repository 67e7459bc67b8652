//! The figures of a point by name, and how certain each is.

use crate::{Distribution, LoadKind, Point};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, fmt, str::FromStr};

/// Requests that follow each other share a batch and a queue. Where a tool says nothing of how
/// much, four count as one independent sample, which doubles the standard error.
const ASSUMED_ERROR_INFLATION: f64 = 2.0;
/// A percentile with fewer samples beyond it has no usable standard error.
const LEAST_TAIL_SAMPLES: f64 = 3.0;
const GRADES: [&str; 2] = ["accuracy", "pass_rate"];
const PER_GPU: &str = "output_tokens_per_s_per_gpu";
const COST: &str = "cost_per_million_output_tokens";

/// One figure of a point, written like `output_tokens_per_s`, `ttft_ms.p99` or `metrics.NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Metric {
    OutputTokensPerS,
    RequestsPerS,
    GoodputPerS,
    /// Failed requests, of those that ended.
    ErrorPercent,
    Latency(Latency, Statistic),
    /// An entry of [`Point::metrics`].
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Latency {
    Ttft,
    Tpot,
    Itl,
    E2e,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Mean,
    P50,
    P90,
    P95,
    P99,
    Max,
}

/// How far a figure would scatter if the same server were measured again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// In the figure's unit.
    pub standard_error: f64,
    pub degrees_of_freedom: f64,
}

impl Latency {
    const ALL: [Self; 5] = [Self::Ttft, Self::Tpot, Self::Itl, Self::E2e, Self::Wait];

    /// Such as `TTFT`.
    pub fn title(self) -> &'static str {
        ["TTFT", "TPOT", "ITL", "E2E", "Wait"][self as usize]
    }

    pub fn of(self, point: &Point) -> Option<Distribution> {
        [point.ttft_ms, point.tpot_ms, point.itl_ms, point.e2e_ms, point.wait_ms][self as usize]
    }
}

impl Statistic {
    const ALL: [Self; 6] = [Self::Mean, Self::P50, Self::P90, Self::P95, Self::P99, Self::Max];

    pub fn name(self) -> &'static str {
        ["mean", "p50", "p90", "p95", "p99", "max"][self as usize]
    }

    fn of(self, ms: Distribution) -> f64 {
        [ms.mean, ms.p50, ms.p90, ms.p95, ms.p99, ms.max][self as usize]
    }

    /// The standard error if the samples were independent. That of a percentile comes from the
    /// slope between its neighbours.
    fn independent_error(self, ms: Distribution, count: f64) -> Option<f64> {
        let (share, slope): (f64, f64) = match self {
            Self::Mean => return Some(ms.spread() / count.sqrt()),
            Self::P50 => (0.5, (ms.p90 - ms.p50) / 0.4),
            Self::P90 => (0.9, (ms.p95 - ms.p90) / 0.05),
            Self::P95 => (0.95, (ms.p99 - ms.p90) / 0.09),
            Self::P99 => (0.99, (ms.p999.unwrap_or(ms.max) - ms.p99) / 0.009),
            Self::Max => return None,
        };
        (count * (1.0 - share) >= LEAST_TAIL_SAMPLES)
            .then(|| slope * (share * (1.0 - share) / count).sqrt())
    }
}

impl Metric {
    pub(crate) const CAPACITY: &str = "slo_highest_load";

    /// The highest load within the SLO, which a search gives to that load's point.
    pub fn capacity() -> Self {
        Self::Other(Self::CAPACITY.into())
    }

    pub fn of(&self, point: &Point) -> Option<f64> {
        let value = match self {
            Self::OutputTokensPerS => point.output_tokens_per_s?,
            Self::RequestsPerS => point.requests_per_s?,
            Self::GoodputPerS => point.goodput_per_s?,
            Self::ErrorPercent => {
                let failed = point.requests.failed as f64;
                100.0 * failed / (failed + point.requests.ok as f64)
            }
            Self::Latency(latency, statistic) => statistic.of(latency.of(point)?),
            Self::Other(name) => (*point.metrics.get(name)?)?,
        };
        value.is_finite().then_some(value)
    }

    /// For people, without the unit.
    pub fn title(&self) -> String {
        match self {
            Self::OutputTokensPerS => "Output".into(),
            Self::RequestsPerS => "Requests".into(),
            Self::GoodputPerS => "Goodput".into(),
            Self::ErrorPercent => "Error rate".into(),
            Self::Latency(latency, statistic) => {
                format!("{} {}", latency.title(), statistic.name())
            }
            Self::Other(name) if name == Self::CAPACITY => "Highest load within the SLO".into(),
            Self::Other(name) if name == PER_GPU => "Output per GPU".into(),
            Self::Other(name) if name == COST => "Cost per million tokens".into(),
            Self::Other(name) => name.clone(),
        }
    }

    /// Empty where the name holds it.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::OutputTokensPerS => "tok/s",
            Self::RequestsPerS | Self::GoodputPerS => "req/s",
            Self::ErrorPercent => "%",
            Self::Latency(..) => "ms",
            Self::Other(name) if name == PER_GPU => "tok/s",
            Self::Other(_) => "",
        }
    }

    pub fn higher_is_better(&self) -> bool {
        match self {
            Self::OutputTokensPerS | Self::RequestsPerS | Self::GoodputPerS => true,
            Self::ErrorPercent | Self::Latency(..) => false,
            Self::Other(name) => self.is_grade() || name == Self::CAPACITY || name == PER_GPU,
        }
    }

    /// Whether it says how good the answers were, and not how fast.
    pub fn is_grade(&self) -> bool {
        matches!(self, Self::Other(name) if GRADES.contains(&name.as_str()))
    }

    pub(crate) fn grades() -> [Self; 2] {
        GRADES.map(|name| Self::Other(name.to_owned()))
    }

    pub(crate) fn is_ttft(&self) -> bool {
        matches!(self, Self::Latency(Latency::Ttft, _))
    }

    /// Whether both its noise and its better direction are known.
    pub(crate) fn is_comparable(&self) -> bool {
        match self {
            Self::Other(name) => self.higher_is_better() || name == COST,
            _ => !matches!(self, Self::Latency(_, Statistic::Max)),
        }
    }

    /// The tool's own estimate if it made one, or else one from the spread of the latencies.
    pub fn noise(&self, point: &Point) -> Option<Noise> {
        let noise = self.estimated_noise(point).or_else(|| match self {
            Self::Latency(latency, statistic) => latency_noise(point, *latency, *statistic),
            Self::Other(name) if name == PER_GPU || name == COST => self.throughput_noise(point),
            Self::ErrorPercent | Self::Other(_) => None,
            _ => self.throughput_noise(point),
        });
        noise.filter(|noise| noise.standard_error.is_finite() && noise.degrees_of_freedom >= 1.0)
    }

    fn estimated_noise(&self, point: &Point) -> Option<Noise> {
        let name = self.to_string();
        let estimate = point.estimates.get(name.strip_prefix("metrics.").unwrap_or(&name))?;
        let (standard_error, degrees_of_freedom) =
            (estimate.standard_error, estimate.degrees_of_freedom);
        Some(Noise { standard_error, degrees_of_freedom })
    }

    /// By Little's law a closed loop's throughput is as certain as its mean latency. Random
    /// arrivals, and whether a request is good, add the noise of counting.
    fn throughput_noise(&self, point: &Point) -> Option<Noise> {
        let latency = Self::Latency(Latency::E2e, Statistic::Mean);
        let noise = latency.noise(point)?;
        let mut variance = (noise.standard_error / latency.of(point)?).powi(2);
        if matches!(point.load.kind, LoadKind::Poisson | LoadKind::Gamma | LoadKind::RampPoisson) {
            variance += 1.0 / point.requests.ok as f64;
        }
        if *self == Self::GoodputPerS {
            let good = (self.of(point)? / point.requests_per_s?).min(1.0);
            let good_requests = (good * point.requests.ok as f64).max(1.0);
            variance += ASSUMED_ERROR_INFLATION.powi(2) * (1.0 - good) / good_requests;
        }
        Some(Noise { standard_error: self.of(point)? * variance.sqrt(), ..noise })
    }
}

impl Point {
    /// Whether no flag distorts this figure of it.
    pub fn is_sound_for(&self, metric: &Metric) -> bool {
        !self.flags.iter().any(|flag| flag.distorts(metric))
    }
}

fn latency_noise(point: &Point, latency: Latency, statistic: Statistic) -> Option<Noise> {
    let ms = latency.of(point)?;
    let count = ms.count.unwrap_or(point.requests.ok) as f64;
    let error = statistic.independent_error(ms, count)?;
    // An estimate of the mean tells how correlated these samples really are.
    let mean = Metric::Latency(latency, Statistic::Mean).estimated_noise(point);
    let (inflation, degrees_of_freedom) =
        match mean.zip(Statistic::Mean.independent_error(ms, count)) {
            Some((mean, independent)) => {
                ((mean.standard_error / independent).max(1.0), mean.degrees_of_freedom)
            }
            None => (ASSUMED_ERROR_INFLATION, count - 1.0),
        };
    Some(Noise { standard_error: error * inflation, degrees_of_freedom })
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutputTokensPerS => f.write_str("output_tokens_per_s"),
            Self::RequestsPerS => f.write_str("requests_per_s"),
            Self::GoodputPerS => f.write_str("goodput_per_s"),
            Self::ErrorPercent => f.write_str("error_percent"),
            Self::Latency(latency, statistic) => {
                write!(f, "{}_ms.{}", latency.title().to_ascii_lowercase(), statistic.name())
            }
            Self::Other(name) => write!(f, "metrics.{name}"),
        }
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(name) = text.trim().strip_prefix("metrics.") {
            return Ok(Self::Other(name.to_owned()));
        }
        let latencies = Latency::ALL
            .into_iter()
            .flat_map(|latency| Statistic::ALL.map(|statistic| Self::Latency(latency, statistic)));
        [Self::OutputTokensPerS, Self::RequestsPerS, Self::GoodputPerS, Self::ErrorPercent]
            .into_iter()
            .chain(latencies)
            .find(|metric| metric.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a metric: use output_tokens_per_s, requests_per_s, goodput_per_s, \
                     error_percent, metrics.NAME, or one of ttft_ms, tpot_ms, itl_ms, e2e_ms and wait_ms \
                     followed by .mean, .p50, .p90, .p95, .p99 or .max"
                )
            })
    }
}

impl TryFrom<String> for Metric {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Metric> for String {
    fn from(metric: Metric) -> Self {
        metric.to_string()
    }
}

impl JsonSchema for Metric {
    fn schema_name() -> Cow<'static, str> {
        "Metric".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "title": "metric", "examples": ["ttft_ms.p95"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use rand_distr::{Distribution as _, LogNormal};

    #[test]
    fn names_survive_printing_and_a_wrong_one_lists_the_right_ones() {
        for name in
            ["output_tokens_per_s", "e2e_ms.p99", "error_percent", "metrics.gpu_power_watts"]
        {
            assert_eq!(name.parse::<Metric>().unwrap().to_string(), name);
        }
        assert!("ttft".parse::<Metric>().unwrap_err().contains("ttft_ms"));
    }

    #[test]
    fn errors_from_one_summary_match_the_scatter_of_many() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let latency = LogNormal::new(4.0, 0.4).unwrap();
        let summaries: Vec<_> = (0..300)
            .map(|_| Distribution::from_millis(latency.sample_iter(&mut random).take(500)).unwrap())
            .collect();
        for statistic in &Statistic::ALL[..5] {
            let values = Distribution::from_millis(summaries.iter().map(|ms| statistic.of(*ms)));
            let errors =
                summaries.iter().map(|ms| statistic.independent_error(*ms, 500.0).unwrap());
            let ratio = errors.sum::<f64>() / 300.0 / values.unwrap().std_dev.unwrap();
            assert!((0.85..2.2).contains(&ratio), "{statistic:?}: {ratio}");
        }
        assert_eq!(Statistic::P99.independent_error(summaries[0], 100.0), None);
    }
}
