//! The task around a committer: it has the clock, the store and the log.

use std::hash::{BuildHasher, RandomState};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::committer::{Committer, Config, Plan};
use super::queue::{Phase, Queue};
use super::runner::Runner;
use super::writer::Writer;
use crate::store::{Receipt, StoreError, in_time};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Commits for one partition, until its queue is closed and all is written.
pub(crate) async fn drive(
    writer: Arc<Writer>,
    partition: usize,
    runner: impl Runner,
    lease_time: Duration,
) {
    let queue = &writer.queues[partition];
    let _closing = CloseOnDrop(queue);
    let config = Config {
        partition,
        partitions: writer.queues.len(),
        lease_time,
        // From the system, since tokens must differ between processes.
        seed: RandomState::new().hash_one(partition),
    };
    let mut committer = Committer::new(config, runner, Instant::now());
    let mut trouble = TroubleLog { writer: &writer, partition, logged_at: None, is_end_due: false };
    let mut in_flight = Vec::new();
    let mut alarm = pin!(sleep_until(Instant::now()));
    loop {
        // A store that never has to wait would otherwise keep this thread to itself.
        tokio::task::coop::consume_budget().await;
        let (inputs, now) = (queue.take(), Instant::now());
        committer.add_endpoints(&writer.endpoints.read(), now);
        committer.allow_in_flight(writer.store.commits_in_flight());
        committer.absorb(inputs, now);
        while let Some(plan) = committer.plan(now) {
            in_flight.push(Box::pin(commit(&writer, partition, plan)));
        }
        if committer.has_ended() {
            return;
        }

        queue.expect_runs(committer.will_look_soon(now));
        // Resetting a timer is slower than a spurious wake-up, so only move it earlier.
        let wake_at = committer.wake_at(now);
        if wake_at < alarm.deadline() || alarm.deadline() <= now {
            alarm.as_mut().reset(wake_at);
        }
        tokio::select! {
            biased;
            (plan, result) = first_of(&mut in_flight) => {
                trouble.note(result.as_ref().err());
                match result {
                    Ok(receipts) => committer.settle(plan, receipts, Instant::now()),
                    Err(_) => committer.fail(plan, Instant::now()),
                }
                writer.progress.notify_waiters();
            }
            // While no commit can start, inputs gather in the queue and cost no wake-up each.
            () = queue.wake.notified(), if committer.can_commit() => {}
            () = &mut alarm => {}
        }
    }
}

async fn commit(
    writer: &Writer,
    partition: usize,
    plan: Plan,
) -> (Plan, Result<Vec<Receipt>, StoreError>) {
    // The call itself is inside the guard, since a store may panic before it returns a future.
    let result = in_time(async { writer.store.commit(partition, plan.batch.clone()).await }).await;
    let checked = result.and_then(|receipts| match plan.is_answered_by(&receipts) {
        true => Ok(receipts),
        false => Err(StoreError::Unavailable("its receipts do not match the batch".into())),
    });
    (plan, checked)
}

/// Takes out the first of `futures` to end. `FuturesUnordered` would wake its task once more for each.
async fn first_of<F: Future + Unpin>(futures: &mut Vec<F>) -> F::Output {
    std::future::poll_fn(|context| {
        for at in 0..futures.len() {
            if let Poll::Ready(output) = Pin::new(&mut futures[at]).poll(context) {
                futures.swap_remove(at);
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}

/// However the task ends, requests are refused at once and the inbox is not ready.
struct CloseOnDrop<'a>(&'a Queue);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.enter(Phase::Closed);
        self.0.take();
    }
}

struct TroubleLog<'a> {
    writer: &'a Writer,
    partition: usize,
    logged_at: Option<Instant>,
    /// A failure was logged, and the recovery has not been.
    is_end_due: bool,
}

impl TroubleLog<'_> {
    fn note(&mut self, error: Option<&StoreError>) {
        let (partition, consequence) = (self.partition, self.writer.consequence);
        let queue = &self.writer.queues[partition];
        *queue.trouble.lock() = error.cloned();
        queue.is_failing.store(error.is_some(), Ordering::Relaxed);
        match error {
            Some(error) if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) => {
                (self.logged_at, self.is_end_due) = (Some(Instant::now()), true);
                tracing::error!(partition, "{error}. {consequence}");
            }
            None if std::mem::take(&mut self.is_end_due) => {
                tracing::info!(partition, "the store is available again");
            }
            _ => {}
        }
    }
}
