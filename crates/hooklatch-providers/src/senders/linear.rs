use super::common::{DAY, HOUR, MINUTE, SECOND};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"action":"$action","type":"$kind","createdAt":"2026-01-01T00:00:00.000Z","data":{"id":"$id"},"webhookId":"hook_1","webhookTimestamp":$millis}"#;
const SENT_AT: &str = "webhookTimestamp";

impl Provider {
    /// Linear. The secret is the webhook's signing secret.
    ///
    /// An event's type is its type and its action, as in `Issue.create`.
    pub fn linear() -> Self {
        let scheme = Scheme::hmac("linear-signature")
            .timestamp_field(SENT_AT)
            .milliseconds()
            .id_header("linear-delivery");
        Self::new("linear", scheme)
            .with_identity(|delivery| {
                let [kind, action, time] = delivery.fields(["type", "action", "createdAt"]);
                // The id is not signed, and may be new in a retry.
                Identity::new(None)
                    .ignoring(&[SENT_AT])
                    .with_id(delivery.id())
                    .with_type(Field::joined([kind, action], "."))
                    .with_time(time)
            })
            .with_entity(|delivery| delivery.at(&["data", "id"]))
            .with_sample("Issue.create", SAMPLE)
            .with_retries(Retries::after([MINUTE, HOUR, 6 * HOUR]).until_200())
            .with_timeout(5 * SECOND)
            .with_tolerance(MINUTE)
            .with_retention(2 * DAY)
    }
}
