//! What a store holds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hooklatch_providers::Key;

use crate::event::Event;

/// Where an event stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// Waiting for a free worker, for its entity, or for its next attempt.
    Waiting = 0,
    /// Leased to a worker.
    Running = 1,
    /// Failed for good. It stays until it is replayed or purged.
    Dead = 2,
    /// Handled. Only under [`keep`](crate::InboxLayer::keep) is more than its key left.
    Done = 3,
}

impl State {
    /// The state that is stored as `code`.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        [Self::Waiting, Self::Running, Self::Dead, Self::Done].get(usize::from(code)).copied()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Dead => "dead",
            Self::Done => "done",
        })
    }
}

/// A stored request. A store keeps both parts as they are.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload {
    /// Everything but the body.
    pub head: Bytes,
    /// The body.
    pub body: Bytes,
}

impl Payload {
    pub(crate) fn size(&self) -> usize {
        self.head.len() + self.body.len()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} + {} bytes)", self.head.len(), self.body.len())
    }
}

/// A stored event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Its idempotency key.
    pub key: Key,
    /// Its state.
    pub state: State,
    /// When it may run, when its lease lapses, or when it died or finished: milliseconds on the store's clock.
    /// A store may give a waiting row that is due any number that orders it.
    pub due: i64,
    /// The token of its lease while it is running, and otherwise 0.
    pub lease: u64,
    /// How often it has been leased.
    pub attempts: u32,
    /// How many leases in a row have lapsed.
    pub lapses: u32,
    /// Why it last failed.
    pub reason: Option<String>,
    /// The request.
    pub payload: Payload,
    /// Set by a claim, if an event about its entity with a later [time](super::Scope::time) is done.
    /// That one counts at least until its key expires.
    pub is_stale: bool,
    /// Set by a claim, if its handler's own transaction has finished it. It does not run again.
    pub is_finished: bool,
    /// What a kept event was [kept with](super::Keep::note).
    pub note: Bytes,
    /// What of it could not be read. A store returns such a row as best it can, and fails no call
    /// for it. A worker makes it a dead letter.
    pub damage: Option<String>,
}

impl Row {
    /// Its event, with the id, type, tenant and time that a store may want to index.
    pub fn event(&self, endpoint: Arc<str>) -> Event {
        Event::stored(endpoint, self.key, self.attempts, &self.payload.head)
    }

    /// The row of an event that was admitted at `now`, and waits.
    pub fn new(key: Key, payload: Payload, now: i64) -> Self {
        let state = State::Waiting;
        Self {
            key,
            state,
            due: now,
            lease: 0,
            attempts: 0,
            lapses: 0,
            reason: None,
            payload,
            is_stale: false,
            is_finished: false,
            note: Bytes::new(),
            damage: None,
        }
    }
}

/// A row's place in a listing: its `due`, then its key.
pub type Position = (i64, Key);

/// How many events one endpoint has in each state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The endpoint's name.
    pub endpoint: String,
    /// Events waiting for a free worker, for their entity, or for their next attempt.
    pub waiting: u64,
    /// Events leased to a worker.
    pub running: u64,
    /// Dead letters.
    pub dead: u64,
    /// Events handled since the store was created.
    pub done: u64,
    /// How long ago the oldest waiting event was accepted.
    pub oldest_waiting: Option<Duration>,
    /// Whether its handlers are paused.
    pub is_paused: bool,
    /// Trouble that the store sees coming, such as a server that is nearly full. A worker logs it.
    pub warning: Option<String>,
}

impl Stats {
    /// The counts of an endpoint that has no events.
    pub fn new(endpoint: impl Into<String>) -> Self {
        Self { endpoint: endpoint.into(), ..Self::default() }
    }

    /// Events that are waiting or running.
    pub fn backlog(&self) -> u64 {
        self.waiting + self.running
    }

    pub(crate) fn add(&mut self, part: Self) {
        self.waiting += part.waiting;
        self.running += part.running;
        self.dead += part.dead;
        self.done += part.done;
        self.oldest_waiting = self.oldest_waiting.max(part.oldest_waiting);
        self.is_paused |= part.is_paused;
        self.warning = self.warning.take().or(part.warning);
    }
}
