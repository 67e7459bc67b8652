//! A point's GPU figures, and the flags for GPUs that were unwell.

use super::{Window, add_quantities, fold, mean, set, tracks, values};
use crate::{
    catalogue::{self, Fold},
    recording::{Group, Session, Track},
    subject::{MIG_LABEL, card_of},
};
use benchloom_results::{Flag, Point};
use std::collections::BTreeSet;

const POWER_CAP: u64 = 0x4;
/// Hardware slowdown, software and hardware thermal slowdown, and the power brake.
const SLOWDOWN: u64 = 0x8 | 0x20 | 0x40 | 0x80;
const ALWAYS_LISTED: [&str; 4] =
    ["gpu_utilization_percent", "gpu_power_watts", "gpu_memory_used_mib", "gpu_energy_joules"];

/// Gives the number of GPUs that the figures are of.
pub(super) fn add(
    point: &mut Point,
    session: &Session,
    expected: Option<u32>,
    is_on_cpu: bool,
    notes: &mut Vec<String>,
) -> Option<u32> {
    let window = Window::of(point);
    for name in ALWAYS_LISTED {
        set(point, name, None);
    }
    add_xids(point, session, notes);
    let cards = match count_cards(session, window, expected) {
        Ok(cards) => cards,
        Err(_) if is_on_cpu || point.metrics[ALWAYS_LISTED[0]].is_some() => return None,
        Err(reason) => {
            point.flag(Flag::GpuMetricsMissing);
            notes.push(format!("GPU metrics are missing: {reason}."));
            return None;
        }
    };
    let complete = only_complete(session, window, cards);
    add_quantities(point, &complete, catalogue::GPU);
    add_energy(point, &complete);
    check_freshness(point, &complete, notes);
    add_throttling(point, session, notes);
    explain_missing(point, session, notes);
    Some(cards)
}

fn gpu_tracks(session: &Session) -> impl Iterator<Item = &Track> {
    session.tracks.iter().filter(|track| catalogue::is_gpu_metric(&track.name))
}

fn sampled(session: &Session, window: Window) -> impl Iterator<Item = &Track> {
    gpu_tracks(session).filter(move |track| !window.inside(&track.samples).is_empty())
}

fn cards_among<'a>(tracks: impl Iterator<Item = &'a Track>) -> u32 {
    tracks.map(|track| card_of(&track.labels)).collect::<BTreeSet<_>>().len() as u32
}

fn count_cards(session: &Session, window: Window, expected: Option<u32>) -> Result<u32, String> {
    let cards = cards_among(sampled(session, window));
    // A cluster counts each MIG instance as a GPU.
    let instances = sampled(session, window).filter(|track| track.labels.contains_key(MIG_LABEL));
    let instances = instances.map(|track| &track.labels).collect::<BTreeSet<_>>().len() as u32;
    let problem = session.problems.iter().find(|(group, _)| *group == Group::Gpu);
    match (cards, expected.filter(|_| !session.subject.simulated)) {
        (0, _) => Err(problem.map_or_else(
            || "no sample falls inside a point; run longer or sample more often".into(),
            |(_, problem)| problem.clone(),
        )),
        (_, Some(expected)) if cards != expected && instances != expected => {
            Err(format!("the model has {expected} GPUs, but the readings are of {cards}"))
        }
        _ => Ok(cards),
    }
}

/// Leaves out a metric that only some of the GPUs have in the window, which speaks for none.
fn only_complete(session: &Session, window: Window, cards: u32) -> Session {
    let mut tracks = Vec::new();
    for name in catalogue::gpu_metrics() {
        let named = || sampled(session, window).filter(|track| track.name == name);
        if cards_among(named()) >= cards {
            tracks.extend(named().cloned());
        }
    }
    Session { tracks, ..Session::default() }
}

/// An exporter repeats itself between its own updates, which may be 30 s apart, and for ever once it
/// has lost its host engine. A GPU's draw is never steady, so only a reading that differs is fresh.
fn fresh(track: &Track) -> Track {
    let mut track = track.clone();
    track.samples.dedup_by_key(|(_, value)| *value);
    track
}

/// The driver's own counter is exact, where the power gauge misses what happens between samples.
fn add_energy(point: &mut Point, session: &Session) {
    let window = Window::of(point);
    let counters = tracks(session, &[catalogue::ENERGY_MILLIJOULES]);
    let counters: Vec<_> = counters.into_iter().map(fresh).collect();
    let counted = fold(&counters.iter().collect::<Vec<_>>(), Fold::Rate, window);
    // Beside a counter that stood still, the gauge shows a time before the point.
    let is_frozen = counters.iter().any(|track| window.inside(&track.samples).is_empty());
    let gauged = point.metrics["gpu_power_watts"].filter(|_| !is_frozen);
    let watts = counted.map(|milliwatts| milliwatts / 1e3).or(gauged);
    set(point, "gpu_energy_joules", watts.map(|watts| watts * window.seconds()));
}

