//! A stored event, as users see it.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::event::{Attempt, Event};
use crate::store::{Row, State};

/// An event, as it is stored.
///
/// It serializes as a map, with times in RFC 3339. The body is `body` if it is UTF-8, and else `body_base64`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The event. Its `attempt` is the number of runs so far.
    pub event: Event,
    /// Where it stands.
    pub state: State,
    /// Why it last failed. It may quote the handler's answer, and so the payload.
    pub reason: Option<String>,
    /// Its last 100 runs, the oldest first, with those before a replay.
    pub runs: Vec<Attempt>,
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
        let mut record =
            Self::of(row.event(endpoint), row.state, row.reason.or(row.damage), row.payload.body);
        record.runs.extend(Attempt::decode(&row.note));
        record
    }

    pub(crate) fn of(event: Event, state: State, reason: Option<String>, body: Bytes) -> Self {
        let (uri, headers) = event.head.request().unwrap_or_default();
        Self { runs: event.head.attempts().collect(), event, state, reason, uri, headers, body }
    }

    /// When it was handled, if it is done.
    pub fn finished_at(&self) -> Option<SystemTime> {
        let last = self.runs.last().filter(|_| self.state == State::Done)?;
        last.started_at.checked_add(last.duration)
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (event, mut map) = (&self.event, serializer.serialize_map(None)?);
        map.serialize_entry("key", &event.key().to_string())?;
        map.serialize_entry("endpoint", event.endpoint())?;
        map.serialize_entry("state", &self.state.to_string())?;
        map.serialize_entry("tenant", &event.tenant())?;
        map.serialize_entry("entity", &event.entity())?;
        map.serialize_entry("id", &event.id())?;
        map.serialize_entry("type", &event.event_type())?;
        map.serialize_entry("occurred_at", &event.occurred_at().and_then(rfc3339))?;
        map.serialize_entry("received_at", &rfc3339(event.received_at()))?;
        map.serialize_entry("finished_at", &self.finished_at().and_then(rfc3339))?;
        map.serialize_entry("attempts", &event.attempt())?;
        map.serialize_entry("runs", &self.runs)?;
        map.serialize_entry("path", &self.uri.to_string())?;
        map.serialize_entry("reason", &self.reason)?;
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        map.serialize_entry("headers", &headers.collect::<Vec<_>>())?;
        match str::from_utf8(&self.body) {
            Ok(body) => map.serialize_entry("body", body)?,
            Err(_) => map.serialize_entry("body_base64", &BASE64.encode(&self.body))?,
        }
        map.end()
    }
}

impl Serialize for Attempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("started_at", &rfc3339(self.started_at))?;
        map.serialize_entry("seconds", &self.duration.as_secs_f64())?;
        map.serialize_entry("failure", &self.failure)?;
        map.end()
    }
}

fn rfc3339(time: SystemTime) -> Option<String> {
    jiff::Timestamp::try_from(time).ok().map(|time| format!("{time:.3}"))
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("event", &self.event)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}
