use crate::provider::DAY;
use crate::{Identity, Provider, Scheme};

impl Provider {
    /// Stripe. The secret is the endpoint's signing secret, `whsec_` included.
    pub fn stripe() -> Self {
        Self::new("stripe", Scheme::timestamped("stripe-signature", "v1"))
            // The id alone: the body may differ between attempts.
            .with_identity(|delivery| {
                let [id, event_type, created] = delivery.fields(["id", "type", "created"]);
                Identity::new(id).with_type(event_type).with_time(created)
            })
            // An event can be resent by hand for 30 days.
            .with_retention(31 * DAY)
    }
}
