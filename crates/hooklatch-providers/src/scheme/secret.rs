//! Secrets as people paste them, and the signatures that they make.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::content::Message;
#[cfg(feature = "ed25519")]
use super::ed25519::Ed25519;
use super::{Algorithm, Scheme};
use crate::ConfigError;

/// Space for the longest signature. An HMAC tag takes the first half.
pub(super) type Signature = [u8; 64];

pub(crate) enum Secret {
    /// Already keyed, which saves two compressions on each use.
    Hmac(Hmac<Sha256>),
    #[cfg(feature = "ed25519")]
    Ed25519(Box<Ed25519>),
}

impl Secret {
    pub(crate) fn parse(scheme: &Scheme, text: &str) -> Result<Self, ConfigError> {
        let text = clean(text).map_err(ConfigError::Secret)?;
        // Some senders show a secret after its version, as in `v1,whsec_…`.
        let text = match text.split_once(',') {
            Some(("v1" | "v1a" | "v2a", key)) if scheme.base64_secret => key,
            _ => text,
        };
        match scheme.algorithm {
            Algorithm::HmacSha256 if text.starts_with("whpk_") => Err(ConfigError::Secret(
                "it is a public key (`whpk_`), and anyone could forge an HMAC with it: use the v1a or v2a scheme",
            )),
            Algorithm::HmacSha256 if scheme.base64_secret => {
                Ok(Self::Hmac(keyed(&decode(text.strip_prefix("whsec_").unwrap_or(text))?)))
            }
            Algorithm::HmacSha256 => Ok(Self::Hmac(keyed(text.as_bytes()))),
            #[cfg(feature = "ed25519")]
            algorithm => Ok(Self::Ed25519(Box::new(Ed25519::parse(text, algorithm)?))),
        }
    }

    pub(super) fn signed_any(&self, message: Message<'_>, signatures: &[Signature]) -> bool {
        match self {
            Self::Hmac(key) => {
                let expected = tag(key, message.chunks());
                signatures.iter().any(|signature| words(signature).ct_eq(&words(&expected)).into())
            }
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.signed_any(message, signatures),
        }
    }

    #[cfg_attr(not(feature = "ed25519"), expect(unused_variables))]
    pub(super) fn challenge_key(&self, suffix: &str) -> Hmac<Sha256> {
        match self {
            Self::Hmac(key) => key.clone(),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => keyed(&[key.public.as_bytes(), suffix.as_bytes()].concat()),
        }
    }

    pub(super) fn sign(&self, message: Message<'_>) -> Result<Vec<u8>, ConfigError> {
        match self {
            Self::Hmac(key) => Ok(tag(key, message.chunks()).to_vec()),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => key.sign(message),
        }
    }
}

pub(super) fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

pub(super) fn tag<'a>(key: &Hmac<Sha256>, chunks: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut mac = key.clone();
    chunks.into_iter().for_each(|chunk| mac.update(chunk));
    mac.finalize().into_bytes().into()
}

/// A tag as four words: `subtle` pays for an optimization barrier on each element it compares.
fn words(tag: &[u8]) -> [u64; 4] {
    let (words, _) = tag.as_chunks();
    std::array::from_fn(|index| u64::from_ne_bytes(words[index]))
}

pub(super) fn decode(text: &str) -> Result<Zeroizing<Vec<u8>>, ConfigError> {
    match BASE64.decode(text).map(Zeroizing::new) {
        Ok(key) if !key.is_empty() => Ok(key),
        _ if text.contains(['|', ',', ' ']) => Err(ConfigError::Secret(
            "it looks like a list: split it, and give the parts to `Provider::secrets`",
        )),
        _ => Err(ConfigError::Secret(
            "this scheme needs base64 after the prefix: was it copied whole?",
        )),
    }
}

fn clean(text: &str) -> Result<&str, &'static str> {
    // Editors on Windows start a file with a byte order mark.
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    match text.as_bytes() {
        [] => Err("it is empty: is its variable set?"),
        b"whsec_" => Err("nothing follows `whsec_`"),
        [b'"', .., b'"'] | [b'\'', .., b'\''] => Err("it is wrapped in quotes: remove them"),
        _ if text.contains(char::is_control) => {
            Err("it holds a line break or control character: give each secret separately, as UTF-8")
        }
        _ => Ok(text),
    }
}
