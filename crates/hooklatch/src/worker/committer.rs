//! The one task that writes to a partition. It plans a batch, commits it, and acts on the receipts.
//!
//! One commit is in flight at a time, and whatever arrives meanwhile shares the next. No accept
//! waits for a timer.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::queue::{Accept, RunResult, Waiter};
use super::run::{Lease, Run};
use super::{Context, Phase, Queue};
use crate::endpoint::Endpoint;
use crate::store::{self, Batch, Receipt, Work};
use crate::{Key, Record, State, StoreError};

/// How often to look for lapsed leases, and for events that no one announced.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long results wait for an accept to share a commit with, so that they do not delay one.
const RESULT_LINGER: Duration = Duration::from_millis(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Committer {
    context: Arc<Context>,
    partition: usize,
    /// In the order of the inbox's endpoints.
    endpoints: Vec<Tracked>,
    running: HashMap<Key, Running>,
    /// Results taken from the queue. They stay here until a commit succeeds.
    results: Vec<RunResult>,
    callbacks: JoinSet<()>,
    flush_at: Option<Instant>,
    poll_at: Instant,
    renew_at: Instant,
    is_failing: bool,
    /// When a failure was last logged, and whether its end is still to be.
    logged: Option<(Instant, bool)>,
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
    task: AbortHandle,
}

/// A batch, and for each of its works, who waits for the receipt.
struct Plan {
    batch: Arc<Batch>,
    shares: Vec<Share>,
    planned_at: Instant,
    renews: bool,
}

#[derive(Default)]
struct Share {
    endpoint: usize,
    /// The work's updates are these results, and then the renewals.
    results: Vec<RunResult>,
    waiters: Vec<Waiter>,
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
            callbacks: JoinSet::new(),
            flush_at: None,
            poll_at: now,
            renew_at: now,
            is_failing: false,
            logged: None,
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
                while self.callbacks.join_next().await.is_some() {}
                return;
            }
            if let Some(plan) = self.plan(accepts, now) {
                match store::in_time(inbox.0.store.commit(self.partition, plan.batch.clone())).await
                {
                    Ok(receipts) => self.succeed(plan, receipts),
                    Err(error) => self.fail(plan, &error),
                }
                inbox.0.progress.notify_waiters();
                if self.is_failing {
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
                .is_some_and(|running| update.lease == Some(running.lease.token))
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

    /// The next batch, unless nothing needs a commit yet.
    fn plan(&mut self, accepts: Vec<Accept>, now: Instant) -> Option<Plan> {
        let Context { worker, .. } = &*self.context;
        let partitions = worker.inbox.0.queues.len();
        let renews = self.renew_at <= now && !self.running.is_empty();
        let mut is_needed = self.is_failing
            || renews
            || !accepts.is_empty()
            || self.flush_at.is_some_and(|at| at <= now);

        let mut all: Vec<(Work, Share)> = (self.endpoints.iter().enumerate())
            .map(|(endpoint, tracked)| {
                let work = Work { endpoint: tracked.endpoint.name.clone(), ..Work::default() };
                (work, Share { endpoint, ..Share::default() })
            })
            .collect();
        for Accept { endpoint, event, waiter } in accepts {
            all[endpoint].0.accepts.push(event);
            all[endpoint].1.waiters.push(waiter);
        }
        // A failing partition claims nothing, or it would hold slots that the others could use.
        let may_claim = worker.inbox.0.phase() == Phase::Working && !self.is_failing;
        for (tracked, (work, _)) in self.endpoints.iter_mut().zip(&mut all) {
            if !work.accepts.is_empty() || tracked.due_at.is_some_and(|at| at <= now) {
                let settings = tracked.endpoint.settings();
                work.backlog_limit = settings.backlog_limit.div_ceil(partitions as u64);
                if may_claim {
                    let share = settings.concurrency.div_ceil(partitions);
                    work.claim =
                        tracked.endpoint.slots.take(self.partition, share, settings.concurrency);
                    is_needed |= work.claim > 0;
                    // It may now be in line for a slot, and must come back to take it.
                    tracked.due_at = Some(now);
                }
            }
        }
        if !is_needed {
            return None;
        }

        self.flush_at = None;
        for result in self.results.drain(..) {
            let (work, share) = &mut all[result.endpoint];
            work.updates.push(result.update.clone());
            share.results.push(result);
        }
        if renews {
            for running in self.running.values() {
                all[running.endpoint].0.updates.push(running.lease.update(
                    State::Running,
                    worker.lease_time,
                    None,
                ));
            }
        }
        all.retain(|(work, _)| {
            work.claim > 0 || !work.accepts.is_empty() || !work.updates.is_empty()
        });
        if all.is_empty() {
            // This asks whether a failing store is back. An empty batch would also ask for room.
            let endpoint = self.endpoints.first()?.endpoint.name.clone();
            all.push((Work { endpoint, ..Work::default() }, Share::default()));
        }
        let (work, shares) = all.into_iter().unzip();
        let batch =
            Arc::new(Batch { lease: self.tokens.u64(..), lease_time: worker.lease_time, work });
        Some(Plan { batch, shares, planned_at: now, renews })
    }

    fn succeed(&mut self, plan: Plan, receipts: Vec<Receipt>) {
        let context = self.context.clone();
        self.is_failing = false;
        if self.logged.as_mut().is_some_and(|(_, is_open)| std::mem::take(is_open)) {
            tracing::info!(partition = self.partition, "the store is available again");
        }
        // The store started these leases no earlier than this, so our deadline is never the later one.
        let leased_until = plan.planned_at + plan.batch.lease_time;
        if plan.renews || self.running.is_empty() {
            self.renew_at = plan.planned_at + plan.batch.lease_time / 3;
        }
        let now = Instant::now();

        for ((work, share), receipt) in plan.batch.work.iter().zip(plan.shares).zip(receipts) {
            let endpoint = self.endpoints[share.endpoint].endpoint.clone();
            for (waiter, admission) in share.waiters.into_iter().zip(receipt.admissions) {
                let _ = waiter.reply.send(admission);
            }
            let mut results = share.results.into_iter();
            for (update, applied) in work.updates.iter().zip(receipt.applied) {
                match (results.next(), applied) {
                    (Some(RunResult { dead_letter: Some(record), .. }), true) => {
                        self.announce(&endpoint, *record)
                    }
                    (None, false) => self.cancel(update.key),
                    (Some(_), false) => {
                        tracing::debug!(key = %update.key, "a result came after its lease had ended")
                    }
                    (_, true) => {}
                }
            }

            // A full claim may have left lapsed leases behind, which `next_due` does not cover.
            let may_have_more = work.claim == receipt.claimed.len();
            let tracked = &mut self.endpoints[share.endpoint];
            let still_due = tracked.due_at.filter(|at| may_have_more && *at <= now);
            tracked.due_at =
                still_due.or(receipt.next_due.map(|delay| now + delay.min(POLL_INTERVAL)));

            context.give_back(&endpoint, work.claim.saturating_sub(receipt.claimed.len()));
            for row in receipt.claimed {
                let lease = Lease {
                    key: row.key,
                    token: plan.batch.lease,
                    attempts: row.attempts,
                    lapses: row.lapses,
                };
                let run = Run::new(context.clone(), self.partition, endpoint.clone(), lease);
                let task = tokio::spawn(run.attempt(row.payload, leased_until)).abort_handle();
                if let Some(earlier) =
                    self.running.insert(row.key, Running { endpoint: share.endpoint, lease, task })
                {
                    earlier.task.abort();
                }
            }
        }
        if plan.renews {
            *context.worker.inbox.0.queues[self.partition].renewed_until.lock() =
                Some(leased_until);
        }
    }

    /// The batch may or may not have been applied, and all of it is safe to repeat.
    ///
    /// Accepts are tried again for as long as their requests wait. A short outage then costs no
    /// 503s, of which ten are enough for a sender to switch the endpoint off.
    fn fail(&mut self, plan: Plan, error: &StoreError) {
        self.is_failing = true;
        if self.logged.is_none_or(|(at, _)| at.elapsed() >= LOG_INTERVAL) {
            self.logged = Some((Instant::now(), true));
            tracing::error!(
                partition = self.partition,
                "{error}. Senders get a 503 if this outlasts their timeout"
            );
        }
        self.endpoints.iter().for_each(|tracked| tracked.endpoint.slots.leave(self.partition));
        let mut mail = self.context.worker.inbox.0.queues[self.partition].mail.lock();
        for (work, Share { endpoint, results, waiters }) in plan.batch.work.iter().zip(plan.shares)
        {
            self.results.extend(results);
            for (event, waiter) in work.accepts.iter().zip(waiters).rev() {
                // It may have been leased to no one. Give it back, rather than let it lapse.
                if work.claim > 0 {
                    let lease =
                        Lease { key: event.key, token: plan.batch.lease, attempts: 1, lapses: 0 };
                    self.results.push(RunResult {
                        endpoint,
                        update: lease.release(Duration::ZERO),
                        dead_letter: None,
                    });
                }
                mail.accepts.push_front(Accept { endpoint, event: event.clone(), waiter });
            }
            self.context.give_back(&self.endpoints[endpoint].endpoint, work.claim);
        }
        mail.accepts.retain(|accept| !accept.waiter.reply.is_closed());
    }

    /// Stops a handler whose lease could not be renewed.
    fn cancel(&self, key: Key) {
        if let Some(running) = self.running.get(&key).filter(|running| !running.task.is_finished())
        {
            tracing::warn!(%key, "another worker has taken this event over: cancelling its handler here");
            running.task.abort();
        }
    }

    fn announce(&mut self, endpoint: &Endpoint, dead_letter: Record) {
        endpoint.monitor.meters().dead_letters.increment(1);
        while self.callbacks.try_join_next().is_some() {}
        let context = self.context.clone();
        self.callbacks.spawn(async move {
            if let Some(callback) = &context.worker.on_dead_letter {
                callback(dead_letter).await;
            }
        });
    }

    /// An endpoint that is due already has no slot, and is woken when one is returned.
    fn wake_at(&self, now: Instant) -> Instant {
        let due = self.endpoints.iter().filter_map(|tracked| tracked.due_at).filter(|at| *at > now);
        due.chain(self.flush_at)
            .chain((!self.running.is_empty()).then_some(self.renew_at))
            .fold(self.poll_at, Ord::min)
    }
}

impl Context {
    pub(super) fn give_back(&self, endpoint: &Endpoint, slots: usize) {
        if slots > 0 {
            endpoint.slots.give_back(slots, |partition| {
                self.worker.inbox.0.queues[partition].bell.notify_one()
            });
        }
    }
}
