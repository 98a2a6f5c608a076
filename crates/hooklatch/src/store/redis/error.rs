//! What went wrong, in words that hold no password and no payload.

use std::fmt;

use redis::RedisError;

use crate::store::{Cause, StoreError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error("unexpected reply")]
    Reply,
    #[error("{0}")]
    Down(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<redis::ParsingError> for Error {
    /// Its message would quote the reply, which may hold a payload.
    fn from(_: redis::ParsingError) -> Self {
        Self::Reply
    }
}

impl Error {
    pub(super) fn code(&self) -> Option<&str> {
        match self {
            Self::Redis(error) => error.code(),
            _ => None,
        }
    }

    pub(super) fn at(self, place: &impl fmt::Display) -> StoreError {
        let at = |fault: &dyn fmt::Display| format!("Redis at {place}: {fault}");
        let error = match self {
            Self::Store(error) => return error,
            Self::Redis(error) => error,
            other => return StoreError::Unavailable(at(&other).into()),
        };
        let is_login = error.kind() == redis::ErrorKind::AuthenticationFailed;
        match error.code() {
            code if is_login || matches!(code, Some("NOAUTH" | "WRONGPASS")) => {
                StoreError::Config(at(&"the user or password is wrong or missing").into())
            }
            Some("FORMAT") => StoreError::NewerFormat {
                found: error.detail().and_then(|found| found.parse().ok()).unwrap_or(i64::MAX),
            },
            Some("NOPERM" | "LAYOUT") => StoreError::Config(Cause::new(at(&error), error)),
            Some("ASK" | "TRYAGAIN") => {
                let message = at(&"this partition's slot is being moved");
                StoreError::Unavailable(Cause::new(message, error))
            }
            // An unknown command is echoed with its arguments, so this error is not kept.
            _ if error.detail().is_some_and(|detail| detail.contains("with args")) => {
                let message = at(&"a command that hooklatch needs is unknown or disabled");
                StoreError::Config(message.into())
            }
            _ => StoreError::Unavailable(Cause::new(at(&error), error)),
        }
    }
}
