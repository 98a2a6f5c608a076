use super::common::{HOUR, MINUTE, SECOND};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"event":"$type","data":{"id":1,"reference":"$id","paid_at":"2026-01-01T00:00:00.000Z"}}"#;

impl Provider {
    /// Paystack. The secret is the API's secret key.
    ///
    /// It gives an event no id, so the body is the identity.
    pub fn paystack() -> Self {
        Self::new("paystack", Scheme::hmac("x-paystack-signature").sha512())
            .with_identity(|delivery| {
                let [event, data] = delivery.fields(["event", "data"]);
                // In other events, that is the time of an earlier payment.
                let is_charge = event.as_ref().and_then(Field::as_str) == Some("charge.success");
                let time = data.filter(|_| is_charge).and_then(|data| data.at(&["paid_at"]));
                Identity::new(None).with_type(event).with_time(time)
            })
            .with_entity(|delivery| {
                let names = ["transaction_reference", "reference", "id"];
                delivery.at(&["data"])?.fields(names).into_iter().flatten().next()
            })
            .with_sample("charge.success", SAMPLE)
            .with_retries(Retries::after([3 * MINUTE; 3].into_iter().chain([HOUR; 72])).until_200())
            .with_timeout(30 * SECOND)
    }
}
