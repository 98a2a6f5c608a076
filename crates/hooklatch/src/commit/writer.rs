//! A store with its queues and endpoints: what an inbox, its layers and its worker all hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{join_all, try_join_all};
use hooklatch_providers::Key;
use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};

use super::endpoint::Endpoint;
use super::queue::{Accept, Phase, Queue, Refused, Waiter};
use super::runner::Lease;
use crate::budget::Reservation;
use crate::monitor::Monitor;
use crate::store::{
    Admission, Batch, NewEvent, Receipt, Stats, Store, StoreError, Work, in_time, partition_of,
};

pub(crate) struct Writer {
    pub(crate) store: Box<dyn Store>,
    pub(super) endpoints: RwLock<Vec<Arc<Endpoint>>>,
    /// One for each partition of the store.
    pub(super) queues: Arc<[Queue]>,
    /// Notified after every commit.
    pub(super) progress: Notify,
    /// What the log says that a failure of the store means.
    pub(super) consequence: &'static str,
}

/// An event on its way into a store.
#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) event: NewEvent,
    /// Its key in format 1, if that is another and the store may remember it.
    pub(crate) former_key: Option<Key>,
    pub(crate) bytes: Option<Arc<Reservation>>,
}

impl Writer {
    pub(crate) fn new(store: Box<dyn Store>, consequence: &'static str) -> Self {
        let queues = (0..store.partitions()).map(|_| Queue::default()).collect();
        Self { store, endpoints: RwLock::default(), queues, progress: Notify::new(), consequence }
    }

    /// The endpoint of this name, whose events this process runs. It is added if it is new.
    pub(crate) fn endpoint(&self, name: &str, failure_limit: Option<u32>) -> Arc<Endpoint> {
        let endpoint = self.accepting_endpoint(name);
        if !endpoint.is_served.swap(true, Ordering::Relaxed) {
            endpoint.monitor.set_failure_limit(failure_limit);
        }
        endpoint
    }

    /// The same, but a new one only stores events. A spool may hold some for a layer that is gone.
    pub(crate) fn accepting_endpoint(&self, name: &str) -> Arc<Endpoint> {
        let find =
            |all: &[Arc<Endpoint>]| all.iter().find(|known| **known.name() == *name).cloned();
        if let Some(known) = find(&self.endpoints.read()) {
            return known;
        }
        let mut all = self.endpoints.write();
        find(&all).unwrap_or_else(|| {
            let added = Endpoint::new(Monitor::new(name, None), all.len(), self.queues.clone());
            all.push_mut(Arc::new(added)).clone()
        })
    }

    /// Those whose events this process runs.
    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.read().iter().filter(|endpoint| endpoint.is_served()).cloned().collect()
    }

    pub(crate) fn partitions(&self) -> Range<usize> {
        0..self.queues.len()
    }

    pub(crate) fn partition(&self, event: &NewEvent) -> usize {
        partition_of(event.scope.entity.unwrap_or(event.key), self.queues.len())
    }

    /// Where the event `key` may be, the likeliest first. One with an entity can be anywhere.
    pub(crate) fn partitions_for(&self, key: Key) -> impl Iterator<Item = usize> {
        let own = partition_of(key, self.queues.len());
        [own].into_iter().chain(self.partitions().filter(move |other| *other != own))
    }

    /// Hands an event to its partition's committer. Dropping the future does not take it back.
    pub(crate) async fn offer(
        &self,
        endpoint: &Endpoint,
        offer: Offer,
    ) -> Result<Admission, Refused> {
        // The two keys may be in different partitions, so this cannot share the accept's commit.
        if let Some(key) = offer.former_key
            && self.accept(endpoint, NewEvent::lookup(key), None).await? == Admission::Duplicate
            // A store that was down at the start has only now shown whether it has such keys.
            && self.store.upgraded_at().is_some()
        {
            return Ok(Admission::Duplicate);
        }
        self.accept(endpoint, offer.event, offer.bytes).await
    }

    async fn accept(
        &self,
        endpoint: &Endpoint,
        event: NewEvent,
        bytes: Option<Arc<Reservation>>,
    ) -> Result<Admission, Refused> {
        let (reply, admission) = oneshot::channel();
        let queue = &self.queues[self.partition(&event)];
        queue.accept(Accept {
            endpoint: endpoint.index,
            event,
            waiter: Waiter { reply, _bytes: bytes },
        })?;
        admission.await.map_err(|_| Refused::ShuttingDown)
    }

    /// Whether the last commit in `partition` has failed.
    pub(crate) fn has_failed(&self, partition: usize) -> bool {
        self.queues[partition].trouble.lock().is_some()
    }

    /// Whether it has, or the present one has been found slow.
    pub(crate) fn is_failing(&self, partition: usize) -> bool {
        self.queues[partition].is_failing.load(Ordering::Relaxed)
    }

    pub(crate) fn note_slow(&self, partition: usize) {
        self.queues[partition].is_failing.store(true, Ordering::Relaxed);
    }

    /// Commits work that no request and no run waits for, past the committer.
    pub(crate) async fn repair(&self, partition: usize, work: Work) -> Result<Receipt, StoreError> {
        let batch = Arc::new(Batch { work: vec![work], ..Batch::default() });
        let receipts = in_time(self.store.commit(partition, batch)).await?;
        self.look_for_work(partition);
        Ok(receipts.into_iter().next().unwrap_or_default())
    }

    pub(crate) fn run_ended(&self, partition: usize, lease: Lease) {
        self.queues[partition].run_ended(lease.key, lease.token);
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
            totals.entry(part.endpoint.clone()).or_insert(Stats::new(&part.endpoint)).add(part);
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
