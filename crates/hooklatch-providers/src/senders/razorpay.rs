use super::common::{DAY, SECOND};
use crate::{Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"entity":"event","event":"$type","contains":["payment"],"payload":{"payment":{"entity":{"id":"pay_1"}}},"created_at":1767225600}"#;

impl Provider {
    /// Razorpay. The secret is the one that you typed into the webhook's settings.
    ///
    /// Razorpay signs only the body, so a captured delivery can be replayed under a new id.
    pub fn razorpay() -> Self {
        Self::new("razorpay", Scheme::hmac("x-razorpay-signature").id_header("x-razorpay-event-id"))
            .with_identity(|delivery| {
                let [event, time] = delivery.fields(["event", "created_at"]);
                Identity::new(delivery.id()).with_type(event).with_time(time)
            })
            .with_entity(|delivery| {
                let [contains, payload] = delivery.fields(["contains", "payload"]);
                payload?.at(&[contains?.at(&["0"])?.as_str()?, "entity", "id"])
            })
            .with_sample("payment.captured", SAMPLE)
            .with_retries(Retries::doubling(10, DAY).off_after(DAY))
            .with_timeout(5 * SECOND)
    }
}
