use super::common::{DAY, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"merchant_id":"M1","type":"$type","event_id":"$id","created_at":"$time","data":{"type":"payment","id":"pay_1"}}"#;

impl Provider {
    /// Square. The secret is the subscription's signature key. It needs
    /// [`with_public_url`](Self::with_public_url).
    pub fn square() -> Self {
        let retries = Retries::after_minutes([1, 2, 4, 8, 16, 32, 60, 120, 240, 480, 480]);
        Self::new(
            "square",
            Scheme::hmac("x-square-hmacsha256-signature").base64().signs("{url}{body}"),
        )
        .with_identity(by_id(["event_id", "type", "created_at"]))
        .with_entity(|delivery| delivery.at(&["data", "id"]))
        .with_sample("payment.updated", SAMPLE)
        .with_retries(retries.off_after(21 * DAY))
    }
}
