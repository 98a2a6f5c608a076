//! Stopping in stages: stop claiming, drain, cancel, flush.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Phase;
use crate::{Inbox, Stats};

/// How long the last results may take to be written: one store call, and a little more.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A started [`Worker`](crate::Worker). Dropping this leaves it running.
#[derive(Debug)]
pub struct WorkerHandle {
    pub(super) inbox: Inbox,
    pub(super) drain_timeout: Duration,
    pub(super) committers: Vec<JoinHandle<()>>,
    pub(super) helpers: Vec<JoinHandle<()>>,
}

/// What a shutdown could not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ShutdownError {
    /// The store or a handler did not respond. Nothing is lost, but some events may run again.
    #[error("the last results were not stored in time, so some events may run again")]
    NotFlushed,
    /// This many events were unfinished in a store that dies with the process.
    #[error("{0} unfinished event(s) are abandoned, because the store is not durable")]
    Abandoned(u64),
}

impl WorkerHandle {
    /// Stops claiming, lets running handlers finish until the
    /// [drain timeout](crate::Worker::drain_timeout), and gives the rest back to the store without
    /// using up an attempt.
    ///
    /// Call it once the server has stopped: later deliveries get a 503. With a store that is not
    /// durable, it first works through the backlog.
    pub async fn shutdown(mut self) -> Result<(), ShutdownError> {
        let shared = &self.inbox.0;
        tracing::info!("the worker is draining");
        if timeout(self.drain_timeout, self.drain()).await.is_err() {
            tracing::warn!("the drain timeout has passed: cancelling the handlers that still run");
        }

        *shared.phase.lock() = Phase::Stopping;
        for queue in &shared.queues {
            let mut mail = queue.mail.lock();
            (mail.refuses_accepts, mail.is_closed) = (true, true);
            queue.bell.notify_one();
        }
        let flushed = timeout(FLUSH_TIMEOUT, join_all(&mut self.committers)).await;
        self.committers.iter().chain(&self.helpers).for_each(JoinHandle::abort);
        // The helpers hold the store, which the caller may be about to reopen.
        join_all(self.helpers).await;

        if !shared.store.is_durable() {
            let abandoned = self.inbox.stats().await.iter().flatten().map(Stats::backlog).sum();
            if abandoned > 0 {
                return Err(ShutdownError::Abandoned(abandoned));
            }
        }
        let is_flushed = flushed.is_ok_and(|ends| ends.iter().all(Result::is_ok));
        if is_flushed { Ok(()) } else { Err(ShutdownError::NotFlushed) }
    }

    async fn drain(&self) {
        let shared = &self.inbox.0;
        if !shared.store.is_durable() && shared.phase() == Phase::Working {
            shared.queues.iter().for_each(|queue| queue.mail.lock().refuses_accepts = true);
            // What this leaves undone is counted at the end.
            let _ = self.inbox.idle().await;
        }
        *shared.phase.lock() = Phase::Stopping;
        loop {
            let progress = shared.progress.notified();
            if shared.endpoints.read().iter().all(|endpoint| endpoint.slots.taken() == 0) {
                return;
            }
            progress.await;
        }
    }
}
