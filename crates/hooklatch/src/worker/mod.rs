//! The background side. Each partition of the store has a [`Queue`] that requests and finished
//! runs write to, and a committer that turns it into batches and starts a run for each claim.

mod call;
mod committer;
mod dead_letter;
mod queue;
mod routes;
mod run;
mod shutdown;
mod slots;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, StatusCode};
use http_body_util::Full;
use tokio::time::Instant;

pub(crate) use self::call::Call;
use self::committer::Committer;
pub(crate) use self::queue::Queue;
pub use self::routes::Routes;
pub use self::shutdown::{ShutdownError, WorkerHandle};
pub(crate) use self::slots::Slots;
use crate::endpoint::Endpoint;
use crate::{Inbox, Record};

/// How often the gauges that mirror the store are refreshed.
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// The least time between two wake-ups by other processes, so that a busy one costs little.
const WAKE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    NotStarted,
    AcceptOnly,
    Working,
    Stopping,
}

/// The background half of an [`Inbox`], not yet started.
#[must_use = "deliveries get a 503 until you call `spawn` or `accept_only`"]
pub struct Worker {
    inbox: Inbox,
    lease_time: Duration,
    drain_timeout: Duration,
    on_dead_letter: Option<Callback<Record, ()>>,
}

type Callback<I, O> = Box<dyn Fn(I) -> BoxFuture<'static, O> + Send + Sync>;

/// A started worker, as its tasks see it. The router holds the inbox, so the inbox cannot hold this.
struct Context {
    worker: Worker,
    /// Gives the router's status, or `None` for an error.
    router: Callback<Request<Full<Bytes>>, Option<StatusCode>>,
    /// An event that may have killed a process is running.
    has_suspect: AtomicBool,
    started: Instant,
}

impl Worker {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            lease_time: Duration::from_secs(15),
            drain_timeout: Duration::from_secs(20),
            on_dead_letter: None,
        }
    }

    /// How long an event stays with a worker that has stopped renewing it, from 100 ms to an hour.
    /// Default: 15 s. A handler may run for longer, since its lease is renewed.
    pub fn lease(mut self, time: Duration) -> Self {
        self.lease_time = time.clamp(Duration::from_millis(100), Duration::from_secs(3600));
        self
    }

    /// How long a shutdown lets running handlers finish. Default: 20 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }

    /// Calls `callback` once this worker has stored an event as a dead letter.
    ///
    /// It takes the place of one handler while it runs, for 30 s at most. A crash can skip it, so base
    /// alerts on the `hooklatch_stored_dead_letters` gauge.
    pub fn on_dead_letter<F>(
        mut self,
        callback: impl Fn(Record) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_dead_letter = Some(Box::new(move |record| callback(record).boxed()));
        self
    }

    /// Starts handling events, including those left from an earlier run.
    ///
    /// `router` holds this inbox's routes under their full paths, with their layers and state. Leave
    /// out edge middleware such as auth and rate limits, since stored requests carry no credentials.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(self, router: impl Routes) -> WorkerHandle {
        self.start(Phase::Working, Box::new(move |request| router.status_of(request)))
    }

    /// Starts storing events for other processes to handle.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn accept_only(self) -> WorkerHandle {
        self.start(Phase::AcceptOnly, Box::new(|_| async { None }.boxed()))
    }

    fn start(
        self,
        phase: Phase,
        router: Callback<Request<Full<Bytes>>, Option<StatusCode>>,
    ) -> WorkerHandle {
        let (inbox, drain_timeout) = (self.inbox.clone(), self.drain_timeout);
        let context = Arc::new(Context {
            worker: self,
            router,
            has_suspect: AtomicBool::new(false),
            started: Instant::now(),
        });
        *inbox.0.phase.lock() = phase;

        let partitions = inbox.partitions();
        let committers = partitions
            .clone()
            .map(|partition| tokio::spawn(Committer::new(context.clone(), partition).run()));
        let mut helpers = vec![tokio::spawn(refresh_gauges(inbox.clone()))];
        if phase == Phase::Working {
            helpers
                .extend(partitions.map(|partition| tokio::spawn(watch(inbox.clone(), partition))));
        }
        WorkerHandle { committers: committers.collect(), helpers, inbox, drain_timeout }
    }
}

impl Context {
    fn give_back(&self, endpoint: &Endpoint, slots: usize) {
        if slots > 0 {
            endpoint.slots.give_back(slots, |partition| {
                self.worker.inbox.0.queues[partition].bell.notify_one()
            });
        }
    }
}

async fn watch(inbox: Inbox, partition: usize) {
    loop {
        inbox.0.store.changed(partition).await;
        inbox.0.queues[partition].look_for_work();
        tokio::time::sleep(WAKE_INTERVAL).await;
    }
}

async fn refresh_gauges(inbox: Inbox) {
    loop {
        // The committers report a store that is down.
        let _ = inbox.stats().await;
        tokio::time::sleep(GAUGE_INTERVAL).await;
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("lease", &self.lease_time).finish_non_exhaustive()
    }
}
