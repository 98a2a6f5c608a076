use super::common::DAY;
use crate::{Delivery, Identity, Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"RecordType":"$type","MessageID":"msg_1","DeliveredAt":"2026-01-01T00:00:00Z"}"#;

impl Provider {
    /// Postmark, which signs nothing. The secret is the `user:password` in the webhook's URL.
    pub fn postmark() -> Self {
        let retries = Retries::after_minutes([1, 5, 10, 10, 10, 15])
            .only_after(|status| status.is_server_error() || matches!(status.as_u16(), 408 | 429));
        Self::new("postmark", Scheme::basic().id_header("x-pm-webhook-trace-id"))
            .with_identity(identify)
            .with_entity(|delivery| delivery.at(&["MessageID"]))
            .with_sample("Delivery", SAMPLE)
            .with_retries(retries.until_200())
            .with_retention(2 * DAY)
            // Inbound mail has up to 35 MB of attachments, in base64.
            .with_body_limit(50 << 20)
    }
}

fn identify(delivery: &Delivery<'_>) -> Identity {
    let [record_type, message, times @ ..] = delivery.fields([
        "RecordType",
        "MessageID",
        "DeliveredAt",
        "BouncedAt",
        "ReceivedAt",
        "ChangedAt",
    ]);
    // Inbound mail has no type, and one webhook for each message. Other events share the message's id.
    let id = if record_type.is_none() { message } else { None };
    Identity::new(id.or(delivery.id()))
        .and_body()
        .with_type(record_type)
        .with_time(times.into_iter().flatten().next())
}
