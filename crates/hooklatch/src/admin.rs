//! Seeing and repairing what is stored. None of it needs a running worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hooklatch_providers::Key;
use http::uri::PathAndQuery;

use crate::filter::{Cursor, Filter, Page};
use crate::inbox::Inbox;
use crate::record::Record;
use crate::store::{
    Batch, Change, Fence, Row, State, Stats, StoreError, Update, Verdict, Work, in_time,
    partition_of,
};
use crate::{event, gauges, pattern};

/// The most rows that one page visits or one commit changes, so that no store call is slow.
const PAGE_ROWS: usize = 1000;

impl Inbox {
    /// Counts for each endpoint that has stored an event, by name. It also refreshes the gauges.
    pub async fn stats(&self) -> Result<Vec<Stats>, StoreError> {
        let stats = self.writer.stats().await?;
        gauges::publish(&self.writer, &stats);
        Ok(stats)
    }

    /// What waits in this process's spool, and how many it has forwarded, for each endpoint. It also
    /// refreshes the spool's gauges, and works while the store is down.
    pub async fn spooled(&self) -> Result<Vec<Stats>, StoreError> {
        let Some(spool) = &self.spool else { return Ok(Vec::new()) };
        let stats = spool.stats().await?;
        gauges::publish_spool(&self.writer, &stats);
        Ok(stats)
    }

    /// One page of the events that match `filter`, without their bodies.
    pub async fn list(&self, filter: &Filter) -> Result<Page, StoreError> {
        let limit = filter.limit.clamp(1, PAGE_ROWS);
        let visit = if filter.event_type.is_some() { PAGE_ROWS } else { limit };
        let after = filter.after.map(|cursor| cursor.0);
        let position = |row: &Row| (row.due, row.key);

        // One row more than is visited shows whether another page follows.
        let mut rows: Vec<(Arc<str>, Row)> = Vec::new();
        for partition in self.writer.partitions() {
            for endpoint in self.endpoints_in(partition).await? {
                if filter.endpoint.as_deref().is_none_or(|wanted| *wanted == *endpoint) {
                    let found = in_time(self.writer.store.list(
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
                record.event.event_type().is_some_and(|found| pattern::matches(pattern, found))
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
            self.writer.partitions().for_each(|partition| self.writer.look_for_work(partition));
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

    /// A key shows neither its endpoint nor its entity, so each place is offered the changes that are left.
    async fn change_dead_letters(&self, changes: Vec<(Key, Change)>) -> Result<usize, StoreError> {
        let update = |(key, change)| Update { key, fence: Fence::Dead, change };
        let mut left: Vec<Update> = BTreeMap::from_iter(changes).into_iter().map(update).collect();
        let (total, partitions) = (left.len(), self.writer.partitions().len());
        // First where most events are, so that a partition that is down stops only its own.
        for is_own in [true, false] {
            for partition in self.writer.partitions() {
                let is_here = |update: &mut Update| {
                    (partition_of(update.key, partitions) == partition) == is_own
                };
                let offered = left.extract_if(.., is_here).collect();
                left.extend(self.change_in(partition, offered).await?);
            }
        }
        Ok(total - left.len())
    }

    /// Returns the updates that were not applied.
    async fn change_in(
        &self,
        partition: usize,
        mut left: Vec<Update>,
    ) -> Result<Vec<Update>, StoreError> {
        let endpoints =
            if left.is_empty() { Vec::new() } else { self.endpoints_in(partition).await? };
        for endpoint in endpoints {
            let work = Work { endpoint, updates: left.clone(), ..Work::default() };
            let batch = Arc::new(Batch { work: vec![work], ..Batch::default() });
            let receipts = in_time(self.writer.store.commit(partition, batch)).await?;
            let mut verdicts = receipts.into_iter().flat_map(|receipt| receipt.verdicts);
            left.retain(|_| verdicts.next() != Some(Verdict::Applied));
        }
        Ok(left)
    }

    async fn find(&self, key: Key) -> Result<Option<(Arc<str>, Row)>, StoreError> {
        for partition in self.writer.partitions_for(key) {
            for endpoint in self.endpoints_in(partition).await? {
                if let Some(row) = in_time(self.writer.store.get(partition, &endpoint, key)).await?
                {
                    return Ok(Some((endpoint, row)));
                }
            }
        }
        Ok(None)
    }

    /// The endpoints that have unfinished events in `partition`.
    async fn endpoints_in(&self, partition: usize) -> Result<Vec<Arc<str>>, StoreError> {
        let stats = in_time(self.writer.store.stats(partition)).await?;
        Ok(stats
            .into_iter()
            .filter(|stats| stats.backlog() + stats.dead > 0)
            .map(|stats| stats.endpoint.into())
            .collect())
    }
}
