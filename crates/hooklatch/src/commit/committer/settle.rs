//! What follows from a commit: acks and runs if it succeeded, and another try if it failed.

use std::time::Duration;

use tokio::time::Instant;

use super::leases::Held;
use super::outage::RETRY_INTERVAL;
use super::plan::{Awaited, Plan};
use super::state::{Committer, POLL_INTERVAL, RESULT_LINGER, RunResult};
use crate::commit::queue::{Accept, Phase};
use crate::commit::runner::{Lease, Runner};
use crate::store::{Claim, Receipt, Row, Verdict, Work};

/// A timeout past this is as good as none, and a larger one could overflow the clock.
const NO_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

impl<R: Runner> Committer<R> {
    pub(crate) fn settle(&mut self, plan: Plan, receipts: Vec<Receipt>, now: Instant) {
        self.pace.ended(plan.accepts(), now - plan.planned_at, now);
        self.outage.succeeded(now, self.config.renewal_interval());
        if self.leases.is_empty() {
            self.renew_at = plan.planned_at + self.config.renewal_interval();
        }
        // A tenth early, so that a handler has stopped by the time that another worker may claim its event.
        let leased_until = plan.planned_at + self.config.lease_time * 9 / 10;
        let mut carried = 0;

        for ((work, awaited), receipt) in plan.batch.work.iter().zip(plan.awaited).zip(receipts) {
            let Awaited { endpoint, results, renewals, waiters, claims_backlog } = awaited;
            for (waiter, admission) in waiters.into_iter().zip(receipt.admissions) {
                let _ = waiter.reply.send(admission);
            }
            let (of_results, of_renewals) = receipt.verdicts.split_at(results.len());
            for (result, verdict) in results.into_iter().zip(of_results) {
                self.settle_result(result, *verdict, now);
            }
            for (lease, verdict) in renewals.into_iter().zip(of_renewals) {
                match verdict {
                    Verdict::Applied => self.leases.renewed(lease, leased_until),
                    Verdict::Gone | Verdict::Taken => self.leases.taken(&self.runner, lease),
                    Verdict::Busy => self.renew_at = self.renew_at.min(now + RETRY_INTERVAL),
                }
            }

            let mut left = work.claim;
            receipt.claimed.iter().for_each(|row| left.spend(&row.payload));
            carried += accepted_bytes(work).max(work.claim.bytes - left.bytes);
            let backlog = &mut self.backlogs[endpoint];
            // A claim that met a limit may have left lapsed leases behind, which `next_due` does not cover.
            if claims_backlog && !left.is_open() {
                backlog.look_by(now);
            } else if let Some(delay) = receipt.next_due {
                backlog.look_by(now + delay.min(POLL_INTERVAL));
            }
            self.start_runs(endpoint, work.claim, receipt.claimed, leased_until, now);
        }
        // A slow commit can bring leases that are over already.
        self.leases.stop_overdue(&self.runner, now);
        self.runner.dispatch(self.has_backlog(now));
        self.batch_size.record(carried, now - plan.planned_at);
    }

    /// The batch may or may not have been applied. All of it is safe to repeat but its claims, and
    /// those are released: left to lapse, they would count as crashes.
    ///
    /// Accepts are tried again for as long as their requests wait. A short outage then costs no
    /// 503s, of which ten are enough for a sender to switch the endpoint off.
    pub(crate) fn fail(&mut self, plan: Plan, now: Instant) {
        self.pace.ended(plan.accepts(), now - plan.planned_at, now);
        self.outage.failed(plan.planned_at, now);
        let mut carried = 0;

        for (work, awaited) in plan.batch.work.iter().zip(plan.awaited) {
            let Awaited { endpoint, results, renewals, waiters, claims_backlog } = awaited;
            for (event, waiter) in work.accepts.iter().zip(waiters).rev() {
                self.accepts.push_front(Accept { endpoint, event: event.clone(), waiter });
            }
            self.results.extend(results);
            if !renewals.is_empty() {
                self.renew_at = now;
            }
            // A shutdown tries a release once. Most are for claims that never reached the store.
            let earlier = if self.phase == Phase::Closed { &[] } else { &work.releases[..] };
            let tokens =
                earlier.iter().copied().chain(work.claim.is_open().then_some(plan.batch.lease));
            self.releases.extend(tokens.map(|token| (endpoint, token)));
            carried += accepted_bytes(work).max(if claims_backlog { work.claim.bytes } else { 0 });

            let backlog = &mut self.backlogs[endpoint];
            backlog.endpoint.slots.fill(work.claim, &[]);
            backlog.look_by(now);
        }
        self.accepts.retain(|accept| !accept.waiter.reply.is_closed());
        self.flush_at = (!self.results.is_empty()).then_some(now);
        self.backlogs
            .iter()
            .for_each(|backlog| backlog.endpoint.slots.leave(self.config.partition));
        self.batch_size.record_failure(carried, now - plan.planned_at);
    }

    fn settle_result(&mut self, result: RunResult, verdict: Verdict, now: Instant) {
        if verdict == Verdict::Busy {
            self.results.push(result);
            self.flush_at.get_or_insert(now + RETRY_INTERVAL);
        } else if let Some(on_written) = result.conclusion.on_written {
            on_written(verdict);
        }
    }

    fn start_runs(
        &mut self,
        index: usize,
        claim: Claim,
        rows: Vec<Row>,
        leased_until: Instant,
        now: Instant,
    ) {
        let endpoint = &self.backlogs[index].endpoint;
        let slots = endpoint.slots.fill(claim, &rows);
        for (row, slot) in rows.into_iter().zip(slots) {
            self.look_at = Some(now + RESULT_LINGER);
            let lease = Lease::of(&row);
            let (run, timeout) = self.runner.start(endpoint, row, slot);
            let timeout_at = now + timeout.min(NO_TIMEOUT);
            self.leases.insert(
                lease,
                Held { endpoint: index, run, timeout_at, leased_until, stopped: None },
            );
        }
    }
}

fn accepted_bytes(work: &Work) -> usize {
    work.accepts.iter().map(|event| event.payload.size()).sum()
}
