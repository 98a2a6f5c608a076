//! What a commit asks for, and what it reports.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Payload, Row, State};
use crate::Key;

/// A claim may stop early once the waiting events that it took hold this many bytes.
pub const CLAIM_BYTES: usize = 8 << 20;

/// One atomic step of a store.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The fencing token of every lease that this batch takes.
    pub lease: u64,
    /// How long those leases last.
    pub lease_time: Duration,
    /// At most one entry for each endpoint.
    pub work: Vec<Work>,
}

/// One endpoint's share of a batch, applied in this order: updates, accepts, claim.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// The endpoint's name.
    pub endpoint: Arc<str>,
    /// Applied one by one. They work on a full store.
    pub updates: Vec<Update>,
    /// Admitted one by one.
    pub accepts: Vec<NewEvent>,
    /// How many events may be waiting or running before an accept is [`Admission::Full`].
    pub backlog_limit: u64,
    /// How many events to lease, at most: first those whose lease has lapsed, then waiting events
    /// that are due, then the events just admitted. Each gains an attempt, and the first kind a lapse.
    pub claim: usize,
}

/// An event to store, unless its key is known.
#[derive(Clone, Debug)]
pub struct NewEvent {
    /// Its idempotency key.
    pub key: Key,
    /// How long from now the key stays known. It also stays known while its row exists.
    pub retention: Duration,
    /// The request.
    pub payload: Payload,
}

/// A change to one row, applied only if the fence holds.
#[derive(Clone, Debug)]
pub struct Update {
    /// The row's key.
    pub key: Key,
    /// The row must be running under this lease, lapsed or not. With `None` it must be dead.
    pub lease: Option<u64>,
    /// What to do to the row.
    pub change: Change,
}

/// What an [`Update`] does.
#[derive(Clone, Debug)]
pub enum Change {
    /// Deletes the row and its payload. A running row is counted as done.
    Remove,
    /// Overwrites the row's status. A row that stays running keeps its lease.
    Set {
        /// The new state.
        state: State,
        /// The row is due this long from now.
        delay: Duration,
        /// The new count of attempts.
        attempts: u32,
        /// The new count of lapses.
        lapses: u32,
        /// A new reason, never empty. `None` keeps the present one.
        reason: Option<String>,
        /// A new head for the payload. `None` keeps the present one.
        head: Option<Bytes>,
    },
}

/// What became of one [`Work`].
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    /// For each update, whether its fence held.
    pub applied: Vec<bool>,
    /// For each accept, what became of it.
    pub admissions: Vec<Admission>,
    /// The rows that are now running under the batch's lease.
    pub claimed: Vec<Row>,
    /// How long until the first waiting event is due, if there is one.
    pub next_due: Option<Duration>,
}

/// What became of a [`NewEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Stored, with its key.
    New,
    /// The key is known, perhaps from earlier in this batch. This holds on a full store too.
    Duplicate,
    /// There is no room. Nothing of it was stored, not even the key.
    Full,
}

impl Batch {
    /// The row of an event that this batch admitted and leased at once.
    #[cfg(any(feature = "redis", feature = "sqlite"))]
    pub(super) fn leased_row(&self, event: &NewEvent, now: i64) -> Row {
        Row {
            key: event.key,
            state: State::Running,
            due: now + super::millis(self.lease_time),
            attempts: 1,
            lapses: 0,
            reason: None,
            payload: event.payload.clone(),
        }
    }
}

impl Update {
    /// Whether the fence holds for a row in `state` that was last leased under `lease`.
    #[cfg(any(feature = "memory", feature = "sqlite"))]
    pub(super) fn fits(&self, state: State, lease: u64) -> bool {
        self.lease.map_or(state == State::Dead, |held| state == State::Running && held == lease)
    }
}
