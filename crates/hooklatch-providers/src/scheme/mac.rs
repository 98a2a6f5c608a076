//! HMAC, with each hash that senders use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use hmac::{Hmac, KeyInit};
use sha1::Sha1;
use sha2::{Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    Sha1,
    Sha256,
    Sha512,
}

/// Already keyed, which saves two compressions on each use.
pub(crate) enum Mac {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
    Sha512(Box<Hmac<Sha512>>),
}

/// An HMAC's tag or a public-key signature, with zeros after its end.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    bytes: [u8; 64],
    length: u8,
}

impl Mac {
    pub(crate) fn new(hash: Hash, key: &[u8]) -> Self {
        let keyed = match hash {
            Hash::Sha1 => Hmac::new_from_slice(key).map(Self::Sha1),
            Hash::Sha256 => Hmac::new_from_slice(key).map(Self::Sha256),
            Hash::Sha512 => Hmac::new_from_slice(key).map(Box::new).map(Self::Sha512),
        };
        keyed.expect("HMAC takes a key of any length")
    }

    pub(crate) fn tag(&self, chunks: impl IntoIterator<Item: AsRef<[u8]>>) -> Signature {
        fn run(mut mac: impl hmac::Mac, chunks: impl IntoIterator<Item: AsRef<[u8]>>) -> Signature {
            chunks.into_iter().for_each(|chunk| mac.update(chunk.as_ref()));
            Signature::of(&mac.finalize().into_bytes()).expect("no hash here is over 64 bytes")
        }
        match self {
            Self::Sha1(mac) => run(mac.clone(), chunks),
            Self::Sha256(mac) => run(mac.clone(), chunks),
            Self::Sha512(mac) => run((**mac).clone(), chunks),
        }
    }
}

impl Hash {
    pub(super) fn length(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha512 => 64,
        }
    }
}

impl Signature {
    pub(super) const EMPTY: Self = Self { bytes: [0; 64], length: 0 };

    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let mut signature = Self { length: bytes.len().try_into().ok()?, ..Self::EMPTY };
        signature.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(signature)
    }

    pub(crate) fn from_hex(text: &[u8]) -> Option<Self> {
        let mut signature = Self { length: (text.len() / 2).try_into().ok()?, ..Self::EMPTY };
        hex::decode_to_slice(text, signature.bytes.get_mut(..text.len() / 2)?).ok()?;
        Some(signature)
    }

    pub(crate) fn from_base64(text: &[u8]) -> Option<Self> {
        let mut bytes = [0; 64];
        let length = BASE64.decode_slice(text, &mut bytes).ok()?;
        Self::of(&bytes[..length])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub(crate) fn to_hex(self) -> String {
        hex::encode(self.bytes())
    }

    pub(crate) fn to_base64(self) -> String {
        BASE64.encode(self.bytes())
    }

    /// In constant time.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        // In words, since `subtle` pays for an optimization barrier on each element it compares.
        let [own, others] = [self, other].map(|signature| -> [u64; 8] {
            let (words, _) = signature.bytes.as_chunks();
            std::array::from_fn(|index| u64::from_ne_bytes(words[index]))
        });
        let used = usize::from(self.length).div_ceil(8);
        self.length == other.length && own[..used].ct_eq(&others[..used]).into()
    }

    /// Succeeds if it is `expected`.
    pub(crate) fn check(&self, expected: &Self) -> Result<(), Refusal> {
        if self.equals(expected) { Ok(()) } else { Err(Refusal::WrongSignature) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second test case of RFC 2202 and of RFC 4231.
    #[test]
    fn each_hash_gives_its_published_tag_and_no_other_equals_it() {
        for (hash, start) in
            [(Hash::Sha1, "effcdf6a"), (Hash::Sha256, "5bdcc146"), (Hash::Sha512, "164b7a7b")]
        {
            let tag = Mac::new(hash, b"Jefe").tag(["what do ya want ", "for nothing?"]);
            assert!(tag.to_hex().starts_with(start) && tag.bytes().len() == hash.length());
            assert!(Signature::from_base64(tag.to_base64().as_bytes()).unwrap().equals(&tag));
            for at in 0..hash.length() {
                let mut other = tag;
                other.bytes[at] ^= 1;
                let cut = Signature::of(&tag.bytes()[..at]).unwrap();
                assert!(!other.equals(&tag) && !cut.equals(&tag) && !tag.equals(&cut));
            }
        }
    }
}
