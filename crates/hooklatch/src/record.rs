//! A stored event, as users see it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Uri};

use crate::event::Event;
use crate::store::{Row, State};

/// An unfinished event, as it is stored.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The event. Its `attempt` is the number of runs so far.
    pub event: Event,
    /// Where it stands.
    pub state: State,
    /// Why it last failed. It may quote the handler's answer, and so the payload.
    pub reason: Option<String>,
    /// The path and query that it was sent to.
    pub uri: Uri,
    /// Its headers, without credentials.
    pub headers: HeaderMap,
    /// Its body. Empty in a [`Page`](crate::Page).
    pub body: Bytes,
}

impl Record {
    /// A damaged head gives a record with only a key, so that its body can still be rescued.
    pub(crate) fn new(endpoint: Arc<str>, row: Row) -> Self {
        Self::of(row.event(endpoint), row.state, row.reason.or(row.damage), row.payload.body)
    }

    pub(crate) fn of(event: Event, state: State, reason: Option<String>, body: Bytes) -> Self {
        let (uri, headers) = event.head.request().unwrap_or_default();
        Self { event, state, reason, uri, headers, body }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("event", &self.event)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}
