//! What a committer holds back while its store fails, and just after.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Outage {
    /// When the first commit that failed was planned.
    since: Option<Instant>,
    retry_at: Option<Instant>,
    skips_lapsed_until: Option<Instant>,
}

impl Outage {
    pub(super) fn is_on(&self) -> bool {
        self.since.is_some()
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(super) fn skips_lapsed(&self, now: Instant) -> bool {
        self.skips_lapsed_until.is_some_and(|until| now < until)
    }

    pub(super) fn failed(&mut self, planned_at: Instant, now: Instant) {
        self.since.get_or_insert(planned_at);
        self.retry_at = Some(now + RETRY_INTERVAL);
    }

    /// After a long outage, leases have lapsed although their holders live. Claiming one would cost
    /// its event an attempt, so the holders first get time to report.
    pub(super) fn succeeded(&mut self, now: Instant, renewal_interval: Duration) {
        self.retry_at = None;
        if self.since.take().is_some_and(|since| now >= since + renewal_interval) {
            self.skips_lapsed_until = Some(now + renewal_interval);
        }
    }
}
