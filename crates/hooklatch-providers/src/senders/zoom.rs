use http::{Response, StatusCode};

use super::common::{DAY, MINUTE, SECOND, mentions, reply};
use crate::scheme::mac::{Hash, Mac};
use crate::{Delivery, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"event":"$type","event_ts":1767225600000,"payload":{"account_id":"1","object":{"uuid":"$id"}}}"#;
const VALIDATION: &str = "endpoint.url_validation";

impl Provider {
    /// Zoom. The secret is the app's secret token.
    ///
    /// It gives an event no id, so the body, which holds the time in milliseconds, is the identity.
    pub fn zoom() -> Self {
        let scheme = Scheme::hmac("x-zm-signature")
            .prefix("v0=")
            .timestamp_header("x-zm-request-timestamp")
            .signs("v0:{timestamp}:{body}");
        Self::new("zoom", scheme)
            .with_handshake(validate)
            .with_identity(|delivery| {
                let [event, time] = delivery.fields(["event", "event_ts"]);
                Identity::new(None).with_type(event).with_time(time)
            })
            .with_entity(|delivery| {
                let [uuid, id] = delivery.at(&["payload", "object"])?.fields(["uuid", "id"]);
                uuid.or(id)
            })
            .with_sample("meeting.started", SAMPLE)
            .with_retries(
                Retries::after_minutes([5, 20, 60]).only_after(|status| status.is_server_error()),
            )
            .with_timeout(3 * SECOND)
            // A retry, up to 85 minutes later, may keep its first signature.
            .with_tolerance(90 * MINUTE)
            .with_retention(2 * DAY)
    }
}

/// The answer signs the caller's text with the key of events, so it is only for an authentic caller.
fn validate(delivery: &Delivery<'_>, secret: &str) -> Option<Response<String>> {
    if !mentions(delivery.body(), VALIDATION) || delivery.at(&["event"])?.as_str()? != VALIDATION {
        return None;
    }
    let token = delivery.at(&["payload", "plainToken"])?.to_text()?;
    let signed = Mac::new(Hash::Sha256, secret.as_bytes()).tag([&token]).to_hex();
    let body = serde_json::json!({"plainToken": token, "encryptedToken": signed});
    Some(reply(StatusCode::OK, "application/json", body.to_string()))
}
