//! A worker before it is started.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::context::{Callback, Context};
use super::isolation::Isolation;
use super::pool::Pool;
use super::routes::{Caller, Private, Routes};
use super::runs::Runs;
use super::shutdown::{Tasks, WorkerHandle};
use crate::commit::{self, Phase, Writer};
use crate::gauges;
use crate::record::Record;
use crate::spool::Spool;

/// The least time between two wake-ups by other processes, so that a busy one costs little.
const WAKE_INTERVAL: Duration = Duration::from_millis(20);

/// The background half of an [`Inbox`](crate::Inbox), not yet started.
#[must_use = "deliveries get a 503 until you call `spawn` or `accept_only`"]
pub struct Worker {
    writer: Arc<Writer>,
    spool: Option<Arc<Spool>>,
    lease_time: Duration,
    drain_timeout: Duration,
    on_dead_letter: Option<Callback>,
}

impl Worker {
    pub(crate) fn new(writer: Arc<Writer>, spool: Option<Arc<Spool>>) -> Self {
        let (lease_time, drain_timeout) = (Duration::from_secs(15), Duration::from_secs(20));
        Self { writer, spool, lease_time, drain_timeout, on_dead_letter: None }
    }

    /// How long an event stays with a worker that has stopped renewing it, from 100 ms to an hour.
    /// Default: 15 s. A handler may run for longer, since its lease is renewed.
    pub fn lease(mut self, time: Duration) -> Self {
        self.lease_time = time.clamp(Duration::from_millis(100), Duration::from_secs(3600));
        self
    }

    /// How long a shutdown lets running handlers finish, and the spool be forwarded. Default: 20 s.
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
    /// Handlers are polled on threads apart from the runtime's, so one that blocks delays no ack.
    ///
    /// `router` holds this inbox's routes under their full paths, with their layers and state. Leave
    /// out edge middleware such as auth and rate limits, since stored requests carry no credentials.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(self, router: impl Routes) -> WorkerHandle {
        self.start(Phase::Working, router.into_caller(Private))
    }

    /// Starts storing events for other processes to handle.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn accept_only(self) -> WorkerHandle {
        self.start(Phase::AcceptOnly, Box::new(|_| async { None }.boxed()))
    }

    fn start(self, phase: Phase, router: Caller) -> WorkerHandle {
        let Self { writer, spool, lease_time, drain_timeout, on_dead_letter } = self;
        let ended = CancellationToken::new();
        let context = Arc::new(Context {
            writer: writer.clone(),
            router,
            on_dead_letter,
            pool: Pool::new(),
            isolation: Isolation::new(),
            ended: ended.clone(),
        });
        writer.enter(phase);

        let (mut committers, mut helpers) = (JoinSet::new(), JoinSet::new());
        helpers.spawn(context.pool.clone().supervise());
        helpers.spawn(gauges::refresh(writer.clone(), phase == Phase::Working));
        if let Some(spool) = &spool {
            committers.spawn(spool.start());
            helpers.spawn(gauges::refresh_spool(writer.clone(), spool.clone()));
        }
        for partition in writer.partitions() {
            committers.spawn(commit::drive(
                writer.clone(),
                partition,
                Runs { context: context.clone(), partition },
                lease_time,
            ));
            if phase == Phase::Working {
                helpers.spawn(watch(writer.clone(), partition));
            }
        }
        WorkerHandle::new(
            writer,
            drain_timeout,
            Tasks { spool, committers, helpers, _callbacks: ended.drop_guard() },
        )
    }
}

async fn watch(writer: Arc<Writer>, partition: usize) {
    loop {
        writer.store.changed(partition).await;
        writer.look_for_work(partition);
        tokio::time::sleep(WAKE_INTERVAL).await;
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("lease", &self.lease_time).finish_non_exhaustive()
    }
}
