use std::sync::Arc;
use std::time::SystemTime;

use crate::Key;
use crate::head::Facts;

/// The event that a handler is called for.
///
/// With axum it is an extractor. Without, take it from the request's extensions. The id and the
/// type are the sender's text: escape them wherever you would escape the body.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) endpoint: Arc<str>,
    pub(crate) key: Key,
    pub(crate) attempt: u32,
    pub(crate) facts: Arc<Facts>,
}

impl Event {
    /// The name given to the layer that received it.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The sender's id, if there is one. Senders reuse ids, so dedupe on [`key`](Self::key).
    pub fn id(&self) -> Option<&str> {
        self.facts.id.as_deref()
    }

    /// The type, such as `creator.payment.succeeded`, if the sender names one.
    pub fn event_type(&self) -> Option<&str> {
        self.facts.event_type.as_deref()
    }

    /// The tenant whose secret verified it, under [`Secrets::per_tenant`](crate::Secrets::per_tenant).
    pub fn tenant(&self) -> Option<&str> {
        self.facts.tenant.as_deref()
    }

    /// The idempotency key. A handler can run again after a crash, so guard side effects with it.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Which run this is, from 1. A replay starts again at 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When it happened, according to its body. Events arrive in any order, so compare this.
    pub fn occurred_at(&self) -> Option<SystemTime> {
        self.facts.occurred_at
    }

    /// When its first copy arrived here.
    pub fn received_at(&self) -> SystemTime {
        self.facts.received_at
    }
}

/// Calls a `tracing` macro with the fields by which support finds an event.
macro_rules! log_event {
    ($macro:ident, $event:expr, $($rest:tt)+) => {{
        let event: &$crate::Event = $event;
        tracing::$macro!(
            endpoint = event.endpoint(),
            id = event.id().map($crate::event::for_log),
            "type" = event.event_type().map($crate::event::for_log),
            tenant = event.tenant().map($crate::event::for_log),
            key = %event.key(),
            $($rest)+
        )
    }};
}
pub(crate) use log_event;

/// A sender's text may be as long as its body.
pub(crate) fn for_log(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

impl Event {
    /// The span around a handler, so that its own log lines name the event too.
    pub(crate) fn span(&self) -> tracing::Span {
        tracing::info_span!(
            "event",
            endpoint = self.endpoint(),
            id = self.id().map(for_log),
            "type" = self.event_type().map(for_log),
            tenant = self.tenant().map(for_log),
            key = %self.key,
            attempt = self.attempt,
        )
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for Event {
    type Rejection = (http::StatusCode, &'static str);

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        const NO_LAYER: &str = "this route takes a hooklatch `Event`, but has no hooklatch layer: \
            call `.route_layer(inbox.layer(..))` after `.route(..)`";
        parts.extensions.get().cloned().ok_or((http::StatusCode::INTERNAL_SERVER_ERROR, NO_LAYER))
    }
}
