use super::common::{DAY, MINUTE, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"id":"$id","event":"$type","created_at":"$time","data":{"id":"user_1"}}"#;

impl Provider {
    /// WorkOS. The secret is the endpoint's.
    pub fn workos() -> Self {
        let scheme = Scheme::timestamped("workos-signature", "v1")
            .timestamp_entry("t=", ", ")
            .milliseconds();
        Self::new("workos", scheme)
            .with_identity(by_id(["id", "event", "created_at"]))
            .with_entity(|delivery| delivery.at(&["data", "id"]))
            .with_sample("user.created", SAMPLE)
            .with_retries(Retries::doubling(6, 3 * DAY).until_200())
            .with_tolerance(3 * MINUTE)
    }
}
