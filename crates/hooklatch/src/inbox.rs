use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore};

use crate::endpoint::Endpoint;
use crate::layer::Uploads;
use crate::store::{self, Admission, NewEvent, Store};
use crate::worker::{Phase, Queue};
use crate::{Health, InboxLayer, IntoSecrets, Key, Rejection, StoreError, Worker};

/// How many bytes of verified events may wait for the store. Beyond it, senders get a 503.
const QUEUE_BYTES: usize = 96 << 20;

/// Accepts webhook deliveries into one store. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct Inbox(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Box<dyn Store>,
    pub(crate) endpoints: RwLock<Vec<Arc<Endpoint>>>,
    /// One for each partition of the store.
    pub(crate) queues: Vec<Queue>,
    queue_room: Arc<Semaphore>,
    pub(crate) uploads: Uploads,
    pub(crate) phase: Mutex<Phase>,
    /// Notified after every commit.
    pub(crate) progress: Notify,
}

/// Why an inbox cannot accept events now.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// The worker was never started.
    #[error(
        "the worker has not been started: call `worker.spawn(router)` or `worker.accept_only()`"
    )]
    NoWorker,
    /// The worker is shutting down, or has.
    #[error("the worker is shutting down")]
    ShuttingDown,
    /// The store cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Inbox {
    /// An inbox on `store`, and its worker. Deliveries get a 503 until the worker is started.
    #[must_use = "deliveries get a 503 until the worker is started"]
    pub fn new(store: impl Store) -> (Self, Worker) {
        let inbox = Self(Arc::new(Shared {
            queues: (0..store.partitions()).map(|_| Queue::default()).collect(),
            store: Box::new(store),
            endpoints: RwLock::default(),
            queue_room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            uploads: Uploads::default(),
            phase: Mutex::new(Phase::NotStarted),
            progress: Notify::new(),
        }));
        (inbox.clone(), Worker::new(inbox))
    }

    /// A layer for the routes of one sender. `secrets` is a [`Verifier`](crate::Verifier), or
    /// [`Secrets::per_tenant`](crate::Secrets::per_tenant).
    ///
    /// `endpoint` names it in keys, the store, metrics and the command line. Keep the name
    /// stable: under a new one, stored events wait and old keys are not recognised. Layers that
    /// are given the same name share their limits.
    pub fn layer(&self, endpoint: &str, secrets: impl IntoSecrets) -> InboxLayer {
        let secrets = secrets.into_secrets();
        let mut endpoints = self.0.endpoints.write();
        let index =
            endpoints.iter().position(|known| *known.name == *endpoint).unwrap_or(endpoints.len());
        if index == endpoints.len() {
            endpoints.push(Arc::new(Endpoint::new(
                endpoint,
                index,
                secrets.provider().failure_limit(),
            )));
        }
        InboxLayer::new(self.clone(), endpoints[index].clone(), secrets)
    }

    /// A readiness check: the worker is started, and the store can be written.
    ///
    /// A partitioned store counts as ready while any partition is, since every replica would
    /// report the same partial outage and leave no one to serve the rest.
    pub async fn ready(&self) -> Result<(), NotReady> {
        match self.0.phase() {
            Phase::NotStarted => return Err(NotReady::NoWorker),
            Phase::Stopping => return Err(NotReady::ShuttingDown),
            Phase::AcceptOnly | Phase::Working => {}
        }
        let probe = |partition| store::in_time(self.0.store.probe(partition));
        let probes = futures_util::future::join_all(self.partitions().map(probe)).await;
        Ok(probes.into_iter().reduce(Result::or).unwrap_or(Ok(()))?)
    }

    /// How each endpoint has been answering its sender, as this process has seen it.
    pub fn health(&self) -> Vec<Health> {
        self.0.endpoints.read().iter().map(|endpoint| endpoint.monitor.health()).collect()
    }

    /// Waits until every stored event is done or dead. It is woken by this inbox's worker.
    pub async fn idle(&self) -> Result<(), StoreError> {
        loop {
            let progress = self.0.progress.notified();
            if self.stats().await?.iter().all(|stats| stats.backlog() == 0) {
                return Ok(());
            }
            progress.await;
        }
    }

    pub(crate) fn partitions(&self) -> std::ops::Range<usize> {
        0..self.0.queues.len()
    }

    pub(crate) fn partition(&self, key: Key) -> usize {
        store::partition_of(key, self.0.queues.len())
    }

    /// Hands `event` to its partition's committer. Dropping the future does not take it back.
    pub(crate) async fn accept(
        &self,
        endpoint: &Endpoint,
        event: NewEvent,
    ) -> Result<Admission, Rejection> {
        if self.0.phase() == Phase::NotStarted {
            return Err(Rejection::NoWorker);
        }
        // The floor also bounds the number of events.
        let size = event.payload.size().clamp(1024, QUEUE_BYTES) as u32;
        let room = self
            .0
            .queue_room
            .clone()
            .try_acquire_many_owned(size)
            .map_err(|_| Rejection::Overloaded)?;
        let queue = &self.0.queues[self.partition(event.key)];
        let stored = queue.accept(endpoint.index, event, room).ok_or(Rejection::ShuttingDown)?;
        stored.await.map_err(|_| Rejection::StoreUnavailable)
    }
}

impl Shared {
    pub(crate) fn phase(&self) -> Phase {
        *self.phase.lock()
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("phase", &self.0.phase()).finish_non_exhaustive()
    }
}
