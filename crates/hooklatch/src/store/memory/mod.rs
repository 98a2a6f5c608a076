//! The store that lives and dies with the process.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hooklatch_providers::Key;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::clock::{between, millis};
use super::table::{self, Found, Table};
use super::{
    Batch, NewEvent, Position, Receipt, Row, State, Stats, Store, StoreError, async_trait,
};
use crate::meters;
use crate::throttle::Throttle;

/// What a row and its index entries take beside the payload.
const ROW_OVERHEAD: usize = 384;

/// Keeps events in this process: for tests, and for events that may be lost.
///
/// **A crash loses every unfinished event and every key.** It follows tokio's clock, so a test
/// can pause time. Clones share the same events.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

struct Contents {
    started: Instant,
    endpoints: HashMap<Arc<str>, Events>,
    /// A cache may evict, so unfinished events are not in it.
    finished: Cache<Key, Finished, RandomState>,
    free_bytes: usize,
}

/// One endpoint's unfinished events.
#[derive(Default)]
struct Events {
    by_key: HashMap<Key, Stored>,
    /// Indexed by state.
    by_due: [BTreeSet<Position>; 3],
    waiting_by_age: BTreeSet<Position>,
    done: u64,
    /// It has stored an event, and was not only asked for one.
    is_used: bool,
}

/// A finished event's endpoint, and when its key expires.
type Finished = (Arc<str>, i64);

struct Stored {
    row: Row,
    accepted: i64,
    expires: i64,
    /// What it was charged when it was admitted.
    size: usize,
}

impl MemoryStore {
    /// A store for 128 MiB of unfinished events and the last 250,000 finished keys.
    pub fn new() -> Self {
        Self::with_capacity(128 << 20, 250_000)
    }

    /// A store that refuses new events past `bytes`, and forgets the oldest finished keys past `keys`.
    /// A key that is forgotten before its retention has passed is logged and counted.
    pub fn with_capacity(bytes: usize, keys: u64) -> Self {
        let (started, throttle) = (Instant::now(), Throttle::default());
        let on_eviction = move |_, (endpoint, expires): Finished, cause: RemovalCause| {
            if cause.was_evicted() && expires > millis(started.elapsed()) {
                meters::count_forgotten_key(&endpoint);
                if throttle.allows("forgotten") {
                    tracing::warn!(
                        endpoint = &*endpoint,
                        "the memory store holds {keys} keys, and forgets some before their retention \
                         has passed, so a duplicate can run again. Raise `MemoryStore::with_capacity`"
                    );
                }
            }
        };
        // The default policy may turn the newest key away, and that is the one a sender repeats.
        let finished = Cache::builder()
            .max_capacity(keys)
            .eviction_policy(EvictionPolicy::lru())
            .eviction_listener(on_eviction)
            .build_with_hasher(RandomState::default());
        let memory =
            Contents { started, endpoints: HashMap::default(), finished, free_bytes: bytes };
        Self(Arc::new(Mutex::new(memory)))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn commit(&self, _: usize, batch: Arc<Batch>) -> Result<Vec<Receipt>, StoreError> {
        let Contents { started, endpoints, finished, free_bytes } = &mut *self.0.lock();
        let now = millis(started.elapsed());
        let receipts = batch.work.iter().map(|work| {
            let rows = endpoints.entry(work.endpoint.clone()).or_default();
            let mut table =
                Transaction { endpoint: &work.endpoint, rows, finished, free_bytes, now };
            let Ok(receipt) = table::commit(&mut table, &batch, work, now);
            receipt
        });
        Ok(receipts.collect())
    }

    async fn probe(&self, _: usize) -> Result<(), StoreError> {
        if self.0.lock().free_bytes < ROW_OVERHEAD {
            return Err(StoreError::Unavailable("the memory store is full".into()));
        }
        Ok(())
    }

    async fn stats(&self, _: usize) -> Result<Vec<Stats>, StoreError> {
        let memory = self.0.lock();
        let now = millis(memory.started.elapsed());
        let stats = memory.endpoints.iter().filter(|(_, rows)| rows.is_used).map(|(name, rows)| {
            let [waiting, running, dead] = rows.by_due.each_ref().map(|index| index.len() as u64);
            let oldest_waiting =
                rows.waiting_by_age.first().map(|(accepted, _)| between(*accepted, now));
            Stats {
                endpoint: name.to_string(),
                waiting,
                running,
                dead,
                done: rows.done,
                oldest_waiting,
                warning: None,
            }
        });
        Ok(stats.collect())
    }

    async fn list(
        &self,
        _: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let memory = self.0.lock();
        let Some(rows) = memory.endpoints.get(endpoint) else { return Ok(Vec::new()) };
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let positions = rows.by_due[state as usize].range((from, Bound::Unbounded)).take(limit);
        let without_body = |(_, key): &Position| {
            let mut row = rows.by_key[key].row.clone();
            row.payload.body = Bytes::new();
            row
        };
        Ok(positions.map(without_body).collect())
    }

    async fn get(&self, _: usize, endpoint: &str, key: Key) -> Result<Option<Row>, StoreError> {
        let memory = self.0.lock();
        let stored = memory.endpoints.get(endpoint).and_then(|rows| rows.by_key.get(&key));
        Ok(stored.map(|stored| stored.row.clone()))
    }

    fn is_durable(&self) -> bool {
        false
    }
}

struct Transaction<'a> {
    endpoint: &'a Arc<str>,
    rows: &'a mut Events,
    finished: &'a Cache<Key, Finished, RandomState>,
    free_bytes: &'a mut usize,
    now: i64,
}

