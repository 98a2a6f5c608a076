use super::common::{DAY, HOUR, SECOND};
use crate::{Identity, Provider, Retries, Scheme};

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
            .with_entity(|delivery| delivery.at(&["admin_graphql_api_id"]))
            .with_type_header("x-shopify-topic", "$type")
            .with_sample("orders/paid", r#"{"id":1001,"total_price":"9.99"}"#)
            .with_retries(Retries::doubling(8, 4 * HOUR))
            .with_timeout(5 * SECOND)
            .with_retention(2 * DAY)
            // It then deletes a subscription that was made through the API.
            .with_failure_limit(8)
    }
}
