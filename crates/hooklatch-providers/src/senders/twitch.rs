use super::common::{DAY, MINUTE, SECOND, mentions, text};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"subscription":{"id":"sub_1","status":"enabled","type":"$type","version":"1"},"event":{"broadcaster_user_id":"1","user_id":"2"}}"#;

impl Provider {
    /// Twitch EventSub. The secret is the one that you gave the subscription.
    ///
    /// The end of a subscription is an event of the type `revocation`.
    pub fn twitch() -> Self {
        let scheme = Scheme::hmac("twitch-eventsub-message-signature")
            .prefix("sha256=")
            .id_header("twitch-eventsub-message-id")
            .timestamp_header("twitch-eventsub-message-timestamp")
            .rfc3339()
            .signs("{id}{timestamp}{body}");
        // The header that names the kind of message is not signed, so the body decides.
        Self::new("twitch", scheme)
            .with_handshake(|delivery, _| {
                mentions(delivery.body(), "challenge").then_some(())?;
                let [challenge, event] = delivery.fields(["challenge", "event"]);
                challenge.filter(|_| event.is_none())?.to_text().map(text)
            })
            .with_identity(|delivery| {
                let [subscription, event, events] =
                    delivery.fields(["subscription", "event", "events"]);
                let [event_type, status] = subscription
                    .map_or_else(Default::default, |found| found.fields(["type", "status"]));
                let has_ended = event.or(events).is_none()
                    && status.is_some_and(|status| status.as_str() != Some("enabled"));
                let event_type = if has_ended { Field::text("revocation") } else { event_type };
                Identity::new(delivery.id()).with_type(event_type)
            })
            .with_entity(|delivery| delivery.at(&["event", "broadcaster_user_id"]))
            .with_sample("channel.follow", SAMPLE)
            .with_retries(Retries::doubling(5, 5 * MINUTE))
            .with_timeout(3 * SECOND)
            .with_tolerance(10 * MINUTE)
            .with_retention(DAY)
    }
}
