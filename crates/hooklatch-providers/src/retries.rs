//! What a sender does when a delivery fails.

use std::time::Duration;

use http::StatusCode;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(60 * 60);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A sender's retry rules, which the testkit's simulator follows. The default is the schedule that
/// Standard Webhooks advises.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retries {
    /// The wait before each retry.
    pub waits: Vec<Duration>,
    /// Whether it takes a status as success.
    pub is_success: fn(StatusCode) -> bool,
    /// Whether it retries after any other status. It always does after no answer.
    pub is_retried: fn(StatusCode) -> bool,
    /// Whether a status makes it switch the endpoint off at once.
    pub is_fatal: fn(StatusCode) -> bool,
    /// When failures make it do so.
    pub switch_off: SwitchOff,
}

/// When a sender gives up on an endpoint that keeps failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SwitchOff {
    /// At the provider's [failure limit](crate::Provider::failure_limit), if it has one.
    AtFailureLimit,
    /// Once every attempt has failed for this long.
    AfterFailingFor(Duration),
    /// When 95% of the last hour's attempts failed, if there were over 1,000.
    WhenMostOfAnHourFails,
}

impl Retries {
    /// A retry after each of these waits, whenever the answer is not a 2xx.
    pub fn after(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self {
            waits: waits.into_iter().collect(),
            is_success: |status| status.is_success(),
            is_retried: |_| true,
            is_fatal: |_| false,
            switch_off: SwitchOff::AtFailureLimit,
        }
    }

    pub(crate) fn after_minutes(minutes: impl IntoIterator<Item = u32>) -> Self {
        Self::after(minutes.into_iter().map(|minutes| minutes * MINUTE))
    }

    /// Where only the count and the span are published, the waits are assumed to double.
    pub(crate) fn doubling(retries: u32, span: Duration) -> Self {
        let wait = |retry| (span.as_secs() << retry) / ((1 << retries) - 1);
        Self::after((0..retries).map(wait).map(Duration::from_secs))
    }

    pub(crate) fn until_200(self) -> Self {
        Self { is_success: |status| status == StatusCode::OK, ..self }
    }

    pub(crate) fn only_after(self, is_retried: fn(StatusCode) -> bool) -> Self {
        Self { is_retried, ..self }
    }

    pub(crate) fn off_after(self, failing_for: Duration) -> Self {
        Self { switch_off: SwitchOff::AfterFailingFor(failing_for), ..self }
    }
}

impl Default for Retries {
    fn default() -> Self {
        let hours = [2, 5, 10, 14, 20, 24].map(|hours| hours * HOUR);
        let waits = [5 * SECOND, 5 * MINUTE, 30 * MINUTE].into_iter().chain(hours);
        Self { is_fatal: |status| status == StatusCode::GONE, ..Self::after(waits) }
    }
}
