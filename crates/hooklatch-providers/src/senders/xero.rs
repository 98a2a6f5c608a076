use http::{Response, StatusCode};

use super::common::{DAY, MINUTE, SECOND, events};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"events":[{"resourceId":"$id","eventDateUtc":"2026-01-01T00:00:00.000","eventType":"$action","eventCategory":"$kind","tenantId":"org_1","tenantType":"ORGANISATION"}],"firstEventSequence":1,"lastEventSequence":1,"entropy":"ABC"}"#;

impl Provider {
    /// Xero, which sends batches. The secret is the webhook key, as it is shown.
    ///
    /// It gives an event no id, so its body, which holds the time in milliseconds, is the identity.
    /// Its type is its category and its type, as in `INVOICE.UPDATE`.
    pub fn xero() -> Self {
        let mut refusal = Response::new("");
        *refusal.status_mut() = StatusCode::UNAUTHORIZED;
        Self::new("xero", Scheme::hmac("x-xero-signature").base64())
            .with_splitter(events)
            .with_identity(|delivery| {
                let [category, kind, time] =
                    delivery.fields(["eventCategory", "eventType", "eventDateUtc"]);
                Identity::new(None)
                    .with_type(Field::joined([category, kind], "."))
                    .with_time(time.and_then(Field::in_utc))
            })
            .with_entity(|delivery| delivery.at(&["resourceId"]))
            // Xero's check of an endpoint fails on any body.
            .with_reply(Response::new(""))
            .with_reply(refusal)
            .with_sample("INVOICE.UPDATE", SAMPLE)
            .with_retries(Retries::after([15 * MINUTE; 96]).until_200().off_after(DAY))
            .with_timeout(5 * SECOND)
            .with_retention(31 * DAY)
    }
}
