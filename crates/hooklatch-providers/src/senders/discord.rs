use http::{Response, StatusCode};

use super::common::{DAY, MINUTE, SECOND, reply};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"version":1,"application_id":"1","type":1,"event":{"type":"$type","timestamp":"2026-01-01T00:00:00.000001","data":{"id":"$id","user_id":"2"}}}"#;

impl Provider {
    /// Discord's webhook events. The secret is the application's public key.
    ///
    /// It gives an event no id, so the body, which holds the time in microseconds, is the identity.
    pub fn discord() -> Self {
        let scheme = Scheme::ed25519("x-signature-ed25519")
            .timestamp_header("x-signature-timestamp")
            .signs("{timestamp}{body}");
        Self::new("discord", scheme)
            .with_handshake(|delivery, _| {
                (delivery.at(&["type"])?.as_str()? == "0").then(|| no_content(String::new()))
            })
            .with_identity(|delivery| {
                let [event_type, time] = (delivery.at(&["event"]))
                    .map_or_else(Default::default, |event| event.fields(["type", "timestamp"]));
                Identity::new(None).with_type(event_type).with_time(time.and_then(Field::in_utc))
            })
            .with_entity(|delivery| {
                let [user_id, user] = delivery.at(&["event", "data"])?.fields(["user_id", "user"]);
                user_id.or_else(|| user?.at(&["id"]))
            })
            .with_reply(no_content(""))
            .with_sample("ENTITLEMENT_CREATE", SAMPLE)
            .with_retries(Retries::doubling(6, 10 * MINUTE))
            .with_timeout(3 * SECOND)
            // A retry may keep its first signature.
            .with_tolerance(15 * MINUTE)
            .with_retention(DAY)
    }
}

/// Discord wants a content type even so.
fn no_content<B>(empty: B) -> Response<B> {
    reply(StatusCode::NO_CONTENT, "application/json", empty)
}
