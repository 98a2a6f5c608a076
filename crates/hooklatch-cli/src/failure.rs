//! How a command fails, and with which exit code.

use std::process::ExitCode;

use hooklatch::{ConfigError, StoreError};

use crate::output::escape;

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub enum Failure {
    /// The command ran, and the answer is no.
    No(String),
    Usage(String),
    Unavailable(String),
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (code, prefix, message) = match self {
            Self::No(message) => (1, "", message),
            Self::Usage(message) => (2, "error: ", message),
            Self::Unavailable(message) => (3, "error: ", message),
        };
        if !message.is_empty() {
            eprintln!("{prefix}{}", escape(&message));
        }
        ExitCode::from(code)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) | StoreError::Corrupt(_) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Usage(error.to_string()),
        }
    }
}
