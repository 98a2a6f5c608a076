//! Why a store call failed.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// The version of everything that is stored: each store's layout, the head's encoding, and keys.
pub(super) const FORMAT: i64 = 2;

/// Why a store could not be opened or used. Messages hold no passwords and no payloads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreError {
    /// It is down, slow, locked or full. A later call may succeed.
    Unavailable(Cause),
    /// The path, URL, credentials or server are wrong for this use.
    Config(Cause),
    /// The server is set up in a way that can lose acked events.
    Unsafe(Cause),
    /// There is no store here, and the caller asked not to create one.
    NotFound(Cause),
    /// A newer release wrote it.
    NewerFormat {
        /// The format that the store declares.
        found: i64,
    },
    /// What is stored cannot be read.
    Corrupt(Cause),
}

/// The words of a [`StoreError`], and the driver's error behind them. Causes compare by their words.
///
/// ```
/// use hooklatch::{StoreError, store::Cause};
/// use std::{error::Error, io};
///
/// let source = io::Error::from(io::ErrorKind::TimedOut);
/// let error = StoreError::Unavailable(Cause::new("no reply from the vault", source));
/// assert!(error.source().is_some_and(|source| source.is::<io::Error>()));
/// assert_eq!(error, StoreError::Unavailable("no reply from the vault".into()));
/// ```
#[derive(Clone)]
pub struct Cause {
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl Cause {
    /// `message` should say enough alone, since logs show nothing else.
    pub fn new(
        message: impl Into<String>,
        source: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { message: message.into(), source: Some(source.into().into()) }
    }
}

impl<T: Into<String>> From<T> for Cause {
    fn from(message: T) -> Self {
        Self { message: message.into(), source: None }
    }
}

impl std::ops::Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Cause {}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Without the source, since `main` prints this form and a driver's may show a server's data.
impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.message, f)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(cause) => write!(f, "the store is unavailable: {cause}"),
            Self::Config(cause) => write!(f, "cannot use this store: {cause}"),
            Self::Unsafe(cause) => write!(f, "this store can lose acked events: {cause}"),
            Self::NotFound(place) => write!(f, "no hooklatch store exists at {place}"),
            Self::NewerFormat { found } => write!(
                f,
                "the store has format {found}, and this release reads up to format {FORMAT}: \
                 upgrade hooklatch"
            ),
            Self::Corrupt(cause) => write!(f, "the store is damaged: {cause}"),
        }
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Unavailable(cause)
            | Self::Config(cause)
            | Self::Unsafe(cause)
            | Self::NotFound(cause)
            | Self::Corrupt(cause) => cause.source.as_deref().map(|source| source as _),
            Self::NewerFormat { .. } => None,
        }
    }
}
