//! What went wrong, in words that hold no password and no payload.

use std::fmt;

use redis::RedisError;

use super::Job;
use super::topology::Topology;
use crate::StoreError;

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

    /// A commit that may have run is left to the caller, who must learn that its claim is in doubt.
    pub(super) fn allows_repeat(&self, job: Job<'_>) -> bool {
        let has_effects = matches!(job, Job::Commit(batch) if !batch.work.is_empty());
        matches!(self.code(), Some("MOVED" | "NOSCRIPT" | "READONLY"))
            || matches!(self, Self::Redis(error) if error.is_connection_dropped() && !has_effects)
    }

    pub(super) fn at(self, topology: &Topology) -> StoreError {
        let at = |fault: &dyn fmt::Display| format!("Redis at {topology}: {fault}");
        match (&self, self.code()) {
            (Self::Store(error), _) => error.clone(),
            (Self::Redis(error), code)
                if error.kind() == redis::ErrorKind::AuthenticationFailed
                    || matches!(code, Some("NOAUTH" | "WRONGPASS")) =>
            {
                StoreError::Config(at(&"the user or password is wrong or missing"))
            }
            (Self::Redis(error), Some("FORMAT")) => StoreError::NewerFormat {
                found: error.detail().and_then(|found| found.parse().ok()).unwrap_or(i64::MAX),
            },
            (_, Some("NOPERM" | "LAYOUT")) => StoreError::Config(at(&self)),
            (_, Some("ASK" | "TRYAGAIN")) => {
                StoreError::Unavailable(at(&"this partition's slot is being moved"))
            }
            // An unknown command is echoed with its arguments.
            (Self::Redis(error), _)
                if error.detail().is_some_and(|detail| detail.contains("with args")) =>
            {
                StoreError::Config(at(&"a command that hooklatch needs is unknown or disabled"))
            }
            _ => StoreError::Unavailable(at(&self)),
        }
    }
}
