//! What went wrong with the file, and whether opening it again can help.

use std::path::Path;

use rusqlite::ErrorCode;

use crate::store::{Cause, StoreError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the file was deleted or replaced while it was open")]
    Moved,
    #[error("its -wal or -shm file was deleted or replaced while it was open")]
    LogMoved,
    #[error("it is in format 1, which has no pause: upgrade the service first")]
    FormerFormat,
    #[error("the disk is full")]
    DiskFull,
    #[error("the payload of event {0} cannot be read")]
    DamagedPayload(i64),
    #[error(
        "the page for new payloads is damaged: let the backlog drain, and then replace the file"
    )]
    DamagedEnd,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    pub(super) fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }

    /// On a read-only file system, SQLite cannot open the log beside the file.
    pub(super) fn is_read_only(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen))
    }

    /// Closing the last connection deletes the log, and a full disk could not hold a new one.
    pub(super) fn needs_reopening(&self) -> bool {
        !matches!(self, Self::DiskFull | Self::DamagedEnd)
            && !matches!(self.code(), Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull))
    }

    pub(super) fn at(self, path: &Path) -> StoreError {
        let hint = match self.code() {
            Some(ErrorCode::DatabaseBusy) => ", by another process that is writing or is frozen",
            _ => "",
        };
        let message = format!("{}: {self}{hint}", path.display());
        let kind = match self.code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::Corrupt,
            _ if matches!(self, Self::FormerFormat) => StoreError::Config,
            _ => StoreError::Unavailable,
        };
        match self {
            Self::Store(error) => error,
            Self::Sqlite(source) => kind(Cause::new(message, source)),
            Self::Io(source) => kind(Cause::new(message, source)),
            _ => kind(message.into()),
        }
    }
}
