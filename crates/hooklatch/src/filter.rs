//! Which events a listing holds, and where it goes on.

use std::fmt;
use std::str::FromStr;

use crate::record::Record;
use crate::store::{Position, State};

/// Which events to [`list`](crate::Inbox::list). The default is the first 50 dead letters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Filter {
    /// Only events in this state.
    pub state: State,
    /// Only events of this endpoint.
    pub endpoint: Option<String>,
    /// Only events of this type, where `*` stands for any text.
    pub event_type: Option<String>,
    /// Continue after an earlier page.
    pub after: Option<Cursor>,
    /// The most events on the page, from 1 to 1,000.
    pub limit: usize,
}

/// One page of a listing. Dead letters are in order of death, and others in order of their next run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The events. Under a type filter a page can be short or empty and still have a `next`.
    pub records: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
}

/// A place in a listing. It prints and parses, so it can travel in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(pub(crate) Position);

/// Text that is not a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor from an earlier page")]
#[non_exhaustive]
pub struct ParseCursorError;

impl Filter {
    /// Sets [`state`](Self#structfield.state).
    #[must_use]
    pub fn state(self, state: State) -> Self {
        Self { state, ..self }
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
}

impl Default for Filter {
    fn default() -> Self {
        Self { state: State::Dead, endpoint: None, event_type: None, after: None, limit: 50 }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.0, self.0.1)
    }
}

impl FromStr for Cursor {
    type Err = ParseCursorError;

    fn from_str(text: &str) -> Result<Self, ParseCursorError> {
        let position =
            text.split_once('.').and_then(|(due, key)| due.parse().ok().zip(key.parse().ok()));
        position.map(Self).ok_or(ParseCursorError)
    }
}
