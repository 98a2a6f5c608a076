//! What each sender does when a delivery fails. The timeout and the failure limit are the provider's.

use std::time::Duration;

use hooklatch::Provider;
use http::StatusCode;

use super::breaker::Rule;

pub(super) struct Policy {
    /// The wait before each retry.
    pub(super) delays: Vec<Duration>,
    /// Whether a status that is not 2xx is retried. Timeouts and connection errors always are.
    pub(super) retries: fn(StatusCode) -> bool,
    /// A 410 switches the endpoint off.
    pub(super) heeds_gone: bool,
    pub(super) breaker: Rule,
}

impl Policy {
    /// A provider that is not built in gets the Standard Webhooks schedule.
    pub(super) fn of(provider: &Provider) -> Self {
        const MINUTE: u64 = 60;
        const HOUR: u64 = 60 * MINUTE;
        let after = |seconds: &[u64]| Self {
            delays: seconds.iter().copied().map(Duration::from_secs).collect(),
            retries: |_| true,
            heeds_gone: false,
            breaker: Rule::FailuresInARow(provider.failure_limit()),
        };
        // Where only the count and the span are published, the waits are assumed to double.
        let doubling = |retries: u32, span: u64| {
            after(
                &(0..retries)
                    .map(|retry| (span << retry) / ((1 << retries) - 1))
                    .collect::<Vec<u64>>(),
            )
        };
        match provider.name() {
            "fanvue" => after(&[30; 5]),
            "synapse" => {
                Self { retries: |status| status.is_server_error(), ..after(&[10, 30, 120]) }
            }
            "stripe" => doubling(12, 72 * HOUR),
            "github" => after(&[]),
            "shopify" => doubling(8, 4 * HOUR),
            "slack" => Self { breaker: Rule::MostOfAnHour, ..after(&[0, MINUTE, 5 * MINUTE]) },
            "svix" => Self {
                breaker: Rule::FailingFor(Duration::from_secs(5 * 24 * HOUR)),
                ..after(&[5, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 10 * HOUR])
            },
            _ => {
                let delays = [
                    5,
                    5 * MINUTE,
                    30 * MINUTE,
                    2 * HOUR,
                    5 * HOUR,
                    10 * HOUR,
                    14 * HOUR,
                    20 * HOUR,
                    24 * HOUR,
                ];
                Self { heeds_gone: true, ..after(&delays) }
            }
        }
    }
}
