//! From the columns of `events` and `payloads` to a [`Row`].

use hooklatch_providers::Key;
use rusqlite::{Connection, OptionalExtension, Result};

use crate::store::{Payload, Row, State};

/// A query whose columns suit [`status`].
macro_rules! select_status {
    ($rest:literal) => {
        concat!("SELECT id, key, state, due, lease, attempts, lapses, reason FROM events ", $rest)
    };
}
pub(super) use select_status;

/// An event's id, and its row without the payload.
pub(super) fn status(found: &rusqlite::Row<'_>) -> Result<(i64, Row)> {
    let state =
        State::from_code(found.get(2)?).ok_or(rusqlite::types::FromSqlError::InvalidType)?;
    let row = Row {
        key: Key(found.get(1)?),
        state,
        due: found.get(3)?,
        lease: if state == State::Running { found.get::<_, i64>(4)?.cast_unsigned() } else { 0 },
        attempts: found.get(5)?,
        lapses: found.get(6)?,
        reason: found.get(7)?,
        payload: Payload::default(),
        damage: None,
    };
    Ok((found.get(0)?, row))
}

pub(super) fn load_payload(connection: &Connection, id: i64, row: &mut Row) -> Result<()> {
    load(connection, "SELECT head, body FROM payloads WHERE id = ?", id, row)
}

pub(super) fn load_head(connection: &Connection, id: i64, row: &mut Row) -> Result<()> {
    load(connection, "SELECT head, x'' FROM payloads WHERE id = ?", id, row)
}

/// A missing payload reads as an empty one, which makes a dead letter and holds up no other event.
fn load(connection: &Connection, query: &str, id: i64, row: &mut Row) -> Result<()> {
    let found = connection.prepare_cached(query)?.query_row([id], |found| found.try_into());
    let (head, body): (Vec<u8>, Vec<u8>) = found.optional()?.unwrap_or_default();
    row.payload = Payload { head: head.into(), body: body.into() };
    Ok(())
}
