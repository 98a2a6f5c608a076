//! The store that lives and dies with the process.

mod history;
mod lines;
mod rows;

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

use self::rows::{Events, Finished, ROW_OVERHEAD, Transaction};
use super::clock::{between, millis};
use super::{
    Batch, Position, Receipt, Row, Search, State, Stats, Store, StoreError, async_trait, steps,
};
use crate::meters;
use crate::throttle::Throttle;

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
    /// The most keys, and for each endpoint the most entities, that it remembers.
    most_keys: usize,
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
        let memory = Contents {
            started,
            endpoints: HashMap::default(),
            finished,
            free_bytes: bytes,
            most_keys: keys.try_into().unwrap_or(usize::MAX),
        };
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
        let Contents { started, endpoints, finished, free_bytes, most_keys } = &mut *self.0.lock();
        let now = millis(started.elapsed());
        let receipts = batch.work.iter().map(|work| {
            let rows = endpoints.entry(work.endpoint.clone()).or_default();
            let mut table =
                Transaction { endpoint: &work.endpoint, rows, finished, free_bytes, now };
            let Ok(receipt) = steps::commit(&mut table, &batch, work, now);
            table.rows.order.latest.trim(now, *most_keys);
            receipt
        });
        let receipts = receipts.collect();
        // History has only the space that unfinished events leave.
        while endpoints.values().map(|rows| rows.history.bytes).sum::<usize>() > *free_bytes {
            let histories = endpoints.values_mut().map(|rows| &mut rows.history);
            let Some(largest) = histories.max_by_key(|history| history.bytes) else { break };
            largest.oldest().map(|kept| kept.row.key).and_then(|key| largest.remove(key));
        }
        Ok(receipts)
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
        let stats =
            memory.endpoints.iter().filter(|(_, rows)| rows.arrivals > 0 || rows.is_paused).map(
                |(name, rows)| {
                    let [waiting, running, dead] =
                        rows.by_due.each_ref().map(|index| index.len() as u64);
                    let oldest_waiting =
                        rows.waiting_by_age.first().map(|(accepted, _)| between(*accepted, now));
                    Stats {
                        endpoint: name.to_string(),
                        waiting,
                        running,
                        dead,
                        done: rows.done,
                        oldest_waiting,
                        is_paused: rows.is_paused,
                        warning: None,
                    }
                },
            );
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
        let positions = rows
            .by_due
            .get(state as usize)
            .into_iter()
            .flat_map(|all| all.range((from, Bound::Unbounded)));
        Ok(positions.take(limit).map(|(_, key)| without_body(&rows.by_key[key].row)).collect())
    }

    async fn search(
        &self,
        _: usize,
        endpoint: &str,
        search: Search,
    ) -> Result<Vec<Row>, StoreError> {
        let memory = self.0.lock();
        let found = memory
            .endpoints
            .get(endpoint)
            .map(|rows| rows.history.search(&search, millis(memory.started.elapsed())));
        Ok(found.into_iter().flatten().map(without_body).collect())
    }

    async fn get(&self, _: usize, endpoint: &str, key: Key) -> Result<Option<Row>, StoreError> {
        let memory = self.0.lock();
        let Some(rows) = memory.endpoints.get(endpoint) else { return Ok(None) };
        Ok(rows.by_key.get(&key).map(|stored| &stored.row).or(rows.history.get(key)).cloned())
    }

    fn is_durable(&self) -> bool {
        false
    }
}

fn without_body(row: &Row) -> Row {
    let mut row = row.clone();
    row.payload.body = Bytes::new();
    row
}
