use http::Response;

use super::common::{DAY, SECOND, mentions, text};
use crate::{Delivery, Identity, Provider, Retries, Scheme, SwitchOff};

const SAMPLE: &str = r#"{"event":{"event_ts":"$seconds.$micros","type":"$type"},"event_id":"$id","event_time":$seconds,"type":"event_callback"}"#;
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
        let switch_off = SwitchOff::WhenMostOfAnHourFails;
        Self::new("slack", scheme)
            .with_handshake(|delivery, _| challenge(delivery).map(text))
            .with_probe(|request| is_ssl_check(request.body()).then(Response::default))
            .with_identity(identify)
            .with_former_rule(|delivery| {
                let [id] = delivery.fields(["event_id"]);
                Identity::new(id)
            })
            .with_entity(|delivery| delivery.at(&["event", "channel"]))
            .with_sample("app_mention", SAMPLE)
            .with_retries(Retries { switch_off, ..Retries::after_minutes([0, 1, 5]) })
            .with_timeout(3 * SECOND)
            .with_retention(2 * DAY)
    }
}

fn identify(delivery: &Delivery<'_>) -> Identity {
    let [id, app, outer_type, event, event_time, limited_at] = delivery.fields([
        "event_id",
        "api_app_id",
        "type",
        "event",
        "event_time",
        "minute_rate_limited",
    ]);
    // `event_time` is in whole seconds, so events often tie on it.
    let [event_type, fine_time] = event.map_or([None, None], |e| e.fields(["type", "event_ts"]));
    // A message that reaches two apps has one `event_id`.
    app.into_iter()
        .fold(Identity::new(id), |identity, app| identity.and(Some(app)))
        .with_type(event_type.or(outer_type))
        .with_time(fine_time.or(event_time).or(limited_at))
}

/// Slack's unsigned check of the certificate. Any other field makes it a request to verify.
fn is_ssl_check(body: &[u8]) -> bool {
    let fields = || body.split(|byte| *byte == b'&');
    let is_check = |field: &[u8]| field == b"ssl_check=1";
    body.len() <= 1024
        && fields().all(|field| is_check(field) || field.starts_with(b"token="))
        && fields().any(is_check)
}

fn challenge(delivery: &Delivery<'_>) -> Option<String> {
    if !mentions(delivery.body(), HANDSHAKE_TYPE) {
        return None;
    }
    let [request_type, challenge] = delivery.fields(["type", "challenge"]);
    if request_type?.as_str()? == HANDSHAKE_TYPE { challenge?.to_text() } else { None }
}
