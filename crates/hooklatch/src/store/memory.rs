//! The store that lives and dies with the process.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Admission, Batch, Change, NewEvent, Payload, Position, Receipt, Row, State, Stats, Store,
    StoreError, Update, Work, async_trait, between, millis,
};
use crate::Key;

/// What a row and its index entries take beside the payload.
const ROW_OVERHEAD: usize = 384;

/// Keeps events in this process: for tests, and for events that may be lost.
///
/// **A crash loses every unfinished event and every key.** It follows tokio's clock, so a test
/// can pause time. Clones share the same events.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Memory>>);

struct Memory {
    started: Instant,
    queues: HashMap<Arc<str>, Queue>,
    /// When each finished key expires. A cache may evict, so unfinished events are not in it.
    finished: Cache<Key, i64, RandomState>,
    bytes: usize,
    max_bytes: usize,
}

#[derive(Default)]
struct Queue {
    events: HashMap<Key, Stored>,
    /// Indexed by state.
    by_due: [BTreeSet<Position>; 3],
    waiting_by_age: BTreeSet<Position>,
    done: u64,
}

struct Stored {
    row: Row,
    lease: u64,
    accepted: i64,
    expires: i64,
}

impl MemoryStore {
    /// A store for 128 MiB of unfinished events and the last 250,000 finished keys.
    pub fn new() -> Self {
        Self::with_capacity(128 << 20, 250_000)
    }

