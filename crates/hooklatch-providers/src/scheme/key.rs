//! The algorithms that a recipe can name, behind one kind of key.

use super::content::Message;
#[cfg(feature = "ed25519")]
use super::ed25519::Ed25519;
use super::mac::{Hash, Mac, Signature};
#[cfg(feature = "p256")]
use super::p256::P256;
use super::secret::Reading;
use crate::ConfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    Hmac(Hash),
    #[cfg(feature = "ed25519")]
    Ed25519,
    #[cfg(feature = "ed25519")]
    Ed25519OfSha256,
    #[cfg(feature = "p256")]
    P256,
}

pub(super) enum Key {
    Hmac(Mac),
    #[cfg(feature = "ed25519")]
    Ed25519(Box<Ed25519>),
    #[cfg(feature = "p256")]
    P256(Box<P256>),
}

impl Default for Algorithm {
    fn default() -> Self {
        Self::Hmac(Hash::Sha256)
    }
}

impl Algorithm {
    pub(super) fn key(self, reading: Reading, secret: &str) -> Result<Key, ConfigError> {
        Ok(match self {
            Self::Hmac(hash) => Key::Hmac(Mac::new(hash, &reading.key(secret)?)),
            #[cfg(feature = "ed25519")]
            Self::Ed25519 | Self::Ed25519OfSha256 => {
                Key::Ed25519(Box::new(Ed25519::parse(secret, self == Self::Ed25519OfSha256)?))
            }
            #[cfg(feature = "p256")]
            Self::P256 => Key::P256(Box::new(P256::parse(secret)?)),
        })
    }

    /// `None` unless `text` has the form of one of its signatures.
    pub(super) fn decode(self, text: &[u8], is_base64: bool) -> Option<Signature> {
        let length = match self {
            Self::Hmac(hash) => hash.length(),
            #[cfg(feature = "ed25519")]
            Self::Ed25519 | Self::Ed25519OfSha256 => 64,
            #[cfg(feature = "p256")]
            Self::P256 => return P256::decode(text),
        };
        let decoded =
            if is_base64 { Signature::from_base64(text) } else { Signature::from_hex(text) };
        decoded.filter(|signature| signature.bytes().len() == length)
    }
}

impl Key {
    pub(super) fn signed_any(&self, message: Message<'_>, signatures: &[Signature]) -> bool {
        match self {
            Self::Hmac(mac) => {
                let expected = mac.tag(message.chunks());
                signatures.iter().any(|signature| signature.equals(&expected))
            }
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.signed_any(message, signatures),
            #[cfg(feature = "p256")]
            Self::P256(key) => key.signed_any(message, signatures),
        }
    }

    pub(super) fn sign(&self, message: Message<'_>) -> Result<Vec<u8>, ConfigError> {
        match self {
            Self::Hmac(mac) => Ok(mac.tag(message.chunks()).bytes().to_vec()),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.sign(message),
            #[cfg(feature = "p256")]
            Self::P256(key) => key.sign(message),
        }
    }
}
