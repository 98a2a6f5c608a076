use http::Response;

use super::common::{DAY, MINUTE};
use crate::scheme::secret::Reading;
use crate::{Delivery, Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"id":$number,"status":"processing","date_modified_gmt":"2026-01-01T00:00:00"}"#;
const TOPIC: &str = "x-wc-webhook-topic";

impl Provider {
    /// WooCommerce. The secret is the one in the webhook's settings.
    ///
    /// It gives an event no id, so the store, the topic and the body are the identity.
    pub fn woocommerce() -> Self {
        let scheme = Scheme::hmac("x-wc-webhook-signature").base64().reading(Reading::Html);
        Self::new("woocommerce", scheme)
            .with_probe(|request| {
                let id = request.body().strip_prefix(b"webhook_id=")?;
                ((1..=20).contains(&id.len()) && id.iter().all(u8::is_ascii_digit))
                    .then(Response::default)
            })
            .with_identity(identify)
            .with_entity(|delivery| {
                let resource = delivery.header(TOPIC)?.as_str()?.split('.').next()?.to_owned();
                Field::joined([Field::text(resource), Some(delivery.at(&["id"])?)], "/")
            })
            .with_type_header(TOPIC, "$type")
            .with_sample("order.updated", SAMPLE)
            .with_retries(Retries::after([]))
            .with_timeout(MINUTE)
            .with_failure_limit(7)
            .with_retention(DAY)
    }
}

fn identify(delivery: &Delivery<'_>) -> Identity {
    let topic = delivery.header(TOPIC);
    // These bodies hold no time, so they are the same when the thing happens again. The delivery's id
    // is made of the second, which then tells the two apart.
    let is_timeless = (topic.as_ref().and_then(Field::as_str))
        .is_some_and(|topic| topic.ends_with(".deleted") || topic.starts_with("action."));
    Identity::new(None)
        .and(delivery.header("x-wc-webhook-source"))
        .and(topic.clone())
        .and(delivery.header("x-wc-webhook-delivery-id").filter(|_| is_timeless))
        .with_type(topic)
        .with_time(delivery.at(&["date_modified_gmt"]).and_then(Field::in_utc))
}
