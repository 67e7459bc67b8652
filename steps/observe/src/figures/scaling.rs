//! How each model's replicas followed its load.

use super::{Window, mean, note, routing, set, timeline, values};
use crate::{
    probes::replicas::{KV_USE, READY, RUNNING, WAITING, WANTED},
    recording::{Group, Sample, Session},
};
use benchloom_results::{BenchResult, Series};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

/// One model, from the start of the first load to the end of the last.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "ScalingFigures")]
pub(crate) struct Scaling {
    /// Ready replicas at the start.
    ready_at_start: u32,
    /// The most that were ready at once.
    ready_at_peak: u32,
    /// Ready replicas at the end.
    ready_at_end: u32,
    /// The most that the autoscaler asked for.
    wanted_at_peak: u32,
    /// From the start of the model's load until the autoscaler asked for another replica.
    seconds_to_decide: Option<f64>,
    /// From the start of the model's load until another replica was ready.
    seconds_to_scale: Option<f64>,
    /// The time that its pods held their GPUs, added up.
    replica_seconds: f64,
}

fn samples<'a>(session: &'a Session, lane: &str, name: &str) -> &'a [Sample] {
    let is_it = |track: &&crate::recording::Track| {
        track.name == name && track.labels.get("lane").is_some_and(|own| own == lane)
    };
    session.tracks.iter().find(is_it).map_or(&[], |track| &track.samples)
}

/// A count stands until its next sample, so the one before the window gives its first value.
fn steps(samples: &[Sample], window: Window) -> Vec<Sample> {
    let before =
        samples.iter().rfind(|(at, _)| *at < window.start).map(|(_, value)| (window.start, *value));
    before.into_iter().chain(window.inside(samples).iter().copied()).collect()
}

fn area(steps: &[Sample], end: f64) -> f64 {
    let ends = steps.iter().skip(1).map(|(at, _)| *at).chain([end]);
    steps.iter().zip(ends).map(|((from, value), to)| value * (to - from)).sum()
}

fn peak(steps: &[Sample]) -> Option<f64> {
    values(steps).reduce(f64::max)
}

fn summarize(session: &Session, lane: &str, span: Window, loaded_at: f64) -> Option<Scaling> {
    let [wanted, running, ready] =
        [WANTED, RUNNING, READY].map(|name| steps(samples(session, lane, name), span));
    let first_rise = |steps: &[Sample]| {
        let before = steps.first()?.1;
        Some(steps.iter().find(|(_, count)| *count > before)?.0 - loaded_at)
    };
    Some(Scaling {
        ready_at_start: ready.first()?.1 as u32,
        ready_at_peak: peak(&ready)? as u32,
        ready_at_end: ready.last()?.1 as u32,
        wanted_at_peak: peak(&wanted)? as u32,
        seconds_to_decide: first_rise(&wanted),
        seconds_to_scale: first_rise(&ready),
        replica_seconds: area(&running, span.end),
    })
}

/// Adds its lane's figures to each point and a note on each model. Gives the models and their series.
pub(crate) fn add(
    result: &mut BenchResult,
    session: &Session,
    span: Window,
) -> (IndexMap<String, Scaling>, Vec<Series>) {
    for point in &mut result.points {
        let (Some(lane), window) = (point.lane.clone(), Window::of(point)) else { continue };
        let of = |name| samples(session, &lane, name);
        let running = steps(of(RUNNING), window);
        set(point, "replicas_ready_peak", peak(&steps(of(READY), window)));
        set(point, "replica_seconds", running.first().map(|_| area(&running, window.end)));
        for name in [WAITING, KV_USE] {
            set(point, name, mean(values(window.inside(of(name)))));
        }
        routing::add(point, session, Some(&lane));
    }
    let mut models = IndexMap::new();
    let counted = session.tracks.iter().filter(|track| track.name == READY);
    for lane in counted.filter_map(|track| track.labels.get("lane")) {
        let own = result.points.iter().filter(|point| point.lane.as_ref() == Some(lane));
        let loaded_at = own.map(|point| Window::of(point).start).reduce(f64::min);
        let Some(scaling) = summarize(session, lane, span, loaded_at.unwrap_or(span.start)) else {
            continue;
        };
        note(result, describe(lane, &scaling));
        models.insert(lane.clone(), scaling);
    }
    models.sort_keys();
    let units =
        [(READY, "replicas"), (WANTED, "replicas"), (WAITING, "requests"), (KV_USE, "ratio")];
    let series = session.tracks.iter().filter_map(|track| {
        let (name, unit) = units.iter().find(|(name, _)| *name == track.name)?;
        let samples = span.inside(&track.samples).to_vec();
        Some(timeline::series(name, unit, Group::Server, track.labels.clone(), samples))
    });
    (models, series.collect())
}

fn describe(lane: &str, scaling: &Scaling) -> String {
    let Scaling {
        ready_at_start: start,
        ready_at_peak: peak,
        ready_at_end: end,
        replica_seconds,
        ..
    } = scaling;
    let rise = match scaling.seconds_to_scale {
        Some(seconds) => {
            format!("had another replica ready after {seconds:.0} s, and {peak} at most")
        }
        None => "got no other".into(),
    };
    format!(
        "{lane} began with {start} ready, {rise}, and ended with {end}: {replica_seconds:.0} replica-seconds."
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{recording::Track, testing::labels};

    #[test]
    fn times_count_from_the_load_and_a_starting_pod_costs_replica_seconds() {
        let track = |name: &str, samples: &[Sample]| Track {
            name: name.into(),
            labels: labels([("lane", "a")]),
            samples: samples.into(),
        };
        let tracks = vec![
            track(WANTED, &[(0.0, 1.0), (30.0, 3.0), (80.0, 1.0)]),
            track(RUNNING, &[(0.0, 1.0), (30.0, 3.0), (90.0, 1.0)]),
            track(READY, &[(0.0, 1.0), (50.0, 2.0), (60.0, 3.0), (80.0, 1.0), (200.0, 9.0)]),
        ];
        let (session, span) =
            (Session { tracks, ..Session::default() }, Window { start: 10.0, end: 100.0 });
        let expected = Scaling {
            ready_at_start: 1,
            ready_at_peak: 3,
            ready_at_end: 1,
            wanted_at_peak: 3,
            seconds_to_decide: Some(10.0),
            seconds_to_scale: Some(30.0),
            replica_seconds: 20.0 + 180.0 + 10.0,
        };
        assert_eq!(summarize(&session, "a", span, 20.0), Some(expected));
        assert_eq!(summarize(&session, "unsampled", span, 20.0), None);
    }
}
