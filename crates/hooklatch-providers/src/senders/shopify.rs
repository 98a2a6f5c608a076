use std::time::Duration;

use crate::provider::DAY;
use crate::{Identity, Provider, Scheme};

impl Provider {
    /// Shopify. The secret is the app's client secret.
    ///
    /// Shopify signs only the body, so a captured delivery can be replayed under a new id.
    pub fn shopify() -> Self {
        let scheme = Scheme::hmac("x-shopify-hmac-sha256")
            .signature_header("shopify-hmac-sha256")
            .id_header("x-shopify-webhook-id")
            .id_header("shopify-webhook-id")
            .base64();
        Self::new("shopify", scheme)
            .with_identity(|delivery| {
                let topic =
                    delivery.header("x-shopify-topic").or_else(|| delivery.header("shopify-topic"));
                Identity::new(delivery.id()).and(topic.clone()).with_type(topic)
            })
            .with_timeout(Duration::from_secs(5))
            .with_retention(2 * DAY)
    }
}