fn check_freshness(point: &mut Point, session: &Session, notes: &mut Vec<String>) {
    let window = Window::of(point);
    let gauges = tracks(session, &[catalogue::POWER_WATTS, catalogue::UTILIZATION]);
    let changing = tracks(session, catalogue::ALWAYS_CHANGING);
    if gauges.iter().any(|track| window.is_sparse(&track.samples)) {
        point.flag(Flag::GpuMetricsSparse);
        notes.push(
            "Some points have few fresh GPU readings; run longer or sample more often.".into(),
        );
    } else if changing.iter().any(|track| window.is_sparse(&fresh(track).samples)) {
        point.flag(Flag::GpuMetricsSparse);
        notes.push(
            "The GPU readings of some points hardly changed, so they may be from an earlier time: the exporter has stalled, or collects too seldom for points this short.".into(),
        );
    }
}

fn add_throttling(point: &mut Point, session: &Session, notes: &mut Vec<String>) {
    let window = Window::of(point);
    let reasons = tracks(session, catalogue::THROTTLE_REASONS);
    let all_of = |name| tracks(session, &[name]);
    let for_heat: Vec<_> = catalogue::thermal_violations().flat_map(all_of).collect();
    let for_power: Vec<_> = catalogue::POWER_VIOLATIONS.into_iter().flat_map(all_of).collect();
    for (flag, mask, counters) in
        [(Flag::GpuThrottled, SLOWDOWN, &for_heat), (Flag::GpuPowerCapped, POWER_CAP, &for_power)]
    {
        let readings = reasons.iter().flat_map(|track| values(window.inside(&track.samples)));
        let share = mean(readings.map(|bits| f64::from(bits as u64 & mask != 0)));
        if share.is_some() {
            set(point, &format!("{flag}_ratio"), share);
        }
        let violations = counters.iter().filter_map(|track| window.rate(&track.samples));
        if violations.chain(share).any(|amount| amount > 0.0) {
            point.flag(flag);
        }
    }
    if reasons.is_empty() && for_heat.is_empty() && !session.subject.simulated {
        notes.push(format!(
            "GPU throttling was not checked: add {} to the exporter's fields.",
            catalogue::THROTTLE_REASONS[0]
        ));
    }
}

fn explain_missing(point: &Point, session: &Session, notes: &mut Vec<String>) {
    let has_source = |name: &&str| {
        let quantity = catalogue::GPU.iter().find(|quantity| quantity.name == *name);
        quantity.is_some_and(|quantity| !tracks(session, quantity.sources).is_empty())
    };
    let others = catalogue::GPU.iter().map(|quantity| quantity.name).filter(has_source);
    let mut missing: BTreeSet<&str> = ALWAYS_LISTED.into_iter().chain(others).collect();
    missing.retain(|name| point.metrics.get(*name).copied().flatten().is_none());
    if missing.is_empty() {
        return;
    }
    let why = if gpu_tracks(session).any(|track| track.labels.contains_key(MIG_LABEL)) {
        "a MIG instance has no utilization or power of its own"
    } else {
        "not every GPU has fresh readings of that in each point"
    };
    notes.push(format!("Missing {}: {why}.", Vec::from_iter(missing).join(", ")));
}

/// DCGM shows the last error for ever, so only a change of code is a new one.
fn add_xids(point: &mut Point, session: &Session, notes: &mut Vec<String>) {
    let window = Window::of(point);
    let first_samples = gpu_tracks(session).filter_map(|track| track.samples.first());
    let watched_since = first_samples.map(|(at, _)| *at).fold(f64::INFINITY, f64::min);
    for track in tracks(session, &[catalogue::XID]) {
        // Some exporters add the series only with the first error.
        let Some((born, _)) = track.samples.first() else { continue };
        let times = gpu_tracks(session).flat_map(|track| &track.samples).map(|(at, _)| *at);
        let mut earlier = (times.filter(|at| at < born).fold(watched_since, f64::max), 0.0);
        for &(at, code) in &track.samples {
            let during = at > watched_since && at >= window.start && earlier.0 < window.end;
            if during && code != 0.0 && code != earlier.1 {
                point.flag(Flag::GpuXidError);
                let gpu = track.labels.get("gpu").map_or("?", String::as_str);
                notes.push(format!("GPU {gpu} reported XID error {code} at {}.", point.load));
            }
            earlier = (at, code);
        }
    }
}
