use std::time::Duration;

use crate::provider::DAY;
use crate::{Identity, Provider, Scheme};

impl Provider {
    /// Shopify. The secret is the app's client secret or, for a webhook made in a store's admin,
    /// the key that is shown there.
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
                let either = |old, new| delivery.header(old).or_else(|| delivery.header(new));
                let topic = either("x-shopify-topic", "shopify-topic");
                let time = either("x-shopify-triggered-at", "shopify-triggered-at");
                Identity::new(delivery.id()).and(topic.clone()).with_type(topic).with_time(time)
            })
            .with_timeout(Duration::from_secs(5))
            .with_retention(2 * DAY)
            // It then deletes a subscription that was made through the API.
            .with_failure_limit(8)
    }
}
