use std::time::Duration;

use crate::provider::DAY;
use crate::{Provider, Scheme, envelope};

impl Provider {
    /// Any sender of Standard Webhooks `v1`, Svix included. The secret starts with `whsec_`.
    pub fn standard() -> Self {
        standard("standard")
    }

    /// [`standard`](Self::standard) under Svix's name, by which the simulator picks its retry rules.
    pub fn svix() -> Self {
        standard("svix")
    }
}

fn standard(name: &'static str) -> Provider {
    Provider::new(name, Scheme::standard())
        .with_identity(envelope::by_id_header)
        .with_timeout(Duration::from_secs(15))
        .with_retention(7 * DAY)
}
