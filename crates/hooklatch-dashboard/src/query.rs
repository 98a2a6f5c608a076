//! A filter as it stands in an address or a form.

use std::time::SystemTime;

use hooklatch::{Filter, State};
use serde::{Deserialize, Serialize};

pub(crate) const STATES: [State; 4] = [State::Waiting, State::Running, State::Dead, State::Done];

/// An empty field narrows nothing.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Query {
    pub(crate) id: String,
    pub(crate) key: String,
    pub(crate) endpoint: String,
    pub(crate) state: String,
    #[serde(rename = "type")]
    pub(crate) event_type: String,
    pub(crate) tenant: String,
    pub(crate) entity: String,
    pub(crate) reason: String,
    pub(crate) since: String,
    pub(crate) until: String,
    pub(crate) after: String,
}

impl Query {
    /// The error names the field that cannot be read.
    pub(crate) fn filter(&self) -> Result<Filter, &'static str> {
        let text = |value: &str| Some(value.to_owned()).filter(|value| !value.is_empty());
        let mut filter = Filter::all();
        [
            filter.id,
            filter.endpoint,
            filter.event_type,
            filter.tenant,
            filter.entity,
            filter.reason,
        ] = [&self.id, &self.endpoint, &self.event_type, &self.tenant, &self.entity, &self.reason]
            .map(|value| text(value));
        filter.key = read(&self.key, |key| key.parse().ok()).ok_or("A key is 32 hex digits.")?;
        filter.state =
            read(&self.state, |name| STATES.into_iter().find(|state| state.to_string() == name))
                .ok_or("There is no such state.")?;
        filter.since =
            read(&self.since, time).ok_or("The start must be a time such as 2026-01-01T12:00.")?;
        filter.until =
            read(&self.until, time).ok_or("The end must be a time such as 2026-01-01T12:00.")?;
        filter.after = read(&self.after, |cursor| cursor.parse().ok())
            .ok_or("This link to a later page is broken.")?;
        Ok(filter)
    }

    /// The fields that are set, by name.
    pub(crate) fn pairs(&self) -> Vec<(String, String)> {
        let all = serde_urlencoded::to_string(self).unwrap_or_default();
        let all: Vec<(String, String)> = serde_urlencoded::from_str(&all).unwrap_or_default();
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// `path` with these fields.
    pub(crate) fn at(&self, path: &str) -> String {
        format!("{path}?{}", serde_urlencoded::to_string(self.pairs()).unwrap_or_default())
    }
}

/// `None` if it is set and cannot be read.
fn read<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.trim().is_empty() { Some(None) } else { parse(text.trim()).map(Some) }
}

/// In UTC, as a browser's field for a date and a time gives it.
fn time(text: &str) -> Option<SystemTime> {
    format!("{text}Z").parse::<jiff::Timestamp>().ok()?.try_into().ok()
}
