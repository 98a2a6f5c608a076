//! What goes into the next batch.

use std::sync::Arc;

use tokio::time::Instant;

use super::state::{Backlog, Committer, RunResult};
use crate::commit::queue::{Accept, Phase, Waiter};
use crate::commit::runner::{Lease, Runner};
use crate::store::{Batch, Change, Claim, Receipt, Work};

/// The most that one commit accepts, which keeps a commit well inside its deadline.
pub(super) const BATCH_EVENTS: usize = 1024;

/// A batch, and for each of its works, who waits for the receipt.
pub(crate) struct Plan {
    pub(crate) batch: Arc<Batch>,
    pub(super) awaited: Vec<Awaited>,
    pub(super) planned_at: Instant,
}

#[derive(Default)]
pub(super) struct Awaited {
    pub(super) endpoint: usize,
    /// The work's updates are these results, and then these renewals.
    pub(super) results: Vec<RunResult>,
    pub(super) renewals: Vec<Lease>,
    pub(super) waiters: Vec<Waiter>,
    /// The claim is for stored events, and not only for those that the work accepts.
    pub(super) claims_backlog: bool,
}

/// One entry for each endpoint.
type Draft = Vec<(Work, Awaited)>;

impl Plan {
    pub(super) fn accepts(&self) -> usize {
        self.batch.work.iter().map(|work| work.accepts.len()).sum()
    }

    pub(crate) fn is_answered_by(&self, receipts: &[Receipt]) -> bool {
        self.batch.work.len() == receipts.len()
            && self.batch.work.iter().zip(receipts).all(|(work, receipt)| {
                work.updates.len() == receipt.verdicts.len()
                    && work.accepts.len() == receipt.admissions.len()
            })
    }
}

impl<R: Runner> Committer<R> {
    /// The next batch, unless nothing needs a commit yet or none may start.
    pub(crate) fn plan(&mut self, now: Instant) -> Option<Plan> {
        if !self.can_commit() || self.outage.retry_at().is_some_and(|at| now < at) {
            return None;
        }
        let renews = self.renew_at <= now && !self.leases.is_empty();
        // With nothing else to say, an empty batch finds out whether a failing store is back.
        let is_urgent = self.outage.is_on() && self.phase != Phase::Closed
            || renews
            || !self.releases.is_empty();
        if !is_urgent && self.waits_for_more(now) {
            return None;
        }
        let is_needed =
            is_urgent || !self.accepts.is_empty() || self.flush_at.is_some_and(|at| at <= now);

        let mut draft: Draft = Vec::new();
        self.add_accepts(&mut draft);
        self.add_claims(&mut draft, now);
        if !is_needed && draft.is_empty() {
            return None;
        }
        self.add_updates(&mut draft, renews);
        if renews {
            self.renew_at = now + self.config.renewal_interval();
        }

        self.pace.started(draft.iter().map(|(work, _)| work.accepts.len()).sum(), now);
        let (work, awaited) = draft.into_iter().unzip();
        let batch = Batch { lease: self.tokens.u64(1..), lease_time: self.config.lease_time, work };
        Some(Plan { batch: Arc::new(batch), awaited, planned_at: now })
    }

    /// Whether there is so little to do that it should wait for more.
    fn waits_for_more(&self, now: Instant) -> bool {
        if !self.pace.is_waiting(now) || self.pace.is_enough(self.accepts.len()) {
            return false;
        }
        let has_many_slots = |backlog: &Backlog| {
            let concurrency = backlog.endpoint.settings().concurrency;
            backlog.endpoint.slots.free(concurrency) * 4 * self.config.partitions >= concurrency
        };
        let mut due = self.backlogs.iter().filter(|backlog| backlog.is_due(now)).peekable();
        if due.peek().is_some() { !due.any(has_many_slots) } else { self.pace.commits > 0 }
    }

    fn add_accepts(&mut self, draft: &mut Draft) {
        let mut bytes = 0;
        for _ in 0..BATCH_EVENTS {
            let has_space = |_: &mut Accept| bytes < self.batch_size.bytes();
            let Some(Accept { endpoint, event, waiter }) = self.accepts.pop_front_if(has_space)
            else {
                break;
            };
            bytes += event.payload.size();
            let (work, awaited) = self.entry(draft, endpoint);
            work.accepts.push(event);
            awaited.waiters.push(waiter);
        }
    }

    fn add_claims(&mut self, draft: &mut Draft, now: Instant) {
        // A failing partition claims nothing, or it would hold slots that the others could use.
        if !matches!(self.phase, Phase::Working | Phase::Emptying) || self.outage.is_on() {
            return;
        }
        for index in 0..self.backlogs.len() {
            let backlog = &mut self.backlogs[index];
            if !backlog.endpoint.is_served() {
                backlog.due_at = None;
                continue;
            }
            let is_due = backlog.is_due(now);
            let entry = draft.iter().find(|(_, awaited)| awaited.endpoint == index);
            // With no backlog, it asks only for its accepts, and leaves slots for other commits.
            let wanted =
                if is_due { usize::MAX } else { entry.map_or(0, |(work, _)| work.accepts.len()) };
            if wanted == 0 {
                continue;
            }
            let concurrency = backlog.endpoint.settings().concurrency;
            let wanted = Claim {
                events: wanted.min(concurrency.div_ceil(self.config.partitions)),
                bytes: self.batch_size.bytes(),
                skips_lapsed: self.outage.skips_lapsed(now),
            };
            let claim = backlog.endpoint.slots.reserve(self.config.partition, wanted, concurrency);
            if !claim.is_open() {
                // It is now in line for a slot, and must come back to take it.
                backlog.look_by(now);
                continue;
            }
            backlog.due_at.take_if(|_| is_due);
            let (work, awaited) = self.entry(draft, index);
            (work.claim, awaited.claims_backlog) = (claim, is_due);
        }
    }

    fn add_updates(&mut self, draft: &mut Draft, renews: bool) {
        self.flush_at = None;
        for (endpoint, token) in std::mem::take(&mut self.releases) {
            self.entry(draft, endpoint).0.releases.push(token);
        }
        for result in std::mem::take(&mut self.results) {
            let (work, awaited) = self.entry(draft, result.endpoint);
            work.updates.push(result.lease.update(result.conclusion.change.clone()));
            awaited.results.push(result);
        }
        if renews {
            for (endpoint, lease) in self.leases.renewable() {
                let (work, awaited) = self.entry(draft, endpoint);
                work.updates.push(lease.update(Change::Renew));
                awaited.renewals.push(lease);
            }
        }
    }

    fn entry<'d>(&self, draft: &'d mut Draft, index: usize) -> &'d mut (Work, Awaited) {
        let found = draft.iter().position(|(_, awaited)| awaited.endpoint == index);
        let at = found.unwrap_or_else(|| {
            let endpoint = &self.backlogs[index].endpoint;
            let (settings, partitions) = (endpoint.settings(), self.config.partitions as u64);
            let work = Work {
                endpoint: endpoint.name().clone(),
                backlog_limit: settings.backlog_limit.div_ceil(partitions),
                // Only a process that keeps this endpoint's history knows its limit.
                history_limit: (!settings.keep.is_zero())
                    .then_some(settings.history_limit / partitions),
                ..Work::default()
            };
            draft.push((work, Awaited { endpoint: index, ..Awaited::default() }));
            draft.len() - 1
        });
        &mut draft[at]
    }
}
