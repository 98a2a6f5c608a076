//! The trait under every scheme.

use std::sync::Arc;

use http::HeaderName;

use crate::{ConfigError, Incoming, Outgoing, Refusal};

/// A way to prove who sent a request. Write one where [`Scheme`](crate::Scheme)'s options do not
/// reach, and pass it to [`Scheme::custom`](crate::Scheme::custom).
///
/// The verifier cleans each secret, tries each key, and holds the signed time to the tolerance.
/// The manual's page on providers has an example.
pub trait Protocol: Send + Sync + 'static {
    /// A secret, ready for use.
    type Key: Send + Sync + 'static;

    /// Reads a secret. An error must not quote it.
    fn key(&self, secret: &str) -> Result<Self::Key, ConfigError>;

    /// Checks that the holder of `key` made `request`. Compare in constant time.
    fn verify(&self, key: &Self::Key, request: &Incoming<'_>) -> Result<Proof, Refusal>;

    /// Signs `request` as the sender would, for tests and for `Inbox::submit`.
    fn sign(&self, key: &Self::Key, request: &mut Outgoing<'_>) -> Result<(), ConfigError>;

    /// Whether it reads the URL, so that a provider without one is a configuration error.
    fn signs_url(&self) -> bool {
        false
    }

    /// A header that holds the secret itself, and so must not be stored.
    fn secret_header(&self) -> Option<&HeaderName> {
        None
    }
}

/// What a [`Protocol`] has found a request to prove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Proof {
    pub(crate) signed_at: Option<u64>,
    pub(crate) covers_id: bool,
    pub(crate) is_single_use: bool,
}

impl Proof {
    /// The sender made this request, at no known time.
    pub fn new() -> Self {
        Self::default()
    }

    /// The signature covers this time, in Unix seconds.
    pub fn signed_at(self, seconds: u64) -> Self {
        Self { signed_at: Some(seconds), ..self }
    }

    /// The signature would fit any other body, so it must let in only one. Identify the event by
    /// what is signed, and by nothing else. The inbox then remembers it even if it drops the event.
    pub fn single_use(self) -> Self {
        Self { is_single_use: true, ..self }
    }
}

/// A [`Protocol`] without the type of its key.
pub(crate) trait AnyProtocol: Send + Sync {
    fn with_key(self: Arc<Self>, secret: &str) -> Result<Box<dyn Keyed>, ConfigError>;
    fn needs_url(&self) -> bool;
    fn header_with_secret(&self) -> Option<&HeaderName>;
}

/// A [`Protocol`] and one key.
pub(crate) trait Keyed: Send + Sync {
    fn verify(&self, request: &Incoming<'_>) -> Result<Proof, Refusal>;
    fn sign(&self, request: &mut Outgoing<'_>) -> Result<(), ConfigError>;
}

impl<P: Protocol> AnyProtocol for P {
    fn with_key(self: Arc<Self>, secret: &str) -> Result<Box<dyn Keyed>, ConfigError> {
        Ok(Box::new((self.key(secret)?, self)))
    }

    fn needs_url(&self) -> bool {
        self.signs_url()
    }

    fn header_with_secret(&self) -> Option<&HeaderName> {
        self.secret_header()
    }
}

impl<P: Protocol> Keyed for (P::Key, Arc<P>) {
    fn verify(&self, request: &Incoming<'_>) -> Result<Proof, Refusal> {
        self.1.verify(&self.0, request)
    }

    fn sign(&self, request: &mut Outgoing<'_>) -> Result<(), ConfigError> {
        self.1.sign(&self.0, request)
    }
}
