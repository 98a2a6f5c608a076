//! One endpoint's lanes and entities, inside a commit's transaction.

use hooklatch_providers::Key;
use rusqlite::{OptionalExtension, params};

use super::error::Error;
use super::rows::Rows;
use crate::store::Scope;
use crate::store::table::Lines;

impl Lines for Rows<'_> {
    fn scope(&mut self, id: i64) -> Result<(Scope, i64), Error> {
        if !self.has_scopes {
            return Ok(Default::default());
        }
        let mut query =
            self.statement("SELECT tenant, entity, time, expires FROM scopes WHERE id = ?")?;
        // A malformed row counts as none, so that it stops no other.
        let found = query.query_row([id], |row| Ok(row.try_into().ok())).optional()?.flatten();
        let (tenant, entity, time, expires): (i64, Option<[u8; 16]>, _, _) =
            found.unwrap_or_default();
        Ok((Scope { tenant: tenant.cast_unsigned(), entity: entity.map(Key), time }, expires))
    }

    fn last_turn(&mut self, lane: u64) -> Result<Option<i64>, Error> {
        let mut query = self.statement("SELECT turn FROM lanes WHERE endpoint = ? AND lane = ?")?;
        Ok(query.query_row([self.endpoint, lane.cast_signed()], |row| row.get(0)).optional()?)
    }

    fn set_last_turn(&mut self, lane: u64, turn: i64) -> Result<(), Error> {
        let mut insert = self.statement("INSERT OR REPLACE INTO lanes VALUES (?, ?, ?)")?;
        Ok(insert.execute([self.endpoint, lane.cast_signed(), turn]).map(drop)?)
    }

    fn forget_lanes(&mut self, turn: i64) -> Result<(), Error> {
        let delete = "DELETE FROM lanes INDEXED BY lanes_by_turn WHERE endpoint = ? AND turn <= ?";
        Ok(self.statement(delete)?.execute([self.endpoint, turn]).map(drop)?)
    }

    fn hold(&mut self, entity: Key) -> Result<bool, Error> {
        Ok(self.statement("INSERT OR IGNORE INTO entities VALUES (?, 0)")?.execute([entity.0])?
            == 1)
    }

    fn free(&mut self, entity: Key) -> Result<(), Error> {
        self.delete_from_entities(entity, 0)
    }

    fn park(&mut self, entity: Key, id: i64) -> Result<(), Error> {
        let mut insert = self.statement("INSERT OR IGNORE INTO entities VALUES (?, ?)")?;
        Ok(insert.execute(params![entity.0, id]).map(drop)?)
    }

    fn unpark(&mut self, entity: Key) -> Result<Option<i64>, Error> {
        let query = "SELECT id FROM entities WHERE entity = ? AND id > 0 ORDER BY id LIMIT 1";
        let first = self.statement(query)?.query_row([entity.0], |row| row.get(0)).optional()?;
        first.map(|id| self.delete_from_entities(entity, id).map(|()| id)).transpose()
    }

    fn latest(&mut self, entity: Key) -> Result<Option<(i64, i64)>, Error> {
        Ok(self.keys.latest(self.connection, entity)?)
    }

    fn set_latest(&mut self, entity: Key, time: i64, expires: i64) -> Result<(), Error> {
        self.keys.set_latest(self.meta, entity, time, expires);
        Ok(())
    }
}

impl Rows<'_> {
    fn delete_from_entities(&self, entity: Key, id: i64) -> Result<(), Error> {
        let mut delete = self.statement("DELETE FROM entities WHERE entity = ? AND id = ?")?;
        Ok(delete.execute(params![entity.0, id]).map(drop)?)
    }
}
