//! Latencies: kept exactly while they are few, and then counted in fine buckets.

use benchloom_results::Distribution;
use serde::{Deserialize, Serialize};

const EXACT_SAMPLES: usize = 4096;
/// Buckets per doubling, as a power of two. The middle of a bucket is within 0.05% of its samples.
const BUCKET_BITS: u32 = 10;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// A set of latencies in milliseconds. Merging two gives what one set of all their samples would have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    exact: Vec<f64>,
    /// Counts for each doubling of microseconds; one without samples is empty.
    octaves: Vec<Vec<u64>>,
    count: u64,
    sum: f64,
    squares: f64,
    min: f64,
    max: f64,
}

impl Samples {
    pub fn add(&mut self, sample: f64) {
        if !sample.is_finite() {
            return;
        }
        self.min = if self.count == 0 { sample } else { self.min.min(sample) };
        self.max = self.max.max(sample);
        self.count += 1;
        self.sum += sample;
        self.squares += sample * sample;
        self.store(sample);
    }

    fn store(&mut self, sample: f64) {
        if self.octaves.is_empty() && self.exact.len() < EXACT_SAMPLES {
            return self.exact.push(sample);
        }
        if !self.exact.is_empty() {
            self.spill();
        }
        self.count_in_bucket(sample);
    }

    fn spill(&mut self) {
        for sample in std::mem::take(&mut self.exact) {
            self.count_in_bucket(sample);
        }
    }

    fn count_in_bucket(&mut self, sample: f64) {
        let micros = (sample * 1e3 + 0.5) as u64;
        let octave = (u64::BITS - micros.leading_zeros()).saturating_sub(BUCKET_BITS);
        let bucket = (micros >> octave.saturating_sub(1)) as usize % BUCKETS;
        self.octave(octave as usize)[bucket] += 1;
    }

    fn octave(&mut self, index: usize) -> &mut [u64] {
        if self.octaves.len() <= index {
            self.octaves.resize(index + 1, Vec::new());
        }
        let octave = &mut self.octaves[index];
        if octave.is_empty() {
            octave.resize(BUCKETS, 0);
        }
        octave
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
        for sample in &other.exact {
            self.store(*sample);
        }
        for (index, counts) in
            other.octaves.iter().enumerate().filter(|(_, counts)| !counts.is_empty())
        {
            self.spill();
            for (mine, theirs) in self.octave(index).iter_mut().zip(counts) {
                *mine += theirs;
            }
        }
    }

    pub fn distribution(&self) -> Option<Distribution> {
        if self.octaves.is_empty() {
            return Distribution::from_millis(self.exact.iter().copied());
        }
        let count = self.count as f64;
        let percentile = |share: f64| {
            let rank = (count - 1.0) * share;
            let below = self.at_rank(rank.floor() as u64);
            let above = self.at_rank(rank.ceil() as u64);
            below + (above - below) * rank.fract()
        };
        let variance = (self.squares - self.sum * self.sum / count).max(0.0) / (count - 1.0);
        Some(Distribution {
            mean: self.sum / count,
            min: self.min,
            p50: percentile(0.5),
            p90: percentile(0.9),
            p95: percentile(0.95),
            p99: percentile(0.99),
            max: self.max,
            p1: Some(percentile(0.01)),
            p999: Some(percentile(0.999)),
            std_dev: Some(variance.sqrt()),
            count: Some(self.count),
        })
    }

    fn at_rank(&self, rank: u64) -> f64 {
        let mut seen = 0;
        for (octave, counts) in self.octaves.iter().enumerate() {
            for (bucket, count) in counts.iter().enumerate() {
                seen += count;
                if seen > rank {
                    let width = (1u64 << octave.saturating_sub(1)) as f64;
                    let low = (bucket + if octave == 0 { 0 } else { BUCKETS }) as f64 * width;
                    return ((low + (width - 1.0) / 2.0) / 1e3).clamp(self.min, self.max);
                }
            }
        }
        self.max
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    #[test]
    fn merged_shards_give_the_percentiles_of_all_samples() {
        for count in [10, 5000, 30_000] {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(count);
            let (mut all, mut shards) = (Vec::new(), [Samples::default(), Samples::default()]);
            for index in 0..count {
                // The second shard is smaller and slower, so averaged percentiles would be far off.
                let shard = usize::from(index % 10 == 0);
                let sample =
                    (random.random_range(5.0..11.0) + 4.0 * shard as f64).exp().round() / 1e3;
                shards[shard].add(sample);
                all.push(sample);
            }
            let mut merged = Samples::default();
            shards.iter().rev().for_each(|shard| merged.merge(shard));
            let figures = |of: Distribution| {
                [of.mean, of.min, of.p50, of.p95, of.p99, of.max, of.std_dev.unwrap()]
            };
            let exact = figures(Distribution::from_millis(all).unwrap());
            for (found, exact) in figures(merged.distribution().unwrap()).into_iter().zip(exact) {
                assert!((found / exact - 1.0).abs() < 0.0005, "{count}: {found} against {exact}");
            }
        }
    }

    #[test]
    fn memory_does_not_grow_with_the_count() {
        let mut samples = Samples::default();
        (0..200_000).for_each(|index| samples.add(50.0 + f64::from(index % 9000) / 1e3));
        assert_eq!(samples.exact.capacity() + samples.octaves.concat().len(), BUCKETS);
    }
}
