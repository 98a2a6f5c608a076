//! What goes into the next batch.

use std::sync::Arc;

use tokio::time::Instant;

use super::Committer;
use crate::store::{Batch, Change, Claim, Fence, Update, Work};
use crate::worker::queue::{Accept, RunResult, Waiter};
use crate::worker::run::Lease;
use crate::worker::{Context, Phase};

pub(super) const CLAIM_BYTES: usize = 8 << 20;

/// A batch, and for each of its works, who waits for the receipt.
pub(super) struct Plan {
    pub(super) batch: Arc<Batch>,
    pub(super) shares: Vec<Share>,
    pub(super) planned_at: Instant,
    pub(super) renews: bool,
}

#[derive(Default)]
pub(super) struct Share {
    pub(super) endpoint: usize,
    /// The work's updates are these results, and then the renewals.
    pub(super) results: Vec<RunResult>,
    pub(super) waiters: Vec<Waiter>,
}

impl Committer {
    /// The next batch, unless nothing needs a commit yet.
    pub(super) fn plan(&mut self, accepts: Vec<Accept>, now: Instant) -> Option<Plan> {
        let Context { worker, .. } = &*self.context;
        let partitions = worker.inbox.0.queues.len();
        let renews = self.renew_at <= now && !self.running.is_empty();
        let mut is_needed = self.outage.is_on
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
        let may_claim = worker.inbox.0.phase() == Phase::Working && !self.outage.is_on;
        for (tracked, (work, _)) in self.endpoints.iter_mut().zip(&mut all) {
            if !work.accepts.is_empty() || tracked.due_at.is_some_and(|at| at <= now) {
                let settings = tracked.endpoint.settings();
                work.backlog_limit = settings.backlog_limit.div_ceil(partitions as u64);
                if may_claim {
                    let share = settings.concurrency.div_ceil(partitions);
                    let events =
                        tracked.endpoint.slots.take(self.partition, share, settings.concurrency);
                    work.claim = Claim { bytes: CLAIM_BYTES, ..Claim::of(events) };
                    is_needed |= events > 0;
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
                let Lease { key, token, .. } = running.lease;
                let renewal = Update { key, fence: Fence::Leased(token), change: Change::Renew };
                all[running.endpoint].0.updates.push(renewal);
            }
        }
        for (endpoint, token) in &self.outage.unanswered {
            all[*endpoint].0.releases.push(*token);
        }
        all.retain(|(work, _)| {
            work.claim.is_open()
                || !work.releases.is_empty()
                || !work.accepts.is_empty()
                || !work.updates.is_empty()
        });
        let (work, shares) = all.into_iter().unzip();
        let batch =
            Arc::new(Batch { lease: self.tokens.u64(..), lease_time: worker.lease_time, work });
        Some(Plan { batch, shares, planned_at: now, renews })
    }
}
