//! Schemes in which the request holds the secret itself.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use http::HeaderName;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::{ConfigError, Incoming, Outgoing, Proof, Protocol, Refusal};

pub(super) struct Token(pub(super) HeaderName);

pub(super) struct Basic;

impl Protocol for Token {
    type Key = Zeroizing<String>;

    fn key(&self, secret: &str) -> Result<Self::Key, ConfigError> {
        Ok(Zeroizing::new(secret.to_owned()))
    }

    fn verify(&self, key: &Self::Key, request: &Incoming<'_>) -> Result<Proof, Refusal> {
        prove(request.headers().get(&self.0).ok_or(Refusal::MissingSignature)?.as_bytes(), key)
    }

    fn sign(&self, key: &Self::Key, request: &mut Outgoing<'_>) -> Result<(), ConfigError> {
        request.set(&self.0, key)
    }

    fn secret_header(&self) -> Option<&HeaderName> {
        Some(&self.0)
    }
}

impl Protocol for Basic {
    type Key = Zeroizing<String>;

    fn key(&self, secret: &str) -> Result<Self::Key, ConfigError> {
        match secret.split_once(':') {
            Some((_, "")) => Err(ConfigError::Secret("no password follows the colon")),
            Some((_, rest)) if rest.starts_with("//") => {
                Err(ConfigError::Secret("it is a URL: give only its `user:password`"))
            }
            _ => Ok(Zeroizing::new(secret.to_owned())),
        }
    }

    fn verify(&self, key: &Self::Key, request: &Incoming<'_>) -> Result<Proof, Refusal> {
        let value = request.headers().get(AUTHORIZATION).ok_or(Refusal::MissingSignature)?;
        let login = match value.as_bytes().split_at_checked("Basic ".len()) {
            Some((label, login)) if label.eq_ignore_ascii_case(b"Basic ") => {
                BASE64.decode(login.trim_ascii()).ok().map(Zeroizing::new)
            }
            _ => None,
        };
        let login = login.ok_or(Refusal::MalformedSignature)?;
        let colon = memchr::memchr(b':', &login).ok_or(Refusal::MalformedSignature)?;
        prove(if key.contains(':') { &login } else { &login[colon + 1..] }, key)
    }

    fn sign(&self, key: &Self::Key, request: &mut Outgoing<'_>) -> Result<(), ConfigError> {
        let user = if key.contains(':') { "" } else { "user:" };
        request.set(&AUTHORIZATION, &format!("Basic {}", BASE64.encode([user, key].concat())))
    }
}

fn prove(given: &[u8], secret: &str) -> Result<Proof, Refusal> {
    if is_secret(given, secret) { Ok(Proof::new()) } else { Err(Refusal::WrongSignature) }
}

/// It compares hashes, so that the time shows not even the secret's length.
pub(crate) fn is_secret(given: &[u8], secret: &str) -> bool {
    Sha256::digest(given).ct_eq(&Sha256::digest(secret)).into()
}
