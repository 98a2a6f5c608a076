//! From the columns of `events` and `payloads` to a [`Row`]. Damage is noted, and is no error.

use hooklatch_providers::Key;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Result};

use crate::store::{Payload, Row, State};

pub(super) const UNREADABLE: &str = "SQLite cannot read its payload";

/// A query whose columns suit [`status`].
macro_rules! select_status {
    ($rest:literal) => {
        concat!("SELECT id, key, state, due, lease, attempts, lapses, reason FROM events ", $rest)
    };
}
pub(super) use select_status;

/// An event's id, and its row without the payload.
pub(super) fn status(found: &rusqlite::Row<'_>) -> Result<(i64, Row)> {
    let id: i64 = found.get(0)?;
    let mut columns = Columns { found, is_damaged: false };
    let state =
        State::from_code(columns.get::<u8>(2).unwrap_or_default().min(2)).unwrap_or(State::Dead);
    let lease: i64 = columns.get(4).unwrap_or_default();
    let row = Row {
        // The id stands in for a lost key, so that the row can still be named.
        key: Key(columns.get(1).unwrap_or(i128::from(id).to_be_bytes())),
        state,
        due: columns.get(3).unwrap_or_default(),
        lease: if state == State::Running { lease.cast_unsigned() } else { 0 },
        attempts: columns.get(5).unwrap_or_default(),
        lapses: columns.get(6).unwrap_or_default(),
        reason: columns.get(7).flatten(),
        payload: Payload::default(),
        is_stale: false,
        is_finished: false,
        note: Default::default(),
        damage: columns.is_damaged.then(|| "a column of its row in SQLite is malformed".into()),
    };
    Ok((id, row))
}

struct Columns<'a> {
    found: &'a rusqlite::Row<'a>,
    is_damaged: bool,
}

impl Columns<'_> {
    fn get<T: FromSql>(&mut self, index: usize) -> Option<T> {
        self.found.get(index).inspect_err(|_| self.is_damaged = true).ok()
    }
}

pub(super) fn load_payload(connection: &Connection, id: i64, row: &mut Row) -> Result<()> {
    load(connection, "SELECT head, body FROM payloads WHERE id = ?", id, row)
}

/// Reads as much of the payload as it can. A transaction cannot write once it has met a damaged page.
pub(super) fn salvage(
    connection: &Connection,
    id: i64,
    row: &mut Row,
    wants_body: bool,
) -> Result<()> {
    if wants_body {
        match load_payload(connection, id, row) {
            Err(error) if is_damage(&error) => row.damage = Some(UNREADABLE.into()),
            loaded => return loaded,
        }
    }
    match load(connection, "SELECT head, x'' FROM payloads WHERE id = ?", id, row) {
        Err(error) if is_damage(&error) => row.damage = Some(UNREADABLE.into()),
        loaded => loaded?,
    }
    Ok(())
}

pub(super) fn is_damage(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
}

fn load(connection: &Connection, query: &str, id: i64, row: &mut Row) -> Result<()> {
    let read = |found: &rusqlite::Row<'_>| Ok(found.try_into().ok());
    let found: Option<(Vec<u8>, Vec<u8>)> =
        connection.prepare_cached(query)?.query_row([id], read).optional()?.flatten();
    match found {
        Some((head, body)) => row.payload = Payload { head: head.into(), body: body.into() },
        None => row.damage = Some("its payload is missing from SQLite".into()),
    }
    Ok(())
}
