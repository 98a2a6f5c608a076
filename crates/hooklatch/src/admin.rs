//! Seeing and repairing what is stored. None of it needs a running worker.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::uri::PathAndQuery;
use http::{HeaderMap, Uri};

use crate::event;
use crate::layer::matches_pattern;
use crate::store::{Batch, Change, Fence, Position, Row, Update, Verdict, Work, in_time};
use crate::worker::Queue;
use crate::{Event, Inbox, Key, State, Stats, StoreError, meters};

/// The most rows that one page visits or one commit changes, so that no store call is slow.
const PAGE_ROWS: usize = 1000;

/// An unfinished event, as it is stored.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The event. Its `attempt` is the number of runs so far.
    pub event: Event,
    /// Where it stands.
    pub state: State,
    /// Why it last failed. It may quote the handler's answer, and so the payload.
    pub reason: Option<String>,
    /// The path and query that it was sent to.
    pub uri: Uri,
    /// Its headers, without credentials.
    pub headers: HeaderMap,
    /// Its body. Empty in a [`Page`].
    pub body: Bytes,
}

/// Which events to [`list`](Inbox::list). The default is the first 50 dead letters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Filter {
    /// Only events in this state.
    pub state: State,
    /// Only events of this endpoint.
    pub endpoint: Option<String>,
    /// Only events of this type, where `*` stands for any text.
    pub event_type: Option<String>,
    /// Continue after an earlier page.
    pub after: Option<Cursor>,
    /// The most events on the page, from 1 to 1,000.
    pub limit: usize,
}

/// One page of a listing. Dead letters are in order of death, and others in order of their next run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The events. Under a type filter a page can be short or empty and still have a `next`.
    pub records: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
}

/// A place in a listing. It prints and parses, so it can travel in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(Position);

/// Text that is not a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor from an earlier page")]
#[non_exhaustive]
pub struct ParseCursorError;

impl Inbox {
    /// Counts for each endpoint that has stored an event, by name. It also refreshes the gauges.
    pub async fn stats(&self) -> Result<Vec<Stats>, StoreError> {
        self.0.endpoints.read().iter().for_each(|endpoint| endpoint.monitor.refresh());
        let parts =
            try_join_all(self.partitions().map(|partition| in_time(self.0.store.stats(partition))))
                .await?;
        let mut totals: BTreeMap<String, Stats> = BTreeMap::new();
        for part in parts.into_iter().flatten() {
            let total = totals.entry(part.endpoint.clone()).or_default();
            *total = Stats {
                endpoint: part.endpoint,
                waiting: total.waiting + part.waiting,
                running: total.running + part.running,
                dead: total.dead + part.dead,
                done: total.done + part.done,
                oldest_waiting: total.oldest_waiting.max(part.oldest_waiting),
            };
        }
        for endpoint in self.0.endpoints.read().iter() {
            if !totals.contains_key(&*endpoint.name) {
                meters::publish(&Stats { endpoint: endpoint.name.to_string(), ..Stats::default() });
            }
        }
        totals.values().for_each(meters::publish);
        Ok(totals.into_values().collect())
    }

    /// One page of the events that match `filter`, without their bodies.
    pub async fn list(&self, filter: &Filter) -> Result<Page, StoreError> {
        let limit = filter.limit.clamp(1, PAGE_ROWS);
        let visit = if filter.event_type.is_some() { PAGE_ROWS } else { limit };
        let after = filter.after.map(|cursor| cursor.0);
        let position = |row: &Row| (row.due, row.key);

        // One row more than is visited shows whether another page follows.
        let mut rows: Vec<(Arc<str>, Row)> = Vec::new();
        for partition in self.partitions() {
            for endpoint in self.endpoints_in(partition).await? {
                if filter.endpoint.as_deref().is_none_or(|wanted| *wanted == *endpoint) {
                    let found = in_time(self.0.store.list(
                        partition,
                        &endpoint,
                        filter.state,
                        after,
                        visit + 1,
                    ))
                    .await?;
                    rows.extend(found.into_iter().map(|row| (endpoint.clone(), row)));
                    rows.sort_by_key(|(_, row)| position(row));
                    rows.truncate(visit + 1);
                }
            }
        }

        let mut page = Page { records: Vec::new(), next: None };
        let mut visited = None;
        for (count, (endpoint, row)) in rows.into_iter().enumerate() {
            if count == visit || page.records.len() == limit {
                page.next = visited.map(Cursor);
                break;
            }
            visited = Some(position(&row));
            let record = Record::new(endpoint, row);
            let has_type = |pattern| {
                record.event.event_type().is_some_and(|found| matches_pattern(pattern, found))
            };
            if filter.event_type.as_deref().is_none_or(has_type) {
                page.records.push(record);
            }
        }
        Ok(page)
    }

    /// One event with its body, unless it is done or unknown.
    pub async fn show(&self, key: Key) -> Result<Option<Record>, StoreError> {
        Ok(self.find(key).await?.map(|(endpoint, row)| Record::new(endpoint, row)))
    }

