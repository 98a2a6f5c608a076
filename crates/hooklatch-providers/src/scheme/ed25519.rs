//! The keys of the asymmetric Standard Webhooks schemes.

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};

use super::Algorithm;
use super::content::Message;
use super::secret::{Signature, decode};
use crate::ConfigError;

/// Each `v1a` signature costs a pass over the body, so fewer are tried than elsewhere.
const MAX_UNHASHED_SIGNATURES: usize = 4;

pub(crate) struct Ed25519 {
    pub(super) public: VerifyingKey,
    private: Option<SigningKey>,
    prehashed: bool,
}

impl Ed25519 {
    pub(super) fn parse(text: &str, algorithm: Algorithm) -> Result<Self, ConfigError> {
        let invalid = ConfigError::Secret(
            "this scheme needs an Ed25519 public key: `whpk_` and 32 bytes in base64",
        );
        let (public, private) = if let Some(private) = text.strip_prefix("whsk_") {
            // Either the seed alone, or the seed and then the public key.
            let bytes = decode(private)?;
            let seed =
                bytes.first_chunk().filter(|_| matches!(bytes.len(), 32 | 64)).ok_or(invalid)?;
            let private = SigningKey::from_bytes(seed);
            (private.verifying_key(), Some(private))
        } else {
            let bytes = decode(text.strip_prefix("whpk_").ok_or(invalid.clone())?)?;
            (
                VerifyingKey::try_from(&bytes[..])
                    .ok()
                    .filter(|key| !key.is_weak())
                    .ok_or(invalid)?,
                None,
            )
        };
        Ok(Self { public, private, prehashed: algorithm == Algorithm::Ed25519OfSha256 })
    }

    pub(super) fn signed_any(&self, message: Message<'_>, signatures: &[Signature]) -> bool {
        let signed = self.signed_bytes(message);
        signatures
            .iter()
            .take(if self.prehashed { usize::MAX } else { MAX_UNHASHED_SIGNATURES })
            .any(|signature| self.public.verify_strict(&signed, &signature.into()).is_ok())
    }

    pub(super) fn sign(&self, message: Message<'_>) -> Result<Vec<u8>, ConfigError> {
        let private = self
            .private
            .as_ref()
            .ok_or(ConfigError::Secret("signing needs the private key (`whsk_`)"))?;
        Ok(private.sign(&self.signed_bytes(message)).to_bytes().to_vec())
    }

    fn signed_bytes(&self, message: Message<'_>) -> Vec<u8> {
        if self.prehashed {
            message.chunks().fold(Sha256::new(), Digest::chain_update).finalize().to_vec()
        } else {
            message.chunks().collect::<Vec<&[u8]>>().concat()
        }
    }
}
