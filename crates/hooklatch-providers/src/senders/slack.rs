use std::time::Duration;

use crate::provider::{DAY, Handshake};
use crate::{Delivery, Identity, Provider, Scheme};

const HANDSHAKE_TYPE: &str = "url_verification";

impl Provider {
    /// Slack. The secret is the app's signing secret.
    ///
    /// Only the Events API fits an early ack. Slash commands need the verify-only layer.
    pub fn slack() -> Self {
        let scheme = Scheme::hmac("x-slack-signature")
            .prefix("v0=")
            .timestamp_header("x-slack-request-timestamp")
            .signs("v0:{timestamp}:{body}");
        let mut provider = Self::new("slack", scheme);
        provider.handshake = Some(Handshake { marker: HANDSHAKE_TYPE, answer: challenge });
        provider
            .with_identity(identify)
            .with_timeout(Duration::from_secs(3))
            .with_retention(2 * DAY)
    }
}

fn identify(delivery: &Delivery<'_>) -> Identity {
    let [id, event, time] = delivery.fields(["event_id", "event", "event_time"]);
    let [event_type] = event.map_or([None], |event| event.fields(["type"]));
    Identity::new(id).with_type(event_type).with_time(time)
}

fn challenge(delivery: &Delivery<'_>) -> Option<String> {
    let [request_type, challenge] = delivery.fields(["type", "challenge"]);
    if request_type?.as_str()? == HANDSHAKE_TYPE { challenge?.to_text() } else { None }
}
