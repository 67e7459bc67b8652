//! Turns series into the `metrics`, flags and notes of a result.

mod gpu;
mod roles;
mod routing;
pub(crate) mod scaling;
mod server;
#[cfg(test)]
mod tests;
pub(crate) mod timeline;
mod window;

pub(crate) use window::{Window, mean, values};

use crate::{
    catalogue::{Fold, Quantity},
    recording::{Session, Track},
    subject::slices,
};
use benchloom_results::{BenchResult, Flag, Point};

const COST: &str = "cost_per_million_output_tokens";

/// What a deployment costs for an hour, in any currency.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prices {
    pub(crate) per_gpu: Option<f64>,
    /// Besides its GPUs.
    pub(crate) per_replica: Option<f64>,
}

impl Prices {
    fn is_given(self) -> bool {
        self.per_gpu.or(self.per_replica).is_some()
    }

    fn per_hour(self, gpus: Option<u32>, replicas: f64) -> Option<f64> {
        let of_gpus = self.per_gpu.zip(gpus).map(|(price, gpus)| price * f64::from(gpus));
        of_gpus
            .into_iter()
            .chain(self.per_replica.map(|price| price * replicas))
            .reduce(|a, b| a + b)
    }
}

/// Adds what `sessions` recorded to each point.
pub(crate) fn add(result: &mut BenchResult, sessions: &[Session], prices: Prices) {
    let count = |label: &str| result.labels.get(label).and_then(|count| count.parse::<f64>().ok());
    let replicas = count("replicas").unwrap_or(1.0) + count("prefill_replicas").unwrap_or(0.0);
    let is_disaggregated = count("prefill_replicas").is_some();
    let labelled_gpus = result.labels.get("gpus").and_then(|gpus| gpus.parse().ok());
    let is_on_cpu = result.labels.get("accelerator").is_some_and(|it| it == "cpu");
    let unrecorded = Session::default();
    let mut notes = Vec::new();
    for point in &mut result.points {
        let window = Window::of(point);
        let session = Session::covering(sessions, window).unwrap_or(&unrecorded);
        let gpus = session.subject.gpu_count.or(labelled_gpus).filter(|gpus| *gpus > 0);
        let mut seen = None;
        let has_clock_step = Session::has_clock_step(sessions, window);
        if is_disaggregated && (has_clock_step || !session.subject.is_disaggregated()) {
            point.flag(Flag::KvTransferUnproven);
        }
        if has_clock_step {
            notes.push(flag_clock_step(point));
        } else {
            seen = gpu::add(point, session, gpus, is_on_cpu, &mut notes);
            server::add(point, session, &mut notes);
            roles::add(point, session);
            if point.lane.is_none() {
                routing::add(point, session, None);
            }
        }
        if point.lane.is_none() {
            add_efficiency(point, gpus.or(seen));
            if prices.is_given() {
                notes.extend(add_cost(point, prices.per_hour(gpus.or(seen), replicas)));
            }
        } else {
            notes.push(
                "Figures per token and per GPU are left out, since lanes share the GPUs.".into(),
            );
        }
    }
    for text in notes {
        note(result, text);
    }
}

/// Gives the note that goes with the flag.
pub(crate) fn flag_clock_step(point: &mut Point) -> String {
    point.flag(Flag::ClockStepped);
    format!(
        "Telemetry is missing at {}: the clock was set, so its samples cannot be told from others.",
        point.name()
    )
}

pub(crate) fn note(result: &mut BenchResult, text: String) {
    if !result.notes.contains(&text) {
        result.notes.push(text);
    }
}

/// A missing figure never replaces one that an earlier step found.
pub(crate) fn set(point: &mut Point, name: &str, value: Option<f64>) {
    let slot = point.metrics.entry(name.to_owned()).or_default();
    *slot = value.filter(|value| value.is_finite()).or(*slot);
}

/// The series of the first of `names` that has any.
fn tracks<'a>(session: &'a Session, names: &[&str]) -> Vec<&'a Track> {
    let named = |name: &&str| session.tracks.iter().filter(|track| track.name == *name).collect();
    names.iter().map(named).find(|tracks: &Vec<_>| !tracks.is_empty()).unwrap_or_default()
}

/// A total is missing unless every series has a part in it.
fn fold(tracks: &[&Track], fold: Fold, window: Window) -> Option<f64> {
    let each = tracks.iter().map(|track| match fold {
        Fold::Mean | Fold::Sum => mean(values(window.inside(&track.samples))),
        Fold::Peak => values(window.inside(&track.samples)).reduce(f64::max),
        Fold::Rate => window.rate(&track.samples),
        Fold::Count => window.increase(&track.samples),
    });
    match fold {
        Fold::Mean => {
            let (mut sum, mut weights) = (0.0, 0.0);
            for (track, value) in tracks.iter().zip(each) {
                if let Some(value) = value {
                    sum += value * slices(&track.labels);
                    weights += slices(&track.labels);
                }
            }
            (weights > 0.0).then(|| sum / weights)
        }
        Fold::Peak => each.flatten().reduce(f64::max),
        Fold::Sum | Fold::Rate | Fold::Count => each.reduce(|a, b| Some(a? + b?)).flatten(),
    }
}

/// Sets those of `quantities` that the session has a series for.
fn add_quantities(point: &mut Point, session: &Session, quantities: &[Quantity]) {
    for quantity in quantities {
        let tracks = tracks(session, quantity.sources);
        if !tracks.is_empty() {
            let value = fold(&tracks, quantity.fold, Window::of(point));
            let whole = quantity.fold == Fold::Count;
            set(point, quantity.name, if whole { value.map(f64::round) } else { value });
        }
    }
}

fn add_efficiency(point: &mut Point, gpus: Option<u32>) {
    let tokens_per_s = point.output_tokens_per_s.filter(|rate| *rate > 0.0);
    if let Some(joules) = point.metrics.get("gpu_energy_joules").copied().flatten() {
        let watts = joules / point.window_seconds();
        set(point, "joules_per_output_token", tokens_per_s.map(|rate| watts / rate));
    }
    let per_gpu = tokens_per_s.zip(gpus).map(|(rate, gpus)| rate / f64::from(gpus));
    if gpus.is_some() {
        set(point, "output_tokens_per_s_per_gpu", per_gpu);
    }
}

/// Only the tokens of requests that met the SLO are worth paying for. The note says why there is no cost.
fn add_cost(point: &mut Point, per_hour: Option<f64>) -> Option<String> {
    let good_requests = point.goodput_per_s.zip(point.requests_per_s).map(|(good, all)| good / all);
    let good_tokens = point.metrics.get("slo_met_token_share").copied().flatten();
    let good_share = good_tokens.or(good_requests).unwrap_or(1.0);
    let rate = point.output_tokens_per_s.filter(|rate| *rate > 0.0);
    set(
        point,
        COST,
        per_hour.zip(rate).map(|(price, rate)| price / (rate * good_share * 3600.0) * 1e6),
    );
    let lack = match (per_hour, rate) {
        _ if point.metrics[COST].is_some() => return None,
        (None, _) => "the number of GPUs, or price_per_hour",
        (_, None) => "a token rate",
        _ => "tokens that met the SLO",
    };
    Some(format!("Missing {COST}: it needs {lack}."))
}
