//! The one task that writes to a partition. It plans a batch, commits it, and acts on the receipts.
//!
//! One commit is in flight at a time, and whatever arrives meanwhile shares the next. No accept
//! waits for a timer.

mod plan;
mod receipts;
mod recovery;

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use self::recovery::Outage;
use super::queue::{Accept, RunResult};
use super::run::Lease;
use super::{Context, Queue};
use crate::endpoint::Endpoint;
use crate::{Event, Key, store};

/// How often to look for lapsed leases, and for events that no one announced.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long results wait for an accept to share a commit with, so that they do not delay one.
const RESULT_LINGER: Duration = Duration::from_millis(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Committer {
    context: Arc<Context>,
    partition: usize,
    /// In the order of the inbox's endpoints.
    endpoints: Vec<Tracked>,
    running: HashMap<Key, Running>,
    /// Results taken from the queue. They stay here until a commit succeeds.
    results: Vec<RunResult>,
    flush_at: Option<Instant>,
    poll_at: Instant,
    renew_at: Instant,
    outage: Outage,
    tokens: fastrand::Rng,
}

struct Tracked {
    endpoint: Arc<Endpoint>,
    /// When its first waiting event is due.
    due_at: Option<Instant>,
}

struct Running {
    endpoint: usize,
    lease: Lease,
    event: Event,
    task: AbortHandle,
}

impl Committer {
    pub(super) fn new(context: Arc<Context>, partition: usize) -> Self {
        let now = Instant::now();
        Self {
            context,
            partition,
            endpoints: Vec::new(),
            running: HashMap::default(),
            results: Vec::new(),
            flush_at: None,
            poll_at: now,
            renew_at: now,
            outage: Outage::default(),
            // Seeded by the system, since tokens must differ between processes.
            tokens: fastrand::Rng::with_seed(RandomState::new().hash_one(partition)),
        }
    }

    pub(super) async fn run(mut self) {
        let inbox = self.context.worker.inbox.clone();
        let queue = &inbox.0.queues[self.partition];
        let mut alarm = pin!(sleep_until(self.poll_at));
        loop {
            // A store that never has to wait would otherwise keep this thread to itself.
            tokio::task::coop::consume_budget().await;
            let now = Instant::now();
            let (accepts, is_closed) = self.read_mail(queue, now);
            if is_closed && accepts.is_empty() && self.running.is_empty() && self.results.is_empty()
            {
                return;
            }
            if let Some(plan) = self.plan(accepts, now) {
                match store::in_time(inbox.0.store.commit(self.partition, plan.batch.clone())).await
                {
                    Ok(receipts) => {
                        self.settle(plan, receipts);
                        self.recover();
                    }
                    Err(error) => self.fail(plan, &error),
                }
                inbox.0.progress.notify_waiters();
                if self.outage.is_on {
                    sleep(RETRY_INTERVAL).await;
                }
            } else {
                // An alarm that rings early costs one turn of this loop, and moving it costs more.
                let wake_at = self.wake_at(now);
                if wake_at < alarm.deadline() || alarm.deadline() <= now {
                    alarm.as_mut().reset(wake_at);
                }
                tokio::select! {
                    biased;
                    () = queue.bell.notified() => {}
                    () = &mut alarm => {}
                }
            }
        }
    }

    fn read_mail(&mut self, queue: &Queue, now: Instant) -> (Vec<Accept>, bool) {
        let mut mail = queue.mail.lock();
        let (accepts, results) = (mail.take_accepts(), std::mem::take(&mut mail.results));
        let (look_for_work, is_closed) = (std::mem::take(&mut mail.look_for_work), mail.is_closed);
        drop(mail);

        let known = self.context.worker.inbox.0.endpoints.read();
        let added = known[self.endpoints.len()..].iter().cloned();
        self.endpoints.extend(added.map(|endpoint| Tracked { endpoint, due_at: Some(now) }));
        if look_for_work || self.poll_at <= now {
            self.poll_at = now + POLL_INTERVAL;
            self.endpoints.iter_mut().for_each(|tracked| tracked.due_at = Some(now));
        }

        for RunResult { update, .. } in &results {
            if self
                .running
                .get(&update.key)
                .is_some_and(|running| update.fence == store::Fence::Leased(running.lease.token))
            {
                self.running.remove(&update.key);
            }
            self.flush_at.get_or_insert(now + RESULT_LINGER);
        }
        self.results.extend(results);
        if is_closed {
            self.running.values().for_each(|running| running.task.abort());
        }
        (accepts, is_closed)
    }

    /// An endpoint that is due already has no slot, and is woken when one is returned.
    fn wake_at(&self, now: Instant) -> Instant {
        let due = self.endpoints.iter().filter_map(|tracked| tracked.due_at).filter(|at| *at > now);
        due.chain(self.flush_at)
            .chain((!self.running.is_empty()).then_some(self.renew_at))
            .fold(self.poll_at, Ord::min)
    }
}
