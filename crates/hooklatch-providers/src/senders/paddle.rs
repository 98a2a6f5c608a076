use super::common::{HOUR, MINUTE, SECOND, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"event_id":"$id","event_type":"$type","occurred_at":"$time","notification_id":"ntf_1","data":{"id":"txn_1"}}"#;

impl Provider {
    /// Paddle Billing. The secret is the destination's whole `pdl_ntfset_…` key.
    pub fn paddle() -> Self {
        let scheme = Scheme::hmac("paddle-signature")
            .timestamp_entry("ts=", ";")
            .prefix("h1=")
            .signs("{timestamp}:{body}");
        // 60 retries in 3 days, of which 20 are in the first hour.
        let waits = [3 * MINUTE; 20].into_iter().chain([71 * HOUR / 40; 40]);
        Self::new("paddle", scheme)
            .with_identity(by_id(["event_id", "event_type", "occurred_at"]))
            .with_entity(|delivery| delivery.at(&["data", "id"]))
            .with_sample("transaction.completed", SAMPLE)
            .with_retries(Retries::after(waits).until_200())
            .with_timeout(5 * SECOND)
    }
}