impl Table for Transaction<'_> {
    type Id = Key;
    type Error = Infallible;

    fn count(&self, state: State) -> u64 {
        self.rows.by_due[state as usize].len() as u64
    }

    fn knows(&mut self, event: &NewEvent) -> Result<bool, Infallible> {
        Ok(self.rows.by_key.contains_key(&event.key)
            || self.finished.get(&event.key).is_some_and(|(_, expires)| expires > self.now))
    }

    fn has_space_for(&self, event: &NewEvent) -> bool {
        event.payload.size() + ROW_OVERHEAD <= *self.free_bytes
    }

    fn find(&mut self, key: Key) -> Result<Option<Found<Self>>, Infallible> {
        Ok(self.rows.by_key.get(&key).map(|stored| (key, stored.row.clone())))
    }

    fn due(
        &mut self,
        state: State,
        time: i64,
        limit: usize,
    ) -> Result<Vec<Found<Self>>, Infallible> {
        let due = self.rows.by_due[state as usize].iter().take_while(|(due, _)| *due <= time);
        Ok(due.take(limit).map(|(_, key)| (*key, self.rows.by_key[key].row.clone())).collect())
    }

    fn next_due(&mut self) -> Result<Option<i64>, Infallible> {
        Ok(self.rows.by_due[State::Waiting as usize].first().map(|(due, _)| *due))
    }

    fn load(&mut self, _: Key, _: &mut Row) -> Result<(), Infallible> {
        Ok(())
    }

    fn insert(&mut self, event: &NewEvent, row: &Row) -> Result<(), Infallible> {
        let (mut row, size) = (row.clone(), event.payload.size() + ROW_OVERHEAD);
        // The body may be a slice of a connection's much larger buffer, which it would keep alive.
        row.payload.body = Bytes::copy_from_slice(&row.payload.body);
        *self.free_bytes -= size;
        self.rows.is_used = true;
        self.rows.put(Stored {
            row,
            accepted: self.now,
            expires: self.now + millis(event.retention),
            size,
        });
        Ok(())
    }

    fn write(&mut self, key: Key, _: State, row: &Row) -> Result<(), Infallible> {
        if let Some(stored) = self.rows.take(key) {
            self.rows.put(Stored { row: row.clone(), ..stored });
        }
        Ok(())
    }

    fn remove(&mut self, key: Key, was: State) -> Result<(), Infallible> {
        let Some(stored) = self.rows.take(key) else { return Ok(()) };
        *self.free_bytes += stored.size;
        self.rows.done += u64::from(was == State::Running);
        if stored.expires > self.now {
            self.finished.insert(key, (self.endpoint.clone(), stored.expires));
        }
        Ok(())
    }
}

impl Events {
    fn put(&mut self, stored: Stored) {
        let Row { key, state, due, .. } = stored.row;
        self.by_due[state as usize].insert((due, key));
        if state == State::Waiting {
            self.waiting_by_age.insert((stored.accepted, key));
        }
        self.by_key.insert(key, stored);
    }

    fn take(&mut self, key: Key) -> Option<Stored> {
        let stored = self.by_key.remove(&key)?;
        self.by_due[stored.row.state as usize].remove(&(stored.row.due, key));
        self.waiting_by_age.remove(&(stored.accepted, key));
        Some(stored)
    }
}
