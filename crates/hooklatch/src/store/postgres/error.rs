//! What went wrong, in words that hold no password and no payload.

use std::io::ErrorKind;

use crate::store::{Cause, StoreError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Sqlx(#[from] sqlx::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    /// `place` names the server.
    pub(super) fn at(self, place: &str) -> StoreError {
        let error = match self {
            Self::Store(error) => return error,
            Self::Sqlx(error) => error,
        };
        // The server's own message, without the detail in which it may quote a row.
        let (code, words) = match error.as_database_error() {
            Some(error) => {
                (error.code().unwrap_or_default().into_owned(), error.message().to_owned())
            }
            None => (String::new(), error.to_string()),
        };
        let kind = match (&*code, &error) {
            // `check_store` raises this.
            ("HL001", _) => {
                return StoreError::NewerFormat { found: words.parse().unwrap_or(i64::MAX) };
            }
            // A wrong login, an unknown database, a missing privilege.
            ("28000" | "28P01" | "3D000" | "42501", _) => StoreError::Config,
            (_, sqlx::Error::Configuration(_) | sqlx::Error::Tls(_)) => StoreError::Config,
            // This is how rustls refuses a certificate.
            (_, sqlx::Error::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                StoreError::Config
            }
            ("XX001" | "XX002", _) => StoreError::Corrupt,
            _ => StoreError::Unavailable,
        };
        kind(Cause::new(format!("Postgres at {place}: {words}"), error))
    }
}
