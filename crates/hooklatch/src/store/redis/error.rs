//! What went wrong, in words that hold no password and no payload.

use std::{fmt, io};

use redis::RedisError;

use super::tls;
use crate::store::{Cause, StoreError};

/// Redis has no code of their own for these answers to a wrong URL.
const WRONG_URL: [&str; 4] = [
    "DB index is out of range",
    "SELECT is not allowed",
    "No such master",
    "cluster support disabled",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error("unexpected reply")]
    Reply,
    #[error("{0}")]
    Down(String),
    /// Found before anything was sent to the old one.
    #[error("the primary has changed")]
    Replaced,
    /// Waiting will not help.
    #[error("{0}")]
    Unfit(&'static str),
    #[error("TLS failed: {0}. {1}")]
    Tls(io::Error, &'static str),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match tls::advice(&error) {
            Some(advice) => Self::Tls(error, advice),
            None => Self::Redis(error.into()),
        }
    }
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

    /// Explains a server's refusal of the scripts.
    pub(super) fn of_loading(self) -> Self {
        match self.code() {
            Some("ERR") => Self::Unfit(
                "the server cannot load hooklatch's scripts, which need Redis 7 or later, or Valkey",
            ),
            _ => self,
        }
    }

    pub(super) fn at(self, place: &impl fmt::Display) -> StoreError {
        let at = |fault: &dyn fmt::Display| format!("Redis at {place}: {fault}");
        let error = match self {
            Self::Unfit(_) | Self::Tls(..) => return StoreError::Config(at(&self).into()),
            Self::Redis(error) => error,
            other => return StoreError::Unavailable(at(&other).into()),
        };
        // The `redis` crate drops the code of an answer to `SELECT`.
        let is_login = error.kind() == redis::ErrorKind::AuthenticationFailed
            || error.to_string().contains("Authentication required");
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
            _ if WRONG_URL.iter().any(|words| error.to_string().contains(words)) => {
                StoreError::Config(Cause::new(at(&error), error))
            }
            _ => StoreError::Unavailable(Cause::new(at(&error), error)),
        }
    }
}
