use super::common::{MINUTE, SECOND};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"action":"$action","installation":{"uuid":"1"},"data":{"issue":{"id":"$id"}}}"#;
const RESOURCE: &str = "sentry-hook-resource";

impl Provider {
    /// Sentry's integration platform. The secret is the integration's client secret.
    ///
    /// An event's type is its resource and its action, as in `issue.created`.
    pub fn sentry() -> Self {
        Self::new("sentry", Scheme::hmac("sentry-hook-signature"))
            .with_identity(|delivery| {
                let event_type =
                    Field::joined([delivery.header(RESOURCE), delivery.at(&["action"])], ".");
                Identity::new(None).and(event_type.clone()).with_type(event_type)
            })
            .with_entity(|delivery| {
                let [issue, event] = delivery.at(&["data"])?.fields(["issue", "event"]);
                issue.and_then(|issue| issue.at(&["id"])).or_else(|| event?.at(&["issue_id"]))
            })
            .with_type_header(RESOURCE, "$kind")
            .with_sample("issue.created", SAMPLE)
            .with_retries(Retries::after_minutes([5; 2]).only_after(|_| false))
            .with_timeout(SECOND)
            // Nothing tells a retry from the same action done again, so only the retries are covered.
            .with_retention(20 * MINUTE)
    }
}
