//! Seeded trials of stop-when-settled on a model of a batching server.
//!
//! The server decodes all its streams in steps, and prefills between them. Its speed wanders with a
//! memory of some seconds, and it starts up to 40% slow. The load is `profile1`: 1,000 tokens out,
//! a ramp of 35 s and at most 275 s.

use super::{Looks, Progress, Settling, Timeline};
use crate::{native::traffic::Random, workload::Settle};
use benchloom_results::{Latency, Metric, Statistic};
use benchloom_wire::Micros;
use rand::Rng;
use rand_distr::StandardNormal;
use std::collections::VecDeque;

const RAMP_S: f64 = 35.0;
const DURATION_S: f64 = 275.0;
const OUTPUT_TOKENS: u64 = 1000;
/// The model advances this many decode steps at a time.
const STRIDE: u64 = 5;
const PREFILL_S: f64 = 0.025;
const NOISE: f64 = 0.05;
const METRICS: [Metric; 2] =
    [Metric::OutputTokensPerS, Metric::Latency(Latency::Tpot, Statistic::Mean)];

fn step_seconds(streams: usize) -> f64 {
    0.007 + 0.00005 * streams as f64
}

/// Tokens per second and milliseconds per token, once the drift has gone and noise averages out.
fn long_run(streams: usize) -> [f64; 2] {
    let (count, tokens) = (streams as f64, OUTPUT_TOKENS as f64);
    let decoding = tokens * step_seconds(streams) + (count - 1.0) * PREFILL_S;
    [count * tokens / (decoding + PREFILL_S), 1e3 * decoding / tokens]
}

/// Runs one point; gives its seconds, and whether each interval held the long-run value.
fn trial(streams: usize, seed: u64) -> (f64, [bool; 2]) {
    let mut random = Random::new(&[streams as u64, seed]);
    let (drift, drift_s): (f64, f64) =
        (random.random_range(0.1..0.4), random.random_range(5.0..20.0));
    let memory_s: f64 = random.random_range(0.5..4.0);
    let at = |seconds: f64| (seconds * 1e6) as Micros;
    let mut timeline = Timeline::new(at(RAMP_S), at(DURATION_S), true);
    let mut settling = Settling::new(&Settle::default(), true);
    let (mut now, mut steps, mut wander) = (0.0, 0, 0.0);
    let mut running = VecDeque::new();
    loop {
        let slowness = (1.0 + drift * (-now / drift_s).exp()) * (1.0 + NOISE * wander);
        let began = now;
        while running.len() < streams.min(1 + (streams as f64 * now / RAMP_S) as usize) {
            now += PREFILL_S * slowness;
            running.push_back((now, 1e3 * (now - began), steps + OUTPUT_TOKENS));
        }
        now += STRIDE as f64 * step_seconds(running.len()) * slowness;
        steps += STRIDE;
        let kept = (-(now - began) / memory_s).exp();
        wander =
            kept * wander + (1.0 - kept * kept).sqrt() * random.sample::<f64, _>(StandardNormal);

        let tokens = running.len() as f64;
        let gaps = [at((now - began) / STRIDE as f64) as u32; STRIDE as usize - 1];
        timeline.add_progress(
            at(began),
            &gaps,
            Progress { tokens, requests: tokens / OUTPUT_TOKENS as f64 },
        );
        while let Some((first_token, ttft_ms, _)) =
            running.pop_front_if(|(.., last_step)| *last_step <= steps)
        {
            if first_token >= RAMP_S {
                let bin = timeline.bin_at(at(now));
                bin.ttft.add(Some(ttft_ms));
                bin.tpot.add(Some(1e3 * (now - first_token) / OUTPUT_TOKENS as f64));
                bin.e2e.add(Some(1e3 * (now - first_token + PREFILL_S)));
            }
        }
        if now >= DURATION_S || settling.is_due(at(now - RAMP_S)) {
            let mut window = timeline.outline();
            window.close(at(now));
            window.drop_slices(settling.warm_up_slices(&window));
            if now >= DURATION_S || settling.is_met(&window) {
                let covers = |index: usize| {
                    let estimate = window.estimate(&METRICS[index], Looks::Many, None).unwrap();
                    (estimate.low..=estimate.high).contains(&long_run(streams)[index])
                };
                // The last requests of the window still finish.
                let finishing_s = OUTPUT_TOKENS as f64 * long_run(streams)[1] / 1e3;
                return (now + finishing_s, [covers(0), covers(1)]);
            }
        }
    }
}

#[test]
fn settling_halves_the_time_and_its_intervals_cover_the_long_run_value() {
    const TRIALS: u64 = 100;
    let (mut all_seconds, mut all_covered) = (0.0, [0; 2]);
    let levels = [1, 50, 100, 200, 300];
    for streams in levels {
        let trials: Vec<_> = (0..TRIALS).map(|seed| trial(streams, seed)).collect();
        let seconds: f64 = trials.iter().map(|trial| trial.0).sum();
        let covered = [0, 1].map(|index| trials.iter().filter(|trial| trial.1[index]).count());
        println!(
            "{streams} streams: {:.0} s, covered {covered:?} of {TRIALS}",
            seconds / TRIALS as f64
        );
        all_seconds += seconds;
        all_covered = [0, 1].map(|index| all_covered[index] + covered[index]);
    }
    let trials = (TRIALS as usize * levels.len()) as f64;
    let time_share = all_seconds / trials / DURATION_S;
    let coverage = all_covered.map(|covered| covered as f64 / trials);
    println!("{time_share:.3} of the fixed duration; coverage {coverage:?}");
    assert!(time_share <= 0.5 && coverage.iter().all(|share| *share >= 0.9));
}

#[test]
fn a_queue_that_keeps_growing_never_settles() {
    let settle = Settle { metrics: vec!["ttft_ms".into()], ..Settle::default() };
    let (settling, mut timeline) =
        (Settling::new(&settle, true), Timeline::new(0, Micros::MAX, true));
    for tenth in 1..=3000 {
        let bin = timeline.bin_at(tenth * 100_000);
        bin.ttft.add(Some(50.0 + tenth as f64));
        bin.e2e.add(Some(500.0 + tenth as f64));
        if tenth % 100 == 0 {
            let mut window = timeline.outline();
            window.close(tenth * 100_000);
            window.drop_slices(settling.warm_up_slices(&window));
            assert!(!settling.is_met(&window), "at {tenth}");
        }
    }
}
