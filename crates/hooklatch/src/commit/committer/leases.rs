//! The runs of one committer, each with its lease and its deadline.

use foldhash::HashMap;
use tokio::time::Instant;

use crate::commit::runner::{Lease, Runner, Stop};

pub(super) struct Leases<R: Runner> {
    held: HashMap<Lease, Held<R::Run>>,
    /// No run must be stopped before this.
    check_at: Option<Instant>,
}

pub(super) struct Held<Run> {
    pub(super) endpoint: usize,
    pub(super) run: Run,
    pub(super) timeout_at: Instant,
    /// The store's lease started no earlier than ours, so it ends no earlier either.
    pub(super) leased_until: Instant,
    pub(super) stopped: Option<Stop>,
}

impl<R: Runner> Leases<R> {
    pub(super) fn new() -> Self {
        Self { held: HashMap::default(), check_at: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn check_at(&self) -> Option<Instant> {
        self.check_at
    }

    pub(super) fn insert(&mut self, lease: Lease, held: Held<R::Run>) {
        self.check_at = self.check_at.into_iter().chain([held.deadline()]).min();
        self.held.insert(lease, held);
    }

    pub(super) fn remove(&mut self, lease: Lease) -> Option<Held<R::Run>> {
        self.held.remove(&lease)
    }

    /// Each lease to renew, with its endpoint. A stopped run may still block, so it keeps its lease.
    pub(super) fn renewable(&self) -> impl Iterator<Item = (usize, Lease)> {
        let held = self.held.iter().filter(|(_, held)| held.stopped != Some(Stop::Taken));
        held.map(|(lease, held)| (held.endpoint, *lease))
    }

    pub(super) fn renewed(&mut self, lease: Lease, until: Instant) {
        if let Some(held) = self.held.get_mut(&lease) {
            held.leased_until = held.leased_until.max(until);
        }
    }

    pub(super) fn taken(&mut self, runner: &R, lease: Lease) {
        if let Some(held) = self.held.get_mut(&lease) {
            held.stop(runner, Stop::Taken);
            held.stopped = Some(Stop::Taken);
        }
    }

    pub(super) fn stop_all(&mut self, runner: &R) {
        self.held.values_mut().for_each(|held| held.stop(runner, Stop::ShuttingDown));
    }

    /// Stops the runs that have outlasted their timeout or their lease.
    pub(super) fn stop_overdue(&mut self, runner: &R, now: Instant) {
        if self.check_at.is_none_or(|at| now < at) {
            return;
        }
        for held in self.held.values_mut().filter(|held| held.deadline() <= now) {
            held.timeout_at = runner.later_timeout(&held.run, now).unwrap_or(held.timeout_at);
            if held.deadline() <= now {
                held.stop(
                    runner,
                    if held.timeout_at <= now { Stop::TimedOut } else { Stop::Lapsed },
                );
            }
        }
        let going = self.held.values().filter(|held| held.stopped.is_none());
        self.check_at = going.map(Held::deadline).min();
    }
}

impl<Run> Held<Run> {
    fn deadline(&self) -> Instant {
        self.timeout_at.min(self.leased_until)
    }

    /// The first reason stands.
    fn stop(&mut self, runner: &impl Runner<Run = Run>, why: Stop) {
        if self.stopped.is_none() {
            self.stopped = Some(why);
            runner.stop(&mut self.run, why);
        }
    }
}
