//! What a committer knows, and how inputs change it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::batch_size::BatchSize;
use super::leases::Leases;
use super::outage::Outage;
use super::pace::Pace;
use crate::commit::endpoint::Endpoint;
use crate::commit::queue::{Accept, Inputs, Phase};
use crate::commit::runner::{Conclusion, Lease, Runner};

/// How often to look for lapsed leases, and for events that no one announced.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long results wait for an accept to share a commit with, so that they do not delay one.
pub(super) const RESULT_LINGER: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub(crate) partition: usize,
    pub(crate) partitions: usize,
    pub(crate) lease_time: Duration,
    /// For the tokens of leases.
    pub(crate) seed: u64,
}

pub(crate) struct Committer<R: Runner> {
    pub(super) config: Config,
    pub(super) runner: R,
    pub(super) phase: Phase,
    /// In the order of their indexes.
    pub(super) backlogs: Vec<Backlog>,
    pub(super) accepts: VecDeque<Accept>,
    pub(super) leases: Leases<R>,
    /// They stay until a commit has written them.
    pub(super) results: Vec<RunResult>,
    /// The endpoint and the token of each claim that got no answer.
    pub(super) releases: Vec<(usize, u64)>,
    pub(super) pace: Pace,
    most_in_flight: usize,
    pub(super) flush_at: Option<Instant>,
    /// When to look for the end of the runs that were just started.
    pub(super) look_at: Option<Instant>,
    pub(super) renew_at: Instant,
    poll_at: Instant,
    pub(super) outage: Outage,
    pub(super) batch_size: BatchSize,
    pub(super) tokens: fastrand::Rng,
}

/// What is known of one endpoint's stored events.
pub(super) struct Backlog {
    pub(super) endpoint: Arc<Endpoint>,
    /// When a claim may next find one.
    pub(super) due_at: Option<Instant>,
}

/// How a run ended, still to be written.
pub(super) struct RunResult {
    pub(super) endpoint: usize,
    pub(super) lease: Lease,
    pub(super) conclusion: Conclusion,
}

impl Config {
    pub(super) fn renewal_interval(self) -> Duration {
        self.lease_time / 3
    }
}

impl Backlog {
    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.due_at.is_some_and(|at| at <= now)
    }

    pub(super) fn look_by(&mut self, time: Instant) {
        self.due_at = Some(self.due_at.map_or(time, |at| at.min(time)));
    }
}

impl<R: Runner> Committer<R> {
    pub(crate) fn new(config: Config, runner: R, now: Instant) -> Self {
        Self {
            config,
            runner,
            phase: Phase::default(),
            backlogs: Vec::new(),
            accepts: VecDeque::new(),
            leases: Leases::new(),
            results: Vec::new(),
            releases: Vec::new(),
            pace: Pace::default(),
            most_in_flight: 1,
            flush_at: None,
            look_at: None,
            renew_at: now,
            poll_at: now,
            outage: Outage::default(),
            batch_size: BatchSize::new(),
            tokens: fastrand::Rng::with_seed(config.seed),
        }
    }

    /// Takes in those of `all` that are new.
    pub(crate) fn add_endpoints(&mut self, all: &[Arc<Endpoint>], now: Instant) {
        let added = all[self.backlogs.len()..].iter().cloned();
        self.backlogs.extend(added.map(|endpoint| Backlog { endpoint, due_at: Some(now) }));
    }

    pub(crate) fn allow_in_flight(&mut self, commits: usize) {
        self.most_in_flight = commits.max(1);
    }

    pub(crate) fn absorb(&mut self, inputs: Inputs, now: Instant) {
        self.phase = inputs.phase;
        self.accepts.extend(inputs.accepts);
        if inputs.may_have_work || self.poll_at <= now {
            self.poll_at = now + POLL_INTERVAL;
            self.backlogs.iter_mut().for_each(|backlog| backlog.look_by(now));
        }
        for lease in inputs.ended.into_iter().map(|(key, token)| Lease { key, token }) {
            if let Some(held) = self.leases.remove(lease) {
                let conclusion = self.runner.conclude(held.run);
                self.results.push(RunResult { endpoint: held.endpoint, lease, conclusion });
                self.flush_at.get_or_insert(now + RESULT_LINGER);
            }
        }
        self.leases.stop_overdue(&self.runner, now);
        if self.phase == Phase::Closed {
            self.leases.stop_all(&self.runner);
        }
    }

    /// Whether another commit may be in flight. A store that fails gets one at a time.
    pub(crate) fn can_commit(&self) -> bool {
        self.pace.commits < if self.outage.is_on() { 1 } else { self.most_in_flight }
    }

    /// Whether a run that ends now can wait until [`wake_at`](Self::wake_at) to be noticed.
    pub(crate) fn will_look_soon(&self, now: Instant) -> bool {
        // With several partitions, another may be waiting for the run's slot.
        self.look_at.is_some_and(|at| now < at)
            && !self.has_backlog(now)
            && self.config.partitions == 1
    }

    pub(super) fn has_backlog(&self, now: Instant) -> bool {
        self.backlogs.iter().any(|backlog| backlog.is_due(now))
    }

    /// Whether it is closed, and has nothing left to write.
    pub(crate) fn has_ended(&self) -> bool {
        self.phase == Phase::Closed
            && self.accepts.is_empty()
            && self.leases.is_empty()
            && self.results.is_empty()
            && self.releases.is_empty()
            && self.pace.commits == 0
    }

    /// When to call again, if no input and no receipt comes first.
    ///
    /// What is overdue already waits for a slot or for a commit, and either wakes the driver.
    pub(crate) fn wake_at(&self, now: Instant) -> Instant {
        let renew_at = (!self.leases.is_empty()).then_some(self.renew_at);
        let has_work =
            !self.accepts.is_empty() || !self.results.is_empty() || self.has_backlog(now);
        let wait_ends = self.pace.waits_until.filter(|_| has_work);
        let times = [
            wait_ends,
            self.flush_at,
            self.look_at,
            renew_at,
            self.leases.check_at(),
            self.outage.retry_at(),
        ];
        let times = times.into_iter().chain(self.backlogs.iter().map(|backlog| backlog.due_at));
        times.flatten().filter(|at| *at > now).fold(self.poll_at, Ord::min)
    }
}
