//! An event, and the encoding of what is stored about it.

mod attempt;
#[cfg(feature = "test-util")]
pub(crate) mod builder;
mod format_1;
mod head;
mod log;
mod time;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use hooklatch_providers::Key;

pub use self::attempt::Attempt;
pub(crate) use self::head::{Head, HeadWriter, Tag};
pub(crate) use self::log::{for_log, log_event};

/// The event that a handler is called for.
///
/// With axum it is an extractor. Without, take it from the request's extensions. The id and the
/// type are the sender's text: escape them wherever you would escape the body.
#[derive(Clone)]
pub struct Event {
    pub(crate) endpoint: Arc<str>,
    pub(crate) key: Key,
    pub(crate) attempt: u32,
    /// The token of this run's lease, or 0 outside a run.
    pub(crate) token: u64,
    pub(crate) is_stale: bool,
    pub(crate) head: Head,
}

impl Event {
    /// The name given to the layer that received it.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The sender's id, if there is one. Senders reuse ids, so dedupe on [`key`](Self::key).
    pub fn id(&self) -> Option<&str> {
        self.head.text(Tag::Id)
    }

    /// The type, such as `creator.payment.succeeded`, if the sender names one.
    pub fn event_type(&self) -> Option<&str> {
        self.head.text(Tag::Type)
    }

    /// The tenant whose secret verified it, under [`Secrets::per_tenant`](crate::Secrets::per_tenant).
    pub fn tenant(&self) -> Option<&str> {
        self.head.text(Tag::Tenant)
    }

    /// What it is about, under [`one_at_a_time`](crate::InboxLayer::one_at_a_time).
    pub fn entity(&self) -> Option<&str> {
        self.head.text(Tag::Entity)
    }

    /// Whether an event about the same [entity](Self::entity), with a strictly later
    /// [time](Self::occurred_at), is done. An old payment still counts, and an old snapshot does not.
    ///
    /// That other event is remembered for the provider's retention.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// The idempotency key. A handler can run again after a crash, so guard side effects with it.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Which run this is, from 1. A replay starts again at 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// This run's right to finish the event, for a handler that has Postgres but no `Tx`.
    ///
    /// Pass it to the SQL function `finish` of the store's schema, last in your own transaction.
    pub fn lease(&self) -> String {
        format!("{}.{:016x}", self.key, self.token)
    }

    /// When it happened, according to its body. Events arrive in any order, so compare this,
    /// or ask [`is_stale`](Self::is_stale).
    pub fn occurred_at(&self) -> Option<SystemTime> {
        self.head.time(Tag::OccurredAt)
    }

    /// When its first copy arrived here.
    pub fn received_at(&self) -> SystemTime {
        self.head.time(Tag::ReceivedAt).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// A stored event. With a damaged head, it has only its key.
    pub(crate) fn stored(endpoint: Arc<str>, key: Key, attempt: u32, head: &Bytes) -> Self {
        let head = Head::parse(head).or_else(|| format_1::convert(head)).unwrap_or(Head::UNKNOWN);
        Self { endpoint, key, attempt, token: 0, is_stale: false, head }
    }

    /// The hashes of its id and its entity, by which the history finds it.
    pub(crate) fn labels(&self) -> [u64; 2] {
        [
            self.id().map_or(0, |id| label("id", id)),
            self.entity().map_or(0, |name| label("entity", name)),
        ]
    }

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

/// It is never 0. Two texts may share one, so whoever searches also compares the text.
pub(crate) fn label(kind: &str, text: &str) -> u64 {
    u128::from_be_bytes(Key::of_entity(kind, None, Some(text)).0) as u64 | 1
}

/// A stored head with another path and query. `None` if it is damaged.
pub(crate) fn with_path(head: &Bytes, path: &str) -> Option<Bytes> {
    let moved = Head::parse(head).map(|head| head.with_path(path).bytes());
    moved.or_else(|| format_1::with_path(head, path))
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("endpoint", &self.endpoint)
            .field("key", &self.key)
            .field("attempt", &self.attempt)
            .field("id", &self.id())
            .field("type", &self.event_type())
            .field("tenant", &self.tenant())
            .field("entity", &self.entity())
            .field("occurred_at", &self.occurred_at())
            .field("received_at", &self.received_at())
            .finish()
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
