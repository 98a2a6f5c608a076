use std::time::Duration;

use crate::provider::DAY;
use crate::{Identity, Provider, Scheme};

impl Provider {
    /// Any sender of Standard Webhooks `v1`, Svix included. The secret starts with `whsec_`.
    pub fn standard() -> Self {
        Self::new("standard", Scheme::standard())
            .with_identity(|delivery| {
                let [event_type, svix_type, time] =
                    delivery.fields(["type", "event_type", "timestamp"]);
                Identity::new(delivery.id()).with_type(event_type.or(svix_type)).with_time(time)
            })
            .with_timeout(Duration::from_secs(15))
            .with_retention(7 * DAY)
    }
}