    /// Gives the dead letters among `keys` a fresh set of attempts, and returns how many there were.
    ///
    /// `path` replaces the stored path and query, for a route that has been renamed.
    pub async fn replay(
        &self,
        keys: &[Key],
        path: Option<PathAndQuery>,
    ) -> Result<usize, StoreError> {
        let revive = |head| Change::Set {
            state: State::Waiting,
            delay: Duration::ZERO,
            attempts: 0,
            lapses: 0,
            reason: None,
            head,
        };
        let mut replayed = 0;
        for keys in keys.chunks(PAGE_ROWS) {
            let mut changes = Vec::with_capacity(keys.len());
            for &key in keys {
                let head = match &path {
                    Some(path) => self.moved_head(key, path).await?,
                    None => None,
                };
                changes.push((key, revive(head)));
            }
            replayed += self.change_dead_letters(changes).await?;
            self.0.queues.iter().for_each(Queue::look_for_work);
        }
        Ok(replayed)
    }

    /// Deletes the dead letters among `keys` for good, and returns how many there were.
    ///
    /// A key is remembered for the rest of its retention, so a resend is still a duplicate.
    pub async fn purge(&self, keys: &[Key]) -> Result<usize, StoreError> {
        let mut purged = 0;
        for keys in keys.chunks(PAGE_ROWS) {
            purged += self
                .change_dead_letters(keys.iter().map(|key| (*key, Change::Remove)).collect())
                .await?;
        }
        Ok(purged)
    }

    async fn moved_head(&self, key: Key, path: &PathAndQuery) -> Result<Option<Bytes>, StoreError> {
        let found = self.find(key).await?;
        Ok(found.and_then(|(_, row)| event::with_path(&row.payload.head, path.as_str())))
    }

    /// A key does not show its endpoint, so each endpoint is offered the changes that are left.
    async fn change_dead_letters(&self, changes: Vec<(Key, Change)>) -> Result<usize, StoreError> {
        let mut by_partition: BTreeMap<usize, Vec<Update>> = BTreeMap::new();
        for (key, change) in BTreeMap::from_iter(changes) {
            by_partition.entry(self.partition(key)).or_default().push(Update {
                key,
                fence: Fence::Dead,
                change,
            });
        }
        let mut changed = 0;
        for (partition, mut left) in by_partition {
            for endpoint in self.endpoints_in(partition).await? {
                let work = Work { endpoint, updates: left.clone(), ..Work::default() };
                let batch = Arc::new(Batch { work: vec![work], ..Batch::default() });
                let receipts = in_time(self.0.store.commit(partition, batch)).await?;
                let mut applied = receipts.into_iter().flat_map(|receipt| receipt.verdicts);
                changed +=
                    left.extract_if(.., |_| applied.next() == Some(Verdict::Applied)).count();
            }
        }
        Ok(changed)
    }

    async fn find(&self, key: Key) -> Result<Option<(Arc<str>, Row)>, StoreError> {
        let partition = self.partition(key);
        for endpoint in self.endpoints_in(partition).await? {
            if let Some(row) = in_time(self.0.store.get(partition, &endpoint, key)).await? {
                return Ok(Some((endpoint, row)));
            }
        }
        Ok(None)
    }

    /// The endpoints that have unfinished events in `partition`.
    async fn endpoints_in(&self, partition: usize) -> Result<Vec<Arc<str>>, StoreError> {
        let stats = in_time(self.0.store.stats(partition)).await?;
        Ok(stats
            .into_iter()
            .filter(|stats| stats.backlog() + stats.dead > 0)
            .map(|stats| stats.endpoint.into())
            .collect())
    }
}

impl Record {
    /// A damaged head gives a record with empty facts, so that its body can still be rescued.
    pub(crate) fn new(endpoint: Arc<str>, row: Row) -> Self {
        let event = Event::stored(endpoint, row.key, row.attempts, &row.payload.head);
        let (uri, headers) = event.head.request().unwrap_or_default();
        Self { event, state: row.state, reason: row.reason, uri, headers, body: row.payload.body }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("event", &self.event)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

impl Filter {
    /// Sets [`state`](Self#structfield.state).
    #[must_use]
    pub fn state(self, state: State) -> Self {
        Self { state, ..self }
    }

    /// Sets [`endpoint`](Self#structfield.endpoint).
    #[must_use]
    pub fn endpoint(self, name: impl Into<String>) -> Self {
        Self { endpoint: Some(name.into()), ..self }
    }

    /// Sets [`event_type`](Self#structfield.event_type).
    #[must_use]
    pub fn event_type(self, pattern: impl Into<String>) -> Self {
        Self { event_type: Some(pattern.into()), ..self }
    }

    /// Sets [`after`](Self#structfield.after), as from [`Page::next`].
    #[must_use]
    pub fn after(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { after: cursor.into(), ..self }
    }

    /// Sets [`limit`](Self#structfield.limit).
    #[must_use]
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self { state: State::Dead, endpoint: None, event_type: None, after: None, limit: 50 }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.0, self.0.1)
    }
}

impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        let position =
            text.split_once('.').and_then(|(due, key)| due.parse().ok().zip(key.parse().ok()));
        position.map(Self).ok_or(ParseCursorError)
    }
}
