//! The file's format: creating it, checking it and upgrading it.

use rusqlite::Connection;

use super::error::Error;
use crate::store::error::{FORMAT, StoreError};

/// "hklt", in the file's header.
pub(super) const APPLICATION_ID: i64 = 0x686b_6c74;

/// Format 2 reads the rows of format 1 as they are, so the upgrade takes no longer on a large file.
const FORMAT_2: &str = "
    CREATE TABLE origin (format INTEGER NOT NULL) STRICT; -- the format that the file was created in
";

pub(super) fn create(transaction: &Connection) -> Result<(), Error> {
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    upgrade(transaction, FORMAT)
}

/// Adds what format 2 has, to a file that was created in the format `origin`.
pub(super) fn upgrade(transaction: &Connection, origin: i64) -> Result<(), Error> {
    transaction.execute_batch(FORMAT_2)?;
    transaction.execute("INSERT INTO origin VALUES (?)", [origin])?;
    Ok(transaction.pragma_update(None, "user_version", FORMAT)?)
}

/// A newer release may upgrade the file while this one has it open, so each commit checks.
pub(super) fn check(connection: &Connection) -> Result<i64, Error> {
    match connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))? {
        found @ 1..=FORMAT => Ok(found),
        found => Err(StoreError::NewerFormat { found }.into()),
    }
}
