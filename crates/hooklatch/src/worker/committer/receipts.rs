//! What follows from a commit that succeeded: acks, dead letters, and a run for each claim.

use tokio::time::Instant;

use super::plan::{CLAIM_BYTES, Plan};
use super::{Committer, POLL_INTERVAL, Running};
use crate::event::log_event;
use crate::store::{Receipt, Verdict};
use crate::worker::queue::RunResult;
use crate::worker::run::{Lease, Run};
use crate::{Event, Key};

impl Committer {
    pub(super) fn settle(&mut self, plan: Plan, receipts: Vec<Receipt>) {
        let context = self.context.clone();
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
            for (update, verdict) in work.updates.iter().zip(receipt.verdicts) {
                let applied = verdict == Verdict::Applied;
                match (results.next(), applied) {
                    (Some(RunResult { dead_letter: Some(letter), .. }), _) => {
                        _ = tokio::spawn(letter.announce(applied))
                    }
                    (None, false) => self.cancel(update.key),
                    _ => {}
                }
            }

            // A claim that met a limit may have left lapsed leases behind, which `next_due` does not cover.
            let bytes: usize = receipt.claimed.iter().map(|row| row.payload.size()).sum();
            let may_have_more =
                work.claim.events == receipt.claimed.len() || bytes >= CLAIM_BYTES / 2;
            let tracked = &mut self.endpoints[share.endpoint];
            let still_due = tracked.due_at.filter(|at| may_have_more && *at <= now);
            tracked.due_at =
                still_due.or(receipt.next_due.map(|delay| now + delay.min(POLL_INTERVAL)));

            context.give_back(&endpoint, work.claim.events.saturating_sub(receipt.claimed.len()));
            for row in receipt.claimed {
                let lease = Lease::of(&row, plan.batch.lease);
                let event =
                    Event::stored(endpoint.name.clone(), row.key, row.attempts, &row.payload.head);
                let run = Run::new(
                    context.clone(),
                    self.partition,
                    endpoint.clone(),
                    lease,
                    event.clone(),
                );
                let task = tokio::spawn(run.attempt(row.payload, leased_until)).abort_handle();
                if let Some(earlier) = self
                    .running
                    .insert(row.key, Running { endpoint: share.endpoint, lease, event, task })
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

    /// Stops a handler whose lease could not be renewed.
    fn cancel(&self, key: Key) {
        if let Some(running) = self.running.get(&key).filter(|running| !running.task.is_finished())
        {
            log_event!(
                warn,
                &running.event,
                "another worker has taken this event over: cancelling its handler here"
            );
            running.task.abort();
        }
    }
}
