//! Times on a store's clock, which counts milliseconds.

use std::time::Duration;

/// A duration on a store's clock. The cap of a century keeps sums exact, in Lua's floats too.
pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(100 * 365 * 24 * 3600 * 1000) as i64
}

/// The time from `earlier` to `later`, or zero.
#[cfg(any(feature = "memory", feature = "postgres", feature = "redis", feature = "sqlite"))]
pub(super) fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

/// A time on a clock that follows the system's.
#[cfg(any(feature = "redis", feature = "sqlite"))]
pub(super) fn system_time(time: i64) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + between(0, time)
}

/// A clock that follows the system's, and never runs backwards. `prelude.lua` has the same rule.
///
/// When the system's time is set back, this one carries on from where it was, so that no lease or
/// retry waits for the lost time to pass again. When that is put right, this one does not jump
/// ahead with it, which would expire keys early.
#[cfg(feature = "sqlite")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Clock {
    pub(super) now: i64,
    /// How far it is ahead of the system's.
    pub(super) offset: i64,
}

#[cfg(feature = "sqlite")]
impl Clock {
    /// While it is ahead, a longer step of the system's time is taken for a correction.
    const LONGEST_STEP: i64 = 60_000;

    /// The reading that follows this one, when the system's time is `system`.
    pub(super) fn at(self, system: i64) -> Self {
        let step = system + self.offset - self.now;
        let now = match step {
            _ if system >= self.now => system,
            0..=Self::LONGEST_STEP => self.now + step,
            _ => self.now,
        };
        Self { now, offset: now - system }
    }

    /// Whether it must be stored even if nothing else is, lest idle time pass for a correction.
    pub(super) fn must_replace(self, stored: Self) -> bool {
        self.offset != stored.offset
            || self.offset > 0 && self.now - stored.now > Self::LONGEST_STEP / 2
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;

    const DAYS_40: i64 = 40 * 86_400_000;
    const START: Clock = Clock { now: 100 * DAYS_40, offset: 0 };

    #[test]
    fn a_time_that_is_set_back_and_put_right_leaves_no_trace() {
        let behind = START.at(START.now - DAYS_40).at(START.now - DAYS_40 + 3000);
        assert_eq!(behind, Clock { now: START.now + 3000, offset: DAYS_40 });
        assert_eq!(behind.at(START.now + 3500), Clock { now: START.now + 3500, offset: 0 });
        assert_eq!(behind.at(START.now + 2000), Clock { now: START.now + 3000, offset: 1000 });
    }

    #[test]
    fn it_keeps_running_while_it_is_ahead_and_idle() {
        let mut stored = START.at(START.now - DAYS_40);
        for second in 1..=600 {
            let reading = stored.at(START.now - DAYS_40 + second * 1000);
            assert_eq!(reading.now, START.now + second * 1000);
            stored = if reading.must_replace(stored) { reading } else { stored };
        }
    }
}
