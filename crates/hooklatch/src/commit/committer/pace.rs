//! When a commit is worth its fixed cost, which is that of several events.
//!
//! Left alone, commits would start as soon as there is one event or one free slot, and so stay small.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that work waits for more, whatever else happens.
const LONGEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pace {
    /// The commits in flight.
    pub(super) commits: usize,
    /// The accepts in those.
    accepts: usize,
    /// Until when a little work waits for more.
    pub(super) waits_until: Option<Instant>,
}

impl Pace {
    pub(super) fn started(&mut self, accepts: usize, now: Instant) {
        self.commits += 1;
        self.accepts += accepts;
        self.waits_until = Some(now + LONGEST_WAIT);
    }

    pub(super) fn ended(&mut self, accepts: usize, took: Duration, now: Instant) {
        self.commits -= 1;
        self.accepts -= accepts;
        if self.commits == 0 {
            // So small claims keep the store busy for a fifth of the time at most.
            self.waits_until = Some(now + LONGEST_WAIT.min(took * 4));
        }
    }

    /// Whether `accepts` are worth a commit: any if none is in flight, and else as many as each of those has.
    pub(super) fn is_enough(&self, accepts: usize) -> bool {
        accepts > 0 && accepts * self.commits >= self.accepts
    }

    pub(super) fn is_waiting(&self, now: Instant) -> bool {
        self.waits_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_commit_needs_as_many_accepts_as_those_in_flight() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        assert!(pace.is_enough(1) && !pace.is_enough(0) && !pace.is_waiting(now));
        pace.started(10, now);
        pace.started(20, now);
        assert!(pace.is_enough(15) && !pace.is_enough(14));
        assert!(pace.is_waiting(now) && !pace.is_waiting(now + LONGEST_WAIT));
    }

    #[test]
    fn a_small_claim_waits_in_proportion_to_the_last_commit() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        for (took, wait) in [(0, 0), (1, 4), (1000, 10)] {
            pace.started(0, now);
            pace.ended(0, Duration::from_millis(took), now);
            assert_eq!(pace.waits_until, Some(now + Duration::from_millis(wait)));
        }
    }
}
