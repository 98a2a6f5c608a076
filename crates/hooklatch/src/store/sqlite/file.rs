//! The file itself: opening it, and its space on disk.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::error::Error;
use super::format::{self, Kind};
use super::keys::KeyIndex;
use super::log::{LOG_BYTES, Log, Opened, wait_for_lock};
use super::mounts;
use crate::store::error::{Cause, StoreError};

/// Disk space that accepts leave alone, so that finishing and purging can still be written.
const RESERVE_BYTES: u64 = 16 << 20;

pub(super) struct Database {
    pub(super) connection: Connection,
    pub(super) keys: KeyIndex,
    pub(super) upgraded_at: Option<SystemTime>,
    pub(super) is_end_damaged: bool,
    pub(super) log: Log,
    path: PathBuf,
}

impl Database {
    pub(super) fn open(path: &Path, kind: Kind, create: bool) -> Result<Self, StoreError> {
        let started = Instant::now();
        loop {
            match Self::try_open(path, kind, create) {
                // SQLite does not wait when two processes switch a new file to WAL at once.
                Err(error)
                    if error.code() == Some(ErrorCode::DatabaseBusy)
                        && started.elapsed().as_secs() < 2 =>
                {
                    std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
                }
                Err(error) if error.is_read_only() => {
                    let fault = "it is read-only, or cannot be opened: check its owner, its mode and its file system";
                    return Err(StoreError::Config(format!("{}: {fault}", path.display()).into()));
                }
                Err(Error::Io(error)) => {
                    let message = format!("{}: {error}", path.display());
                    return Err(StoreError::Config(Cause::new(message, error)));
                }
                opened => return opened.map_err(|error| error.at(path)),
            }
        }
    }

    fn try_open(path: &Path, kind: Kind, create: bool) -> Result<Self, Error> {
        let config = |fault: &str| {
            Error::from(StoreError::Config(format!("{}: {fault}", path.display()).into()))
        };
        let not_found = || Error::from(StoreError::NotFound(path.display().to_string().into()));
        if !path.try_exists()? {
            if !create {
                return Err(not_found());
            }
            create_private(path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => config("its directory does not exist"),
                _ => error.into(),
            })?;
        }
        if path.is_dir() {
            return Err(config("it is a directory, and the store needs a file's path"));
        }
        let (opened, canonical) = (Opened::at(path), path.canonicalize()?);
        if let Some(risk) = mounts::risk(&canonical) {
            return Err(StoreError::Unsafe(format!("{}: {risk}", path.display()).into()).into());
        }
        let mut connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.busy_handler(Some(wait_for_lock::<3000>))?;
        connection.set_prepared_statement_cache_capacity(64);
        // Otherwise SQLite plans a query again each time that it is given a state, for the partial index.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;

        // Nothing is changed until the file is known to be ours, or empty.
        let is_empty = match identify(&connection)? {
            (0, 0) if create => true,
            (0, 0) => return Err(not_found()),
            (id, _) if id == kind as i64 => false,
            (id, _) if id == Kind::Store as i64 => {
                return Err(config("it is a store, and not a spool"));
            }
            (id, _) if id == Kind::Spool as i64 => {
                return Err(config(
                    "it is a spool, whose events `hooklatch forward` takes to their store",
                ));
            }
            _ => {
                return Err(config(
                    "it is another program's database: give hooklatch a file of its own",
                ));
            }
        };
        if is_empty {
            make_private(path)?;
        }
        let journal: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if journal != "wal" {
            return Err(config("its file system does not support SQLite's write-ahead log"));
        }
        connection.execute_batch(&format!(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -8192; PRAGMA journal_size_limit = {LOG_BYTES};"
        ))?;
        if is_empty {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another process may have got here first.
            if identify(&transaction)? == (0, 0) {
                format::create(&transaction, kind)?;
            }
            transaction.commit()?;
        }
        let upgraded_at = format::upgraded_at(&connection)?;
        // SQLite opens a file that it cannot write as read-only, and says so at the first write.
        connection.execute_batch("DELETE FROM meta WHERE false")?;
        Ok(Self {
            connection,
            upgraded_at,
            keys: KeyIndex::default(),
            is_end_damaged: false,
            path: path.into(),
            log: Log::new(opened, &canonical),
        })
    }

    pub(super) fn disk_space(&self) -> Result<u64, Error> {
        Ok(fs4::available_space(&self.path)?)
    }

    /// Whether `bytes` of new events fit, in the file's free pages or on the disk.
    pub(super) fn has_space(&self, bytes: u64) -> Result<bool, Error> {
        let disk = fs4::statvfs(&self.path)?;
        let reserve = RESERVE_BYTES.min(disk.total_space() / 2);
        // Once in the log, and once in the file.
        if disk.total_space() == 0 || disk.available_space() >= reserve + 2 * bytes {
            return Ok(true);
        }
        let free_pages =
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
        let reusable: i64 = self.connection.query_row(free_pages, [], |row| row.get(0))?;
        Ok(reusable as u64 >= reserve / 4 + 2 * bytes && disk.available_space() >= bytes)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.log.let_go(&mut self.connection);
    }
}

/// The file's application id, and how many tables and indexes it has.
fn identify(connection: &Connection) -> rusqlite::Result<(i64, i64)> {
    let query =
        "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id";
    connection.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?)))
}

/// Never opens an existing file: closing it would drop this process's SQLite locks on it.
fn create_private(path: &Path) -> io::Result<()> {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// For an empty file that someone else made. SQLite gives its other files the same mode.
#[cfg(unix)]
fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
}

#[cfg(not(unix))]
fn make_private(_: &Path) -> io::Result<()> {
    Ok(())
}
