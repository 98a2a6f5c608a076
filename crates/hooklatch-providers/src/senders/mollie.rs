use super::common::{HOUR, SECOND, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"resource":"event","id":"$id","type":"$type","entityId":"pl_1","createdAt":"$time"}"#;

impl Provider {
    /// Mollie's signed webhooks. The secret is the webhook's own. Classic ones are unsigned, and refused.
    pub fn mollie() -> Self {
        Self::new("mollie", Scheme::hmac("x-mollie-signature").optional_prefix("sha256="))
            .with_identity(by_id(["id", "type", "createdAt"]))
            .with_entity(|delivery| delivery.at(&["entityId"]))
            .with_sample("payment-link.paid", SAMPLE)
            .with_retries(Retries::doubling(10, 26 * HOUR).until_200())
            .with_timeout(15 * SECOND)
    }
}
