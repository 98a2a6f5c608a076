//! What follows from a commit that failed. It may or may not have been applied.

use std::time::Duration;

use tokio::time::Instant;

use super::Committer;
use super::plan::{Plan, Share};
use crate::StoreError;
use crate::worker::queue::Accept;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Outage {
    pub(super) is_on: bool,
    /// The endpoint and lease of each claim that got no answer.
    pub(super) unanswered: Vec<(usize, u64)>,
    /// When a failure was last logged, and whether its end is still to be.
    logged: Option<(Instant, bool)>,
}

impl Committer {
    /// Keeps all of the batch that is safe to repeat, which is all but its claims.
    ///
    /// Accepts are tried again for as long as their requests wait. A short outage then costs no
    /// 503s, of which ten are enough for a sender to switch the endpoint off.
    pub(super) fn fail(&mut self, plan: Plan, error: &StoreError) {
        self.note(error);
        let mut mail = self.context.worker.inbox.0.queues[self.partition].mail.lock();
        for (work, Share { endpoint, results, waiters }) in plan.batch.work.iter().zip(plan.shares)
        {
            self.results.extend(results);
            for (event, waiter) in work.accepts.iter().zip(waiters).rev() {
                mail.accepts.push_front(Accept { endpoint, event: event.clone(), waiter });
            }
            self.outage
                .unanswered
                .extend(work.claim.is_open().then_some((endpoint, plan.batch.lease)));
            self.context.give_back(&self.endpoints[endpoint].endpoint, work.claim.events);
        }
        mail.accepts.retain(|accept| !accept.waiter.reply.is_closed());
    }

    /// Ends an outage, once a commit has succeeded.
    pub(super) fn recover(&mut self) {
        self.outage.unanswered.clear();
        self.outage.is_on = false;
        if self.outage.logged.as_mut().is_some_and(|(_, is_open)| std::mem::take(is_open)) {
            tracing::info!(partition = self.partition, "the store is available again");
        }
    }

    fn note(&mut self, error: &StoreError) {
        self.outage.is_on = true;
        self.endpoints.iter().for_each(|tracked| tracked.endpoint.slots.leave(self.partition));
        if self.outage.logged.is_none_or(|(at, _)| at.elapsed() >= LOG_INTERVAL) {
            self.outage.logged = Some((Instant::now(), true));
            tracing::error!(
                partition = self.partition,
                "{error}. Senders get a 503 if this outlasts their timeout"
            );
        }
    }
}
