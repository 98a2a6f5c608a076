//! The write-ahead log: keeping it small, and with the file that it belongs to.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::error::Error;
use crate::meters;

/// The size that the log is cut back to, and above which it is forced to start over.
pub(super) const LOG_BYTES: u64 = 16 << 20;
/// Busy processes can take it past [`LOG_BYTES`] for a moment, but not this far.
const WORRYING_BYTES: u64 = 2 * LOG_BYTES;

/// A path, and the file that was there when the connection opened it.
pub(super) struct Opened {
    path: PathBuf,
    id: Option<(u64, u64)>,
}

pub(super) struct Log {
    database: Opened,
    log: Opened,
    index: Opened,
    checked_at: Instant,
}

impl Opened {
    pub(super) fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { id: file_id(&path), path }
    }

    fn is_in_place(&self) -> bool {
        file_id(&self.path) == self.id
    }

    fn size(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |file| file.len())
    }
}

impl Log {
    /// For a connection that has read the file. SQLite puts the log beside the `canonical` path.
    pub(super) fn new(database: Opened, canonical: &Path) -> Self {
        let [log, index] = ["-wal", "-shm"].map(|suffix| {
            let mut path = canonical.as_os_str().to_owned();
            path.push(suffix);
            Opened::at(path)
        });
        Self { database, log, index, checked_at: Instant::now() }
    }

    /// SQLite would go on writing to a deleted file, and what it wrote would be gone at exit.
    pub(super) fn check_in_place(&self) -> Result<(), Error> {
        match (self.database.is_in_place(), self.log.is_in_place() && self.index.is_in_place()) {
            (true, true) => Ok(()),
            (true, false) => Err(Error::LogMoved),
            (false, _) => Err(Error::Moved),
        }
    }

    /// Prepares to close a connection that may no longer be in place. `false` if it should stay
    /// open, because it alone can still read acked events, and a reader keeps it from saving them.
    pub(super) fn let_go(&self, connection: &mut Connection) -> bool {
        if self.check_in_place().is_ok() {
            return true;
        }
        // The open log holds acked events, and is readable even if it is deleted. But another
        // process may have moved on to a new log, or to a new index for this one.
        let is_current =
            if self.log.is_in_place() { self.index.is_in_place() } else { self.log.size() == 0 };
        let saved = is_current.then(|| checkpoint::<1000>(connection, "TRUNCATE"));
        let is_saved = matches!(saved, Some(Ok(true)));
        match saved.filter(|_| self.database.is_in_place() && !self.log.is_in_place()) {
            Some(Ok(false)) => return false,
            Some(Err(error)) => {
                meters::count_store_losses(1);
                tracing::error!(
                    "acked events may be lost with the deleted {}: {error}",
                    self.log.path.display()
                );
            }
            _ => {}
        }
        // Closing would delete whichever log has that name now.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        // SQLite would apply the old log to the new file, and so corrupt it.
        let is_replaced = !self.database.is_in_place() && self.database.path.exists();
        if is_replaced || is_saved && !self.database.is_in_place() {
            for file in [&self.log, &self.index].into_iter().filter(|file| file.is_in_place()) {
                let _ = fs::remove_file(&file.path);
            }
        }
        true
    }

    /// SQLite restarts its log only at a moment when no one uses it, and busy processes leave none.
    pub(super) fn bound(&mut self, connection: &mut Connection) {
        if self.checked_at.elapsed() >= Duration::from_millis(250) {
            self.checked_at = Instant::now();
            if self.log.size() > LOG_BYTES {
                let _ = checkpoint::<20>(connection, "TRUNCATE");
            }
        }
    }

    /// What to tell the operator, if something keeps the log from being cut back.
    pub(super) fn warning(&self) -> Option<String> {
        let size = self.log.size();
        (size > WORRYING_BYTES).then(|| {
            format!(
                "{} has grown to {} MiB, and will fill the disk while another process keeps a read \
                 open. Look for a shell, a backup or a frozen process that has the file",
                self.log.path.display(),
                size >> 20
            )
        })
    }
}

/// Whether it copied all of the log into the file. A long reader must not hold up acks, so it
/// waits only for `MILLIS`.
pub(super) fn checkpoint<const MILLIS: i32>(
    connection: &mut Connection,
    mode: &str,
) -> rusqlite::Result<bool> {
    let _ = connection.busy_handler(Some(wait_for_lock::<MILLIS>));
    let query = format!("PRAGMA wal_checkpoint({mode})");
    let is_blocked = connection.query_row(&query, [], |row| row.get::<_, bool>(0));
    let _ = connection.busy_handler(Some(wait_for_lock::<3000>));
    is_blocked.map(|is_blocked| !is_blocked)
}

/// SQLite's own handler backs off to 100 ms, at which a busy neighbour always wins the lock.
pub(super) fn wait_for_lock<const MILLIS: i32>(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(fastrand::u64(100..700)));
    tries < 2 * MILLIS
}

#[cfg(unix)]
fn file_id(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Elsewhere, an open file cannot be deleted.
#[cfg(not(unix))]
fn file_id(_: &Path) -> Option<(u64, u64)> {
    None
}
