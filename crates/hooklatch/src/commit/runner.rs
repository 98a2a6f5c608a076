//! What a committer asks of whoever runs the events.

use std::sync::Arc;
use std::time::Duration;

use hooklatch_providers::Key;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::slots::Slot;
use crate::store::{Change, Fence, Row, Update, Verdict};

/// Runs events. No method may block or wait.
pub(crate) trait Runner {
    /// Dropping it cancels the run.
    type Run;

    /// Prepares a run, and says how long it may take. The run reports its end to the queue.
    fn start(&self, endpoint: &Arc<Endpoint>, row: Row, slot: Slot) -> (Self::Run, Duration);
    /// A new time limit for a run that has reached its own, if it had to wait for its turn.
    fn later_timeout(&self, _run: &Self::Run, _now: Instant) -> Option<Instant> {
        None
    }
    /// Sets going the runs that one commit has brought. It is urgent if a backlog waits behind them.
    fn dispatch(&self, is_urgent: bool);
    /// Asks a run to end. One that blocks its thread ends only later.
    fn stop(&self, run: &mut Self::Run, why: Stop);
    /// Says what a run's end means for its event.
    fn conclude(&self, run: Self::Run) -> Conclusion;
}

/// The right to decide what becomes of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub(crate) key: Key,
    pub(crate) token: u64,
}

/// Why a run is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    TimedOut,
    /// Its lease could not be renewed in time.
    Lapsed,
    /// The store says that its lease has ended.
    Taken,
    ShuttingDown,
}

pub(crate) struct Conclusion {
    pub(crate) change: Change,
    /// Called with what the store says of the change.
    pub(crate) on_written: Option<Box<dyn FnOnce(Verdict) + Send>>,
}

impl Lease {
    pub(crate) fn of(row: &Row) -> Self {
        Self { key: row.key, token: row.lease }
    }

    pub(super) fn update(self, change: Change) -> Update {
        Update { key: self.key, fence: Fence::Leased(self.token), change }
    }
}

impl From<Change> for Conclusion {
    fn from(change: Change) -> Self {
        Self { change, on_written: None }
    }
}
