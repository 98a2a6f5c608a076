use http::Response;

use super::common::{DAY, SECOND, mentions};
use crate::sample::ENVELOPE;
use crate::{Delivery, Field, Identity, Provider, Retries, Scheme};

impl Provider {
    /// Fanvue. The secret is used as it is shown, `whsec_` included.
    pub fn fanvue() -> Self {
        Self::new("fanvue", Scheme::timestamped("x-fanvue-signature", "v0"))
            .with_probe(|request| is_probe(request.body()).then(Response::default))
            .with_identity(|delivery| identify(delivery, reuses_ids))
            .with_former_rule(|delivery| identify(delivery, reused_ids_in_format_1))
            .with_entity(|delivery| delivery.at(&["data", "id"]))
            .with_sample("creator.payment.succeeded", ENVELOPE)
            .with_retries(Retries::after([30 * SECOND; 5]))
            .with_retention(DAY)
            .with_failure_limit(20)
    }
}

fn identify(delivery: &Delivery<'_>, reuses_ids: fn(&str) -> bool) -> Identity {
    let [id, legacy_id, event_type, time, read_count] =
        delivery.fields(["id", "eventId", "type", "timestamp", "readMessagesCount"]);
    let mut identity = Identity::new(id.or(legacy_id));
    // Legacy events do not name their topic, so a read receipt is also known by its count.
    if read_count.is_some() || event_type.as_ref().and_then(Field::as_str).is_some_and(reuses_ids) {
        identity = identity.and(time.clone());
    }
    identity.with_type(event_type).with_time(time)
}

/// One id serves every read receipt of a conversation, and every repeat of a transition.
/// That is documented for creators' and apps' subscriptions, and assumed for the other kinds.
fn reuses_ids(event_type: &str) -> bool {
    reused_ids_in_format_1(event_type) || event_type.contains("subscription.")
}

fn reused_ids_in_format_1(event_type: &str) -> bool {
    matches!(event_type, "creator.message.read" | "message.read")
        || event_type.starts_with("creator.subscription.")
        || event_type.starts_with("app.subscription.")
}

/// The probe is unsigned, so only a small body that names it is worth parsing.
fn is_probe(body: &[u8]) -> bool {
    const TYPE: &str = "fanvue.webhook.verification";
    body.len() <= 4096
        && mentions(body, TYPE)
        && matches!(Field::members(body, ["type"]), [Some(found)] if found.as_str() == Some(TYPE))
}
