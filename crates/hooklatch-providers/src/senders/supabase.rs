use http::StatusCode;

use super::common::{DAY, SECOND, reply};
use crate::{Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"metadata":{"uuid":"$id","time":"2026-01-01T00:00:00Z","name":"$type"},"user":{"id":"user_1"}}"#;

impl Provider {
    /// Supabase's auth hooks. The secret is the hook's `v1,whsec_…`.
    ///
    /// The answer is `{}`. A hook that must decide something needs the verify-only layer.
    pub fn supabase() -> Self {
        let retries = Retries::after([2 * SECOND; 2]);
        Self::new("supabase", Scheme::standard_without_challenge())
            .with_identity(|delivery| {
                let [id, name, time] = (delivery.at(&["metadata"]))
                    .map_or_else(Default::default, |metadata| {
                        metadata.fields(["uuid", "name", "time"])
                    });
                // The header's id is new in each attempt. But without the other, two events can have one body.
                Identity::new(id.or(delivery.id())).and_body().with_type(name).with_time(time)
            })
            .with_entity(|delivery| delivery.at(&["user", "id"]))
            .with_reply(reply(StatusCode::OK, "application/json", "{}"))
            .with_sample("send-email", SAMPLE)
            .with_retries(retries.only_after(|status| matches!(status.as_u16(), 429 | 503)))
            .with_timeout(5 * SECOND)
            .with_retention(DAY)
    }
}
