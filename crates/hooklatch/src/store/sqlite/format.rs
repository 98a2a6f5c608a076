//! The file's format: creating it, checking it and upgrading it.

use std::time::SystemTime;

use rusqlite::Connection;

use super::error::Error;
use crate::store::clock::system_time;
use crate::store::error::{FORMAT, StoreError};

/// What a file is for. The number is the application id in its header: "hklt" or "hksp".
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Store = 0x686b_6c74,
    Spool = 0x686b_7370,
}

const FORMAT_2: &str = include_str!("format_2.sql");

pub(super) fn create(transaction: &Connection, kind: Kind) -> Result<(), Error> {
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.pragma_update(None, "application_id", kind as i64)?;
    transaction.execute_batch(FORMAT_2)?;
    Ok(transaction.pragma_update(None, "user_version", FORMAT)?)
}

/// From format 1, at the time `now`.
pub(super) fn upgrade(transaction: &Connection, now: i64) -> Result<(), Error> {
    transaction.execute_batch(FORMAT_2)?;
    transaction.execute("INSERT INTO upgrades VALUES (1, ?)", [now])?;
    Ok(transaction.pragma_update(None, "user_version", FORMAT)?)
}

/// The store that a spool belongs to, which is `wanted` if it is new.
pub(super) fn owner(connection: &Connection, wanted: &str) -> Result<String, Error> {
    connection.execute_batch("CREATE TABLE IF NOT EXISTS owner (name TEXT NOT NULL) STRICT")?;
    connection
        .execute("INSERT INTO owner SELECT ? WHERE NOT EXISTS (SELECT 1 FROM owner)", [wanted])?;
    Ok(connection.query_row("SELECT name FROM owner", [], |row| row.get(0))?)
}

/// See [`Store::upgraded_at`](crate::store::Store::upgraded_at).
pub(super) fn upgraded_at(connection: &Connection) -> Result<Option<SystemTime>, Error> {
    if check(connection)? == 1 {
        return Ok(Some(SystemTime::now()));
    }
    let query = "SELECT max(at) FROM upgrades WHERE from_format = 1";
    Ok(connection.query_row(query, [], |row| row.get::<_, Option<i64>>(0))?.map(system_time))
}

/// A newer release may upgrade the file while this one has it open, so each commit checks.
pub(super) fn check(connection: &Connection) -> Result<i64, Error> {
    match connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))? {
        found @ 1..=FORMAT => Ok(found),
        found => Err(StoreError::NewerFormat { found }.into()),
    }
}
