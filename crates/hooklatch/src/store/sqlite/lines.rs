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

    fn arrivals(&self) -> u64 {
        self.meta.next_event.cast_unsigned()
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
        if !self.is_current {
            return Ok(());
        }
        Ok(self.statement(delete)?.execute([self.endpoint, turn]).map(drop)?)
    }

    fn hold(&mut self, entity: Key) -> Result<bool, Error> {
        Ok(self.statement("INSERT OR IGNORE INTO holds VALUES (?, false)")?.execute([entity.0])?
            == 1)
    }

    fn park(&mut self, entity: Key, id: i64) -> Result<(), Error> {
        self.statement("UPDATE holds SET has_parked = true WHERE entity = ?")?
            .execute([entity.0])?;
        self.statement("INSERT OR IGNORE INTO parked VALUES (?, ?)")?
            .execute(params![entity.0, id])?;
        Ok(())
    }

    fn unpark(&mut self, entity: Key, id: i64) -> Result<(), Error> {
        let mut delete = self.statement("DELETE FROM parked WHERE entity = ? AND id = ?")?;
        Ok(delete.execute(params![entity.0, id]).map(drop)?)
    }

    fn pass_on(&mut self, entity: Key) -> Result<Option<i64>, Error> {
        let free = "DELETE FROM holds WHERE entity = ? AND has_parked <= ?";
        if self.statement(free)?.execute(params![entity.0, false])? == 1 {
            return Ok(None);
        }
        let mut first = self.statement("SELECT min(id) FROM parked WHERE entity = ?")?;
        let next: Option<i64> = first.query_row([entity.0], |row| row.get(0))?;
        match next {
            Some(id) => self.unpark(entity, id)?,
            None => _ = self.statement(free)?.execute(params![entity.0, true])?,
        }
        Ok(next)
    }

    fn latest(&mut self, entity: Key) -> Result<Option<(i64, i64)>, Error> {
        Ok(self.keys.latest(self.connection, entity)?)
    }

    fn set_latest(&mut self, entity: Key, time: i64, expires: i64) -> Result<(), Error> {
        self.keys.set_latest(self.meta, entity, time, expires);
        Ok(())
    }
}
