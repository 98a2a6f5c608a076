//! Finished events that a store keeps for a while.

use std::time::Duration;

use bytes::Bytes;

use super::row::Position;

/// How a finished event is kept. It is then a row that is [`Done`](super::State::Done), whose `due`
/// is when it finished. It may replace an earlier one with the same key.
///
/// History is never a reason to refuse an event. A store that runs short drops the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    /// For how long. With zero, the event is only removed.
    pub time: Duration,
    /// Hashes by which it can be found, or 0.
    pub labels: [u64; 2],
    /// It comes back as [`Row::note`](super::Row::note).
    pub note: Bytes,
    /// The handler's own transaction should have finished it. If that commit was lost, it waits again.
    pub expects_finished: bool,
}

/// Which kept events to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Search {
    /// Only those with this label. It must not take longer the more others there are.
    pub label: Option<u64>,
    /// Only those before this position.
    pub before: Option<Position>,
    /// Only those that finished at least this long ago.
    pub least_age: Duration,
    /// The most rows to return.
    pub limit: usize,
}

/// How many kept events one commit drops, beyond as many as it has updates.
#[cfg(any(feature = "memory", feature = "sqlite"))]
pub(super) const EXTRA_DROPS: usize = 500;

#[cfg(any(feature = "memory", feature = "sqlite"))]
impl Search {
    /// The position that every result is before.
    pub(super) fn end(&self, now: i64) -> Position {
        let by_age =
            (now - super::clock::millis(self.least_age) + 1, hooklatch_providers::Key([0; 16]));
        self.before.map_or(by_age, |before| before.min(by_age))
    }
}
