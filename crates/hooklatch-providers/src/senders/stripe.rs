use super::common::{DAY, by_id};
use crate::{Provider, Retries, Scheme};

impl Provider {
    /// Stripe. The secret is the endpoint's signing secret, `whsec_` included.
    pub fn stripe() -> Self {
        Self::new("stripe", Scheme::timestamped("stripe-signature", "v1"))
            // The id alone: the body may differ between attempts.
            .with_identity(by_id(["id", "type", "created"]))
            .with_entity(|delivery| delivery.at(&["data", "object", "id"]))
            .with_sample(
                "invoice.paid",
                r#"{"created":$seconds,"data":{},"id":"$id","type":"$type"}"#,
            )
            .with_retries(Retries::doubling(12, 3 * DAY))
            // An event can be resent by hand for 30 days.
            .with_retention(31 * DAY)
    }
}
