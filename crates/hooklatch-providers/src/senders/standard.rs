use std::time::Duration;

use crate::provider::DAY;
use crate::{Field, Identity, Provider, Scheme, json};

impl Provider {
    /// Any sender of Standard Webhooks `v1`, Svix included. The secret starts with `whsec_`.
    pub fn standard() -> Self {
        Self::new("standard", Scheme::standard())
            .with_identity(|delivery| {
                // No part of the key is in the body, so the rest of it need not be read.
                let is_enough =
                    |[event_type, _, time]: &[Option<&str>; 3]| event_type.and(*time).is_some();
                let (found, _) =
                    json::scan(delivery.body, ["type", "event_type", "timestamp"], is_enough);
                let [event_type, svix_type, time] = found.map(|raw| Field::from_json(raw?));
                Identity::new(delivery.id()).with_type(event_type.or(svix_type)).with_time(time)
            })
            .with_timeout(Duration::from_secs(15))
            .with_retention(7 * DAY)
    }
}
