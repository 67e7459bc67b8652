//! A point's clock, and the kernel's packet times on it.

use jiff::{SignedDuration, Timestamp};
use std::time::{Duration, Instant};

/// Microseconds since a point began, or a span of them.
pub type Micros = u64;

/// Two readings further apart than this were interrupted, and say little about the wall clock.
const UNINTERRUPTED: Micros = 5;

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

pub fn millis(span: Micros) -> f64 {
    span as f64 / 1e3
}

pub fn seconds(span: Micros) -> f64 {
    span as f64 / 1e6
}

/// Monotonic, so that a step of the wall clock is no latency.
pub struct Clock {
    origin: Instant,
    /// The wall clock's reading at `origin`. The kernel stamps packets by the wall clock.
    origin_unix_us: i64,
}

impl Clock {
    pub fn start() -> Self {
        let mut clock =
            Self { origin: Instant::now(), origin_unix_us: Timestamp::now().as_microsecond() };
        clock.follow_wall_clock();
        clock
    }

    /// A clock that reads zero at `start`, a moment that has just passed.
    pub fn started_since(start: Timestamp) -> Self {
        let since = Timestamp::now().duration_since(start).try_into().unwrap_or_default();
        let mut clock = Self::start();
        clock.origin = clock.origin.checked_sub(since).unwrap_or(clock.origin);
        clock.follow_wall_clock();
        clock
    }

    pub fn now(&self) -> Micros {
        micros(self.origin.elapsed())
    }

    pub fn started_at(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_micros(self.origin_unix_us)
    }

    /// Takes up any step that the wall clock has made.
    pub fn follow_wall_clock(&mut self) {
        for _ in 0..8 {
            let (before, wall, after) = (self.now(), Timestamp::now(), self.now());
            if after - before <= UNINTERRUPTED {
                self.origin_unix_us = wall.as_microsecond() - after.cast_signed();
                return;
            }
        }
    }

    /// When a packet arrived: by its stamp if that lies between `earliest` and `now`.
    pub fn arrival(&self, stamp_unix_us: Option<i64>, earliest: Micros, now: Micros) -> Micros {
        let stamped =
            stamp_unix_us.and_then(|stamp| Micros::try_from(stamp - self.origin_unix_us).ok());
        stamped.filter(|at| at + UNINTERRUPTED >= earliest).unwrap_or(now).min(now).max(earliest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_believed_only_where_it_is_possible() {
        let clock = Clock { origin: Instant::now(), origin_unix_us: 1_000_000 };
        let arrival = |stamp| clock.arrival(stamp, 100, 900);
        assert_eq!(arrival(Some(1_000_500)), 500);
        for impossible in [None, Some(5), Some(1_000_010), Some(2_000_000)] {
            assert_eq!(arrival(impossible), 900);
        }
    }
}
