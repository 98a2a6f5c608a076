use super::common::{DAY, HOUR, items};
use crate::{Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"[{"email":"user@example.com","event":"$type","sg_event_id":"$id","sg_message_id":"msg_1","timestamp":$seconds}]"#;

impl Provider {
    /// SendGrid's event webhook, which sends batches. The secret is its verification key.
    pub fn sendgrid() -> Self {
        let scheme = Scheme::p256("x-twilio-email-event-webhook-signature")
            .timestamp_header("x-twilio-email-event-webhook-timestamp")
            .signs("{timestamp}{body}");
        Self::new("sendgrid", scheme)
            .with_splitter(|delivery| items(delivery.body()))
            .with_identity(|delivery| {
                let [id, event, time] = delivery.fields(["sg_event_id", "event", "timestamp"]);
                Identity::new(id).and(event.clone()).with_type(event).with_time(time)
            })
            .with_entity(|delivery| delivery.at(&["sg_message_id"]))
            .with_sample("delivered", SAMPLE)
            .with_retries(Retries::doubling(10, DAY))
            // A retry may keep its first signature.
            .with_tolerance(DAY + HOUR)
            .with_retention(3 * DAY)
    }
}
