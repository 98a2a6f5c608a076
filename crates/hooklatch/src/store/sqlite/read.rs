//! Counts, listings and single rows.

use std::time::SystemTime;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::file::Database;
use super::meta::Meta;
use crate::Key;
use crate::store::{Payload, Position, Row, State, Stats, between};

/// A query whose columns suit [`row`], and then has the event's id. `$body` is the body's column.
macro_rules! select_rows {
    ($body:literal, $rest:literal) => {
        concat!(
            "SELECT key, state, due, attempts, lapses, reason, head, ",
            $body,
            ", id FROM events LEFT JOIN payloads USING (id) ",
            $rest
        )
    };
}
pub(super) use select_rows;

impl Database {
    pub(super) fn stats(&mut self, system_time: SystemTime) -> Result<Vec<Stats>> {
        let transaction = self.connection.transaction()?;
        let now = Meta::read(&transaction)?.at(system_time).now;
        let mut query = transaction.prepare_cached(
            "SELECT name, waiting, running, dead, done,
                (SELECT min(accepted) FROM events INDEXED BY waiting_by_age WHERE endpoint = endpoints.id AND state = 0)
             FROM endpoints",
        )?;
        let stats = query.query_map([], |found| {
            let count = |index| found.get::<_, i64>(index).map(i64::unsigned_abs);
            Ok(Stats {
                endpoint: found.get(0)?,
                waiting: count(1)?,
                running: count(2)?,
                dead: count(3)?,
                done: count(4)?,
                oldest_waiting: found
                    .get::<_, Option<i64>>(5)?
                    .map(|accepted| between(accepted, now)),
            })
        });
        stats?.collect()
    }

    pub(super) fn list(
        &self,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let (due, key) = after.unwrap_or((i64::MIN, Key([0; 16])));
        let mut query = self.connection.prepare_cached(select_rows!(
            "x''",
            "WHERE endpoint = (SELECT id FROM endpoints WHERE name = ?) AND state = ? AND (due, key) > (?, ?)
             ORDER BY due, key"
        ))?;
        query.query_map(params![endpoint, state as u8, due, key.0], row)?.take(limit).collect()
    }

    pub(super) fn get(&mut self, endpoint: &str, key: Key) -> Result<Option<Row>> {
        let transaction = self.connection.transaction()?;
        self.keys.catch_up(&transaction, &Meta::read(&transaction)?)?;
        let Some(mark) = self.keys.find(&transaction, key)? else { return Ok(None) };
        let query = select_rows!(
            "body",
            "WHERE id = ? AND endpoint = (SELECT id FROM endpoints WHERE name = ?)"
        );
        transaction.prepare_cached(query)?.query_row(params![mark.event, endpoint], row).optional()
    }
}

/// A missing payload reads as an empty one, which makes a dead letter and holds up no other event.
pub(super) fn row(found: &rusqlite::Row<'_>) -> Result<Row> {
    let bytes = |index| {
        found.get::<_, Option<Vec<u8>>>(index).map(|bytes| bytes.unwrap_or_default().into())
    };
    Ok(Row {
        key: Key(found.get(0)?),
        state: found.get::<_, StoredState>(1)?.0,
        due: found.get(2)?,
        attempts: found.get(3)?,
        lapses: found.get(4)?,
        reason: found.get(5)?,
        payload: Payload { head: bytes(6)?, body: bytes(7)? },
    })
}

pub(super) fn next_due(connection: &Connection, endpoint: i64) -> Result<Option<i64>> {
    let query = "SELECT due FROM events WHERE endpoint = ? AND state = 0 ORDER BY due LIMIT 1";
    connection.prepare_cached(query)?.query_row([endpoint], |found| found.get(0)).optional()
}

/// Keeps rusqlite's trait off the public type.
pub(super) struct StoredState(pub(super) State);

impl FromSql for StoredState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        State::from_code(u8::column_result(value)?).map(Self).ok_or(FromSqlError::InvalidType)
    }
}
