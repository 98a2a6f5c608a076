use super::common::SECOND;
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"meta":{"event_name":"$type"},"data":{"type":"orders","id":"$id","attributes":{"updated_at":"2026-01-01T00:00:00.000000Z"}}}"#;

impl Provider {
    /// Lemon Squeezy. The secret is the one that you typed into the webhook's settings.
    ///
    /// It gives an event no id, so the body is the identity.
    pub fn lemonsqueezy() -> Self {
        Self::new("lemonsqueezy", Scheme::hmac("x-signature"))
            .with_identity(|delivery| {
                let [meta, data] = delivery.fields(["meta", "data"]);
                Identity::new(None)
                    .with_type(meta.and_then(|meta| meta.at(&["event_name"])))
                    .with_time(data.and_then(|data| data.at(&["attributes", "updated_at"])))
            })
            // Each kind of object has its own numbers.
            .with_entity(|delivery| {
                Field::joined(delivery.at(&["data"])?.fields(["type", "id"]), "/")
            })
            .with_sample("order_created", SAMPLE)
            .with_retries(Retries::after([5, 25, 125].map(|seconds| seconds * SECOND)).until_200())
    }
}
