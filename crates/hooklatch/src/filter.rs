//! Which events a listing holds, and where it goes on.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use hooklatch_providers::Key;

use crate::record::Record;
use crate::store::{Position, State};
use crate::{event, pattern};

/// Which events to find or change. The default is the dead letters, and [`Filter::all`] is every state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Filter {
    /// Only events in this state.
    pub state: Option<State>,
    /// Only the event with this key.
    pub key: Option<Key>,
    /// Only events with this id of the sender's.
    pub id: Option<String>,
    /// Only this tenant's events.
    pub tenant: Option<String>,
    /// Only events about this entity.
    pub entity: Option<String>,
    /// Only events whose last failure starts with this text.
    pub reason: Option<String>,
    /// Only events that finished, or if they have not, were received, at this time or later.
    pub since: Option<SystemTime>,
    /// The same, but before this time.
    pub until: Option<SystemTime>,
    /// Only events of this endpoint.
    pub endpoint: Option<String>,
    /// Only events of this type, where `*` stands for any text.
    pub event_type: Option<String>,
    /// Continue after an earlier page.
    pub after: Option<Cursor>,
    /// The most events on the page, from 1 to 1,000.
    pub limit: usize,
}

/// One page of a listing. Waiting events come first, by their next run, then running ones, dead
/// letters by their death, and kept ones with the latest first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The events. It visits at most 1,000, so a page can be short or empty and still have a `next`.
    pub records: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
}

/// A place in a listing. It prints and parses, so it can travel in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) state: State,
    pub(crate) position: Position,
}

/// Text that is not a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor from an earlier page")]
#[non_exhaustive]
pub struct ParseCursorError;

impl Filter {
    /// Events in every state.
    pub fn all() -> Self {
        Self { state: None, ..Self::default() }
    }

    /// Sets [`key`](Self#structfield.key).
    #[must_use]
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Sets [`id`](Self#structfield.id).
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets [`tenant`](Self#structfield.tenant).
    #[must_use]
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Sets [`entity`](Self#structfield.entity).
    #[must_use]
    pub fn entity(self, entity: impl Into<String>) -> Self {
        Self { entity: Some(entity.into()), ..self }
    }

    /// Sets [`since`](Self#structfield.since).
    #[must_use]
    pub fn since(self, since: SystemTime) -> Self {
        Self { since: Some(since), ..self }
    }

    /// Sets [`until`](Self#structfield.until).
    #[must_use]
    pub fn until(self, until: SystemTime) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Sets [`state`](Self#structfield.state).
    #[must_use]
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Sets [`endpoint`](Self#structfield.endpoint).
    #[must_use]
    pub fn endpoint(self, name: impl Into<String>) -> Self {
        Self { endpoint: Some(name.into()), ..self }
    }

    /// Sets [`event_type`](Self#structfield.event_type).
    #[must_use]
    pub fn event_type(self, pattern: impl Into<String>) -> Self {
        Self { event_type: Some(pattern.into()), ..self }
    }

    /// Sets [`after`](Self#structfield.after), as from [`Page::next`].
    #[must_use]
    pub fn after(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { after: cursor.into(), ..self }
    }

    /// Sets [`limit`](Self#structfield.limit).
    #[must_use]
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn matches(&self, record: &Record) -> bool {
        let (event, fits) = (&record.event, |wanted: &Option<String>, found| {
            wanted.is_none() || wanted.as_deref() == found
        });
        let time = record.finished_at().unwrap_or(event.received_at());
        self.state.is_none_or(|state| state == record.state)
            && fits(&self.endpoint, Some(event.endpoint()))
            && fits(&self.id, event.id())
            && fits(&self.tenant, event.tenant())
            && fits(&self.entity, event.entity())
            && self.reason.as_ref().is_none_or(|start| {
                record.reason.as_ref().is_some_and(|reason| reason.starts_with(start))
            })
            && self.since.is_none_or(|since| since <= time)
            && self.until.is_none_or(|until| time < until)
            && self.event_type.as_deref().is_none_or(|wanted| {
                event.event_type().is_some_and(|found| pattern::matches(wanted, found))
            })
    }

    /// Whether a store may return rows that it does not match.
    pub(crate) fn is_narrow(&self) -> bool {
        [&self.id, &self.tenant, &self.entity, &self.reason, &self.event_type]
            .iter()
            .any(|text| text.is_some())
            || self.since.or(self.until).is_some()
    }

    pub(crate) fn label(&self) -> Option<u64> {
        let of = |kind, text: &Option<String>| text.as_deref().map(|text| event::label(kind, text));
        of("id", &self.id).or(of("entity", &self.entity))
    }
}

impl Default for Filter {
    fn default() -> Self {
        let (key, id, tenant, entity, reason, since, until, endpoint, event_type, after) =
            Default::default();
        Self {
            state: Some(State::Dead),
            key,
            id,
            tenant,
            entity,
            reason,
            since,
            until,
            endpoint,
            event_type,
            after,
            limit: 50,
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.state as u8, self.position.0, self.position.1)
    }
}

impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        let mut parts = text.splitn(3, '.');
        let mut read = || {
            let state = State::from_code(parts.next()?.parse().ok()?)?;
            Some(Self {
                state,
                position: (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?),
            })
        };
        read().ok_or(ParseCursorError)
    }
}
