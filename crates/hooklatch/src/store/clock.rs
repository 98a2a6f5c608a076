//! Times on a store's clock, which counts milliseconds.

use std::time::Duration;

/// A duration on a store's clock. The cap of a century keeps sums exact, in Lua's floats too.
pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(100 * 365 * 24 * 3600 * 1000) as i64
}

/// The time from `earlier` to `later`, or zero.
#[cfg(any(feature = "memory", feature = "redis", feature = "sqlite"))]
pub(super) fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}
