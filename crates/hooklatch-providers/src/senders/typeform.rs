use http::StatusCode;

use super::common::SECOND;
use crate::{Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"event_id":"$id","event_type":"$type","form_response":{"form_id":"form_1","token":"token_1","submitted_at":"$time"}}"#;

impl Provider {
    /// Typeform. The secret is the one that you gave the webhook.
    pub fn typeform() -> Self {
        let is_fatal = |status: StatusCode| matches!(status.as_u16(), 404 | 410);
        Self::new("typeform", Scheme::hmac("typeform-signature").prefix("sha256=").base64())
            .with_identity(|delivery| {
                let [id, event_type, response] =
                    delivery.fields(["event_id", "event_type", "form_response"]);
                let time = response.and_then(|response| response.at(&["submitted_at"]));
                Identity::new(id).and(event_type.clone()).with_type(event_type).with_time(time)
            })
            .with_entity(|delivery| delivery.at(&["form_response", "token"]))
            .with_sample("form_response", SAMPLE)
            .with_retries(Retries {
                is_fatal,
                ..Retries::after_minutes([5, 10, 20, 60, 120, 180, 240])
            })
            .with_timeout(30 * SECOND)
    }
}