    /// A store that refuses new events past `bytes`, and forgets the oldest finished keys past `keys`.
    pub fn with_capacity(bytes: usize, keys: u64) -> Self {
        // The default policy may turn the newest key away, and that is the one a sender repeats.
        let finished = Cache::builder()
            .max_capacity(keys)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(RandomState::default());
        let memory = Memory {
            started: Instant::now(),
            queues: HashMap::default(),
            finished,
            bytes: 0,
            max_bytes: bytes,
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
        let mut memory = self.0.lock();
        if batch.work.is_empty() && memory.bytes + ROW_OVERHEAD > memory.max_bytes {
            return Err(StoreError::Unavailable("the memory store is full".into()));
        }
        let now = memory.now();
        Ok(batch.work.iter().map(|work| memory.apply(&batch, work, now)).collect())
    }

    async fn stats(&self, _: usize) -> Result<Vec<Stats>, StoreError> {
        let memory = self.0.lock();
        let stats = memory.queues.iter().map(|(endpoint, queue)| {
            let [waiting, running, dead] = queue.by_due.each_ref().map(|index| index.len() as u64);
            let oldest_waiting =
                queue.waiting_by_age.first().map(|(accepted, _)| between(*accepted, memory.now()));
            Stats {
                endpoint: endpoint.to_string(),
                waiting,
                running,
                dead,
                done: queue.done,
                oldest_waiting,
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
        let Some(queue) = memory.queues.get(endpoint) else { return Ok(Vec::new()) };
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let rows = queue.by_due[state as usize].range((from, Bound::Unbounded)).take(limit).map(
            |(_, key)| {
                let mut row = queue.events[key].row.clone();
                row.payload.body = Bytes::new();
                row
            },
        );
        Ok(rows.collect())
    }

    async fn get(&self, _: usize, endpoint: &str, key: Key) -> Result<Option<Row>, StoreError> {
        let memory = self.0.lock();
        Ok(memory
            .queues
            .get(endpoint)
            .and_then(|queue| queue.events.get(&key))
            .map(|stored| stored.row.clone()))
    }

    fn is_durable(&self) -> bool {
        false
    }
}

impl Memory {
    fn now(&self) -> i64 {
        millis(self.started.elapsed())
    }

    fn apply(&mut self, batch: &Batch, work: &Work, now: i64) -> Receipt {
        let known = self.queues.remove(&work.endpoint);
        let is_known = known.is_some();
        let mut queue = known.unwrap_or_default();
        let mut receipt = Receipt {
            applied: work
                .updates
                .iter()
                .map(|update| self.update(&mut queue, update, now))
                .collect(),
            ..Receipt::default()
        };

        for key in queue.due(now, work.claim) {
            if let Some(stored) = queue.take(key) {
                receipt.claimed.push(queue.lease(stored, batch, now));
            }
        }
        for event in &work.accepts {
            let admission = self.admit(&queue, event, work.backlog_limit, now);
            receipt.admissions.push(admission);
            if admission == Admission::New {
                let stored = Stored::new(event, now);
                self.bytes += stored.size();
                if receipt.claimed.len() < work.claim {
                    receipt.claimed.push(queue.lease(stored, batch, now));
                } else {
                    queue.put(stored);
                }
            }
        }

        receipt.next_due =
            queue.by_due[State::Waiting as usize].first().map(|(due, _)| between(now, *due));
        if is_known || !queue.events.is_empty() {
            self.queues.insert(work.endpoint.clone(), queue);
        }
        receipt
    }

    fn admit(&self, queue: &Queue, event: &NewEvent, backlog_limit: u64, now: i64) -> Admission {
        let backlog = queue.events.len() - queue.by_due[State::Dead as usize].len();
        if queue.events.contains_key(&event.key)
            || self.finished.get(&event.key).is_some_and(|expires| expires > now)
        {
            Admission::Duplicate
        } else if backlog as u64 >= backlog_limit
            || self.bytes + event.payload.size() + ROW_OVERHEAD > self.max_bytes
        {
            Admission::Full
        } else {
            Admission::New
        }
    }

    fn update(&mut self, queue: &mut Queue, update: &Update, now: i64) -> bool {
        let Some(mut stored) = queue.take(update.key) else { return false };
        if !update.fits(stored.row.state, stored.lease) {
            queue.put(stored);
            return false;
        }
        self.bytes -= stored.size();
        match update.change.clone() {
            Change::Remove => {
                queue.done += u64::from(stored.row.state == State::Running);
                if stored.expires > now {
                    self.finished.insert(update.key, stored.expires);
                }
            }
            Change::Set { state, delay, attempts, lapses, reason, head } => {
                let Row { key, reason: old_reason, payload, .. } = stored.row;
                let payload = Payload { head: head.unwrap_or(payload.head), body: payload.body };
                let reason = reason.or(old_reason);
                stored.row =
                    Row { key, state, due: now + millis(delay), attempts, lapses, reason, payload };
                self.bytes += stored.size();
                queue.put(stored);
            }
        }
        true
    }
}

impl Queue {
    fn due(&self, now: i64, limit: usize) -> Vec<Key> {
        let due =
            |state: State| self.by_due[state as usize].iter().take_while(|(due, _)| *due <= now);
        due(State::Running).chain(due(State::Waiting)).take(limit).map(|(_, key)| *key).collect()
    }

    fn lease(&mut self, mut stored: Stored, batch: &Batch, now: i64) -> Row {
        stored.lease = batch.lease;
        let row = &mut stored.row;
        row.lapses += u32::from(row.state == State::Running);
        row.attempts += 1;
        row.state = State::Running;
        row.due = now + millis(batch.lease_time);
        let row = row.clone();
        self.put(stored);
        row
    }

    fn put(&mut self, stored: Stored) {
        let Row { key, state, due, .. } = stored.row;
        self.by_due[state as usize].insert((due, key));
        if state == State::Waiting {
            self.waiting_by_age.insert((stored.accepted, key));
        }
        self.events.insert(key, stored);
    }

    fn take(&mut self, key: Key) -> Option<Stored> {
        let stored = self.events.remove(&key)?;
        self.by_due[stored.row.state as usize].remove(&(stored.row.due, key));
        self.waiting_by_age.remove(&(stored.accepted, key));
        Some(stored)
    }
}

impl Stored {
    fn new(event: &NewEvent, now: i64) -> Self {
        // The body may be a slice of a connection's much larger buffer, which it would keep alive.
        let payload = Payload {
            head: event.payload.head.clone(),
            body: Bytes::copy_from_slice(&event.payload.body),
        };
        let row = Row {
            key: event.key,
            state: State::Waiting,
            due: now,
            attempts: 0,
            lapses: 0,
            reason: None,
            payload,
        };
        Self { row, lease: 0, accepted: now, expires: now + millis(event.retention) }
    }

    fn size(&self) -> usize {
        self.row.payload.size() + ROW_OVERHEAD
    }
}
