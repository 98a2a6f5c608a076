//! A store with its queues and endpoints: what an inbox, its layers and its worker all hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use hooklatch_providers::Key;
use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};

use super::endpoint::Endpoint;
use super::queue::{Accept, Phase, Queue, Refused, Waiter};
use super::runner::Lease;
use crate::budget::Reservation;
use crate::monitor::Monitor;
use crate::store::{Admission, NewEvent, Stats, Store, StoreError, in_time, partition_of};

pub(crate) struct Writer {
    pub(crate) store: Box<dyn Store>,
    pub(super) endpoints: RwLock<Vec<Arc<Endpoint>>>,
    /// One for each partition of the store.
    pub(super) queues: Arc<[Queue]>,
    /// Notified after every commit.
    pub(super) progress: Notify,
}

impl Writer {
    pub(crate) fn new(store: Box<dyn Store>) -> Self {
        let queues = (0..store.partitions()).map(|_| Queue::default()).collect();
        Self { store, endpoints: RwLock::default(), queues, progress: Notify::new() }
    }

    /// The endpoint of this name, which is added if it is new.
    pub(crate) fn endpoint(&self, name: &str, failure_limit: Option<u32>) -> Arc<Endpoint> {
        let mut endpoints = self.endpoints.write();
        if let Some(known) = endpoints.iter().find(|known| **known.name() == *name) {
            return known.clone();
        }
        let monitor = Monitor::new(name, failure_limit);
        let endpoint = Arc::new(Endpoint::new(monitor, endpoints.len(), self.queues.clone()));
        endpoints.push(endpoint.clone());
        endpoint
    }

    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.read().clone()
    }

    pub(crate) fn partitions(&self) -> Range<usize> {
        0..self.queues.len()
    }

    pub(crate) fn partition(&self, key: Key) -> usize {
        partition_of(key, self.queues.len())
    }

    /// Hands `event` to its partition's committer. Dropping the future does not take it back.
    pub(crate) async fn accept(
        &self,
        endpoint: &Endpoint,
        event: NewEvent,
        bytes: Option<Reservation>,
    ) -> Result<Admission, Refused> {
        let (reply, admission) = oneshot::channel();
        let queue = &self.queues[self.partition(event.key)];
        queue.accept(Accept {
            endpoint: endpoint.index,
            event,
            waiter: Waiter { reply, _bytes: bytes },
        })?;
        admission.await.map_err(|_| Refused::ShuttingDown)
    }

    /// Whether the store remembers `key`.
    pub(crate) async fn knows(&self, endpoint: &Endpoint, key: Key) -> Result<bool, Refused> {
        Ok(self.accept(endpoint, NewEvent::lookup(key), None).await? == Admission::Duplicate)
    }

    pub(crate) fn run_ended(&self, lease: Lease) {
        self.queues[self.partition(lease.key)].run_ended(lease.key, lease.token);
    }

    /// Makes a committer claim now, and not at its next poll.
    pub(crate) fn look_for_work(&self, partition: usize) {
        self.queues[partition].look_for_work();
    }

    /// The phase of the partition that is furthest on, since one whose committer died is closed.
    pub(crate) fn phase(&self) -> Phase {
        self.queues.iter().map(Queue::phase).max().unwrap_or_default()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.queues.iter().for_each(|queue| queue.enter(phase));
    }

    /// Succeeds if any partition can take an event.
    pub(crate) async fn probe(&self) -> Result<(), StoreError> {
        let probe = async |partition: usize| {
            in_time(self.store.probe(partition)).await?;
            self.queues[partition].trouble.lock().clone().map_or(Ok(()), Err)
        };
        let probes = join_all(self.partitions().map(probe)).await;
        probes.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Counts over all partitions, by endpoint.
    pub(crate) async fn stats(&self) -> Result<Vec<Stats>, StoreError> {
        let parts = self.partitions().map(|partition| in_time(self.store.stats(partition)));
        let mut totals: BTreeMap<String, Stats> = BTreeMap::new();
        for part in try_join_all(parts).await?.into_iter().flatten() {
            let total = totals.entry(part.endpoint.clone()).or_insert(Stats::new(part.endpoint));
            total.waiting += part.waiting;
            total.running += part.running;
            total.dead += part.dead;
            total.done += part.done;
            total.oldest_waiting = total.oldest_waiting.max(part.oldest_waiting);
            total.warning = total.warning.take().or(part.warning);
        }
        Ok(totals.into_values().collect())
    }

    /// Waits until every stored event is done or dead.
    pub(crate) async fn until_empty(&self) -> Result<(), StoreError> {
        loop {
            let progress = self.progress.notified();
            if self.stats().await?.iter().all(|stats| stats.backlog() == 0) {
                return Ok(());
            }
            progress.await;
        }
    }

    /// Waits until no handler runs in this process.
    pub(crate) async fn until_idle(&self) {
        for endpoint in self.endpoints() {
            endpoint.slots.until_idle().await;
        }
    }
}
