//! Counts, listings and single rows.

use std::time::SystemTime;

use hooklatch_providers::Key;
use rusqlite::{OptionalExtension, Result, params};

use super::columns::{self, select_status};
use super::error::Error;
use super::file::Database;
use super::format;
use super::meta::Meta;
use crate::store::clock::between;
use crate::store::error::FORMAT;
use crate::store::{Position, Row, State, Stats};

impl Database {
    pub(super) fn stats(&mut self, system_time: SystemTime) -> Result<Vec<Stats>, Error> {
        let warning = self.log.warning();
        let transaction = self.connection.transaction()?;
        let now = Meta::read(&transaction)?.at(system_time).clock.now;
        let mut paused: Vec<String> = Vec::new();
        if format::check(&transaction)? == FORMAT {
            let query = "SELECT name FROM endpoints JOIN extras USING (id) WHERE is_paused";
            paused = transaction
                .prepare_cached(query)?
                .query_map([], |found| found.get(0))?
                .collect::<Result<_>>()?;
        }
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
                is_paused: paused.contains(&found.get(0)?),
                warning: warning.clone(),
            })
        });
        Ok(stats?.collect::<Result<_>>()?)
    }

    pub(super) fn list(
        &mut self,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let transaction = self.connection.transaction()?;
        let (due, key) = after.unwrap_or((i64::MIN, Key([0; 16])));
        let mut query = transaction.prepare_cached(select_status!(
            "WHERE endpoint = (SELECT id FROM endpoints WHERE name = ?) AND state = ? AND (due, key) > (?, ?)
             ORDER BY due, key"
        ))?;
        let with_head = |found: &rusqlite::Row<'_>| {
            let (id, mut row) = columns::status(found)?;
            columns::salvage(&transaction, id, &mut row, false).map(|()| row)
        };
        query
            .query_map(params![endpoint, state as u8, due, key.0], with_head)?
            .take(limit)
            .collect()
    }

    pub(super) fn get(&mut self, endpoint: &str, key: Key) -> Result<Option<Row>> {
        let transaction = self.connection.transaction()?;
        self.keys.catch_up(&transaction, &Meta::read(&transaction)?)?;
        let Some(entry) = self.keys.find(&transaction, key)? else { return Ok(None) };
        let query =
            select_status!("WHERE id = ? AND endpoint = (SELECT id FROM endpoints WHERE name = ?)");
        let found = transaction
            .prepare_cached(query)?
            .query_row(params![entry.event, endpoint], columns::status);
        let Some((id, mut row)) = found.optional()? else { return Ok(None) };
        columns::salvage(&transaction, id, &mut row, true).map(|()| Some(row))
    }
}
