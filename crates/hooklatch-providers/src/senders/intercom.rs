use http::StatusCode;

use super::common::{DAY, MINUTE, SECOND, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"type":"notification_event","id":"$id","app_id":"app_1","topic":"$type","created_at":$seconds,"delivery_attempts":1,"data":{"item":{"type":"conversation","id":"1"}}}"#;

impl Provider {
    /// Intercom. The secret is the app's client secret.
    pub fn intercom() -> Self {
        let is_fatal = |status| status == StatusCode::GONE;
        Self::new("intercom", Scheme::hmac("x-hub-signature").sha1().prefix("sha1="))
            .with_identity(|delivery| {
                let changing = &["delivery_attempts", "delivery_status", "delivered_at"];
                by_id(["id", "topic", "created_at"])(delivery).ignoring(changing)
            })
            .with_entity(|delivery| delivery.at(&["data", "item", "id"]))
            .with_sample("conversation.user.created", SAMPLE)
            .with_retries(Retries { is_fatal, ..Retries::after([MINUTE]).off_after(7 * DAY) })
            .with_timeout(5 * SECOND)
            .with_failure_limit(1000)
    }
}
