use super::common::{DAY, HOUR, MINUTE, SECOND};
use crate::scheme::secret::Reading;
use crate::{Provider, Retries, Scheme, envelope};

impl Provider {
    /// Any sender of Standard Webhooks `v1`, Svix included. The secret starts with `whsec_`.
    pub fn standard() -> Self {
        standard("standard", Scheme::standard())
    }

    /// [`standard`](Self::standard) with Svix's retry rules, for the simulator.
    pub fn svix() -> Self {
        let waits = [5 * SECOND, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 10 * HOUR];
        standard("svix", Scheme::standard()).with_retries(Retries::after(waits).off_after(5 * DAY))
    }
}

fn standard(name: &'static str, scheme: Scheme) -> Provider {
    Provider::new(name, scheme)
        .with_entity(|delivery| delivery.at(&["data", "id"]))
        .with_identity(envelope::by_id_header)
        .with_timeout(15 * SECOND)
        .with_retention(7 * DAY)
}

/// For senders that decode a secret with `whsec_`, or did not always, and use any other as text.
pub(super) fn decoded_or_text(name: &'static str) -> Provider {
    let scheme = |reading| Scheme::standard_without_challenge().reading(reading);
    standard(name, scheme(Reading::Prefixed)).or_scheme(scheme(Reading::Text))
}
