//! A measured window as a fixed number of bins, which widen as it grows.

use crate::measure::{Tally, Total};
use benchloom_wire::{Micros, seconds};
use serde::{Deserialize, Serialize};

const MAX_BINS: usize = 256;
/// A window's start can move by whole slices, each of which has a tally of its own.
pub(super) const BINS_PER_SLICE: usize = 16;

/// Work that the server has done. A request counts in step with its tokens, so that a window much
/// shorter than ten requests still has the right rates.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) tokens: f64,
    pub(crate) requests: f64,
}

impl Progress {
    fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.requests += other.requests;
    }
}

/// Latencies are in milliseconds, of the requests that ended in the bin.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bin {
    pub(crate) progress: Progress,
    pub(crate) ttft: Total,
    pub(crate) tpot: Total,
    pub(crate) e2e: Total,
}

impl Bin {
    fn merge(&mut self, other: &Self) {
        self.progress.add(other.progress);
        self.ttft.merge(other.ttft);
        self.tpot.merge(other.tpot);
        self.e2e.merge(other.e2e);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Timeline {
    /// When the first bin begins, on the point's clock.
    pub(crate) start: Micros,
    /// When the window ends, as far as is known.
    pub(crate) end: Micros,
    /// A bin is `1 << width_bits` microseconds wide.
    width_bits: u32,
    pub(super) bins: Vec<Bin>,
    /// One for each slice if `sliced`, or else one in all.
    tallies: Vec<Tally>,
    sliced: bool,
}

impl Timeline {
    /// A `sliced` one can drop its beginning later.
    pub(crate) fn new(start: Micros, end: Micros, sliced: bool) -> Self {
        Self { start, end, width_bits: 6, bins: Vec::new(), tallies: Vec::new(), sliced }
    }

    /// A copy without the tallies, which is cheap.
    pub(crate) fn outline(&self) -> Self {
        Self { bins: self.bins.clone(), tallies: Vec::new(), ..*self }
    }

    pub(crate) fn seconds(&self) -> f64 {
        seconds(self.end.saturating_sub(self.start))
    }

    /// The seconds of a bin that lie in the window.
    pub(super) fn bin_seconds(&self, index: usize) -> f64 {
        let from = self.start + ((index as Micros) << self.width_bits);
        seconds(self.end.saturating_sub(from).min(1 << self.width_bits))
    }

    /// The bin of a time. What ends after the window goes in its last bin.
    fn index(&mut self, at: Micros) -> usize {
        let offset = at.min(self.end.saturating_sub(1)).saturating_sub(self.start);
        while (offset >> self.width_bits) as usize >= MAX_BINS {
            self.widen();
        }
        let index = (offset >> self.width_bits) as usize;
        if self.bins.len() <= index {
            self.bins.resize(index + 1, Bin::default());
        }
        index
    }

    fn widen(&mut self) {
        self.width_bits += 1;
        self.bins = merged_in_pairs(std::mem::take(&mut self.bins), Bin::merge);
        self.tallies = merged_in_pairs(std::mem::take(&mut self.tallies), Tally::merge);
    }

    pub(crate) fn bin_at(&mut self, at: Micros) -> &mut Bin {
        let index = self.index(at);
        &mut self.bins[index]
    }

    pub(crate) fn tally_at(&mut self, at: Micros) -> &mut Tally {
        let index = self.index(at);
        let slice = if self.sliced { index / BINS_PER_SLICE } else { 0 };
        if self.tallies.len() <= slice {
            self.tallies.resize(slice + 1, Tally::default());
        }
        &mut self.tallies[slice]
    }

    /// Counts `each` for a chunk at `first_at`, and for one after each of the `gaps`.
    pub(crate) fn add_progress(&mut self, first_at: Micros, gaps: &[u32], each: Progress) {
        let mut at = first_at;
        for gap in std::iter::once(&0).chain(gaps) {
            at += Micros::from(*gap);
            if at >= self.start && at <= self.end {
                let index = self.index(at);
                self.bins[index].progress.add(each);
            }
        }
    }

    /// Ends the window.
    pub(crate) fn close(&mut self, end: Micros) {
        self.end = end.min(self.end).max(self.start);
        self.index(self.end);
    }

    pub(crate) fn has_success_after(&self, slices: usize) -> bool {
        self.tallies.iter().skip(slices).any(|tally| tally.ok > 0)
    }

    /// Starts the window this many slices later.
    pub(crate) fn drop_slices(&mut self, slices: usize) {
        let bins = slices * BINS_PER_SLICE;
        self.start += (bins as Micros) << self.width_bits;
        self.bins.drain(..bins.min(self.bins.len()));
        self.tallies.drain(..slices.min(self.tallies.len()));
    }

    /// Adds another shard's view of the same window.
    pub(crate) fn merge(&mut self, mut other: Self) {
        while self.width_bits != other.width_bits {
            if self.width_bits < other.width_bits { self.widen() } else { other.widen() }
        }
        self.end = self.end.max(other.end);
        self.bins.resize(self.bins.len().max(other.bins.len()), Bin::default());
        for (mine, theirs) in self.bins.iter_mut().zip(&other.bins) {
            mine.merge(theirs);
        }
        self.tallies.append(&mut other.tallies);
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut all = Tally::default();
        for tally in &self.tallies {
            all.merge(tally);
        }
        all
    }

    pub(crate) fn progress(&self) -> Progress {
        let mut all = Progress::default();
        for bin in &self.bins {
            all.add(bin.progress);
        }
        all
    }
}

fn merged_in_pairs<T>(items: Vec<T>, merge: fn(&mut T, &T)) -> Vec<T> {
    let mut items = items.into_iter();
    let next_pair = || {
        let mut first = items.next()?;
        if let Some(second) = items.next() {
            merge(&mut first, &second);
        }
        Some(first)
    };
    std::iter::from_fn(next_pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tokens_inside_the_window_count() {
        let mut timeline = Timeline::new(1_000_000, 3_000_000, false);
        timeline.add_progress(50_000, &[100_000; 39], Progress { tokens: 2.0, requests: 0.025 });
        timeline.close(9_000_000);
        let progress = timeline.progress();
        assert_eq!((timeline.seconds(), progress.tokens), (2.0, 40.0));
        assert!((progress.requests - 0.5).abs() < 1e-9);
    }

    #[test]
    fn dropped_slices_take_their_requests_with_them() {
        let mut timeline = Timeline::new(0, Micros::MAX, true);
        for at in (0..100_000_000).step_by(10_000) {
            timeline.tally_at(at).ok += 1;
        }
        timeline.close(100_000_000);
        timeline.drop_slices(3);
        assert!(timeline.bins.len() <= MAX_BINS && timeline.start > 20_000_000);
        assert_eq!(timeline.tally().ok, (100_000_000 - timeline.start) / 10_000);
    }
}
