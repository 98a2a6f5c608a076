use super::common::{HOUR, SECOND};
use super::standard::decoded_or_text;
use crate::{Provider, Retries};

const SAMPLE: &str = r#"{"type":"$type","timestamp":"$time","data":{"id":"order_1"}}"#;

impl Provider {
    /// Polar. The secret is the endpoint's, as it is shown.
    ///
    /// It signs as Standard Webhooks does, but older secrets are used as text, so both are tried.
    pub fn polar() -> Self {
        decoded_or_text("polar")
            .with_sample("order.paid", SAMPLE)
            .with_retries(Retries::doubling(10, HOUR))
            .with_timeout(10 * SECOND)
            .with_failure_limit(10)
    }
}
