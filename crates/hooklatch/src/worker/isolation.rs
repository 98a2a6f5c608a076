//! Events that may be what kills the process run one at a time, so that those which only ran beside
//! the culprit can finish.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// An isolated run waits this long, for the others to be given back before it can take them down.
pub(super) const PAUSE: Duration = Duration::from_millis(100);
/// The others all come back at the start of the next round. Spread over time, one of them would
/// often be on its way through a claim at the moment that the culprit strikes.
const ROUND_MILLIS: u64 = 500;

pub(super) struct Isolation {
    turn: Arc<Semaphore>,
    started: Instant,
}

impl Isolation {
    pub(super) fn new() -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), started: Instant::now() }
    }

    /// The one turn to run, or else how long until the next round.
    pub(super) fn take_turn(&self) -> Result<OwnedSemaphorePermit, Duration> {
        self.turn.clone().try_acquire_owned().map_err(|_| {
            let into_round = self.started.elapsed().as_millis() as u64 % ROUND_MILLIS;
            Duration::from_millis(ROUND_MILLIS - into_round)
        })
    }
}
