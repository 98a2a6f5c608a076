use super::common::{DAY, events};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"events":[{"id":"$id","created_at":"$time","resource_type":"$kind","action":"$action","links":{"payment":"PM1"}}],"meta":{"webhook_id":"WB1"}}"#;

impl Provider {
    /// GoCardless, which sends batches. The secret is the endpoint's.
    ///
    /// An event's type is its resource and its action, as in `payments.confirmed`.
    pub fn gocardless() -> Self {
        Self::new("gocardless", Scheme::hmac("webhook-signature"))
            .with_splitter(events)
            .with_identity(|delivery| {
                let [id, resource, action, time] =
                    delivery.fields(["id", "resource_type", "action", "created_at"]);
                Identity::new(id).with_type(Field::joined([resource, action], ".")).with_time(time)
            })
            .with_entity(|delivery| {
                let [resource, links] = delivery.fields(["resource_type", "links"]);
                links?.at(&[resource?.as_str()?.strip_suffix('s')?])
            })
            .with_sample("payments.confirmed", SAMPLE)
            .with_retries(Retries::doubling(8, DAY))
    }
}
