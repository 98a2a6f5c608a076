//! Secrets as people paste them, and the bytes that they stand for.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use zeroize::Zeroizing;

use crate::ConfigError;

pub(crate) type Bytes = Zeroizing<Vec<u8>>;

/// How a shared secret's text becomes a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reading {
    #[default]
    Text,
    /// After an optional `whsec_`.
    Base64,
    /// Base64, after a `whsec_` that must be there.
    Prefixed,
    Hex,
    /// Text, with the HTML entities decoded that WordPress decodes.
    Html,
}

impl Reading {
    pub(crate) fn key(self, text: &str) -> Result<Bytes, ConfigError> {
        let unlabelled = without_version(text);
        if unlabelled.starts_with("whpk_") || is_pem(text) {
            return Err(ConfigError::Secret(
                "it is a public key (`whpk_` or PEM), and anyone could forge an HMAC with it: use \
                 a public-key scheme, such as v1a or v2a",
            ));
        }
        match (self, unlabelled.strip_prefix("whsec_")) {
            (Self::Text, _) => Ok(Zeroizing::new(text.into())),
            (Self::Base64 | Self::Prefixed, Some(key)) => decode(key),
            (Self::Base64, None) => decode(unlabelled),
            (Self::Prefixed, None) => Err(ConfigError::Secret("it must start with `whsec_`")),
            (Self::Hex, _) => hex::decode(text).map(Zeroizing::new).or(Err(ConfigError::Secret(
                "this scheme needs an even number of hex digits: was it copied whole?",
            ))),
            (Self::Html, _) => Ok(without_entities(text)),
        }
    }

    /// Whether both can make the same key of one secret.
    pub(super) fn agrees_with(self, other: Self) -> bool {
        let family = |reading| match reading {
            Self::Prefixed => Self::Base64,
            Self::Html => Self::Text,
            other => other,
        };
        family(self) == family(other)
    }
}

/// Drops what an editor or a shell has added, and refuses what cannot be meant.
pub(crate) fn clean(text: &str) -> Result<&str, ConfigError> {
    // Editors on Windows start a file with a byte order mark.
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    Err(ConfigError::Secret(match text.as_bytes() {
        [] => "it is empty: is its variable set?",
        b"whsec_" => "nothing follows `whsec_`",
        [b'"', .., b'"'] | [b'\'', .., b'\''] => "it is wrapped in quotes: remove them",
        _ if text.contains(char::is_control) && !is_pem(text) => {
            "it holds a line break or control character: give each secret separately, as UTF-8"
        }
        _ => return Ok(text),
    }))
}

/// Some senders show a secret after its version, as in `v1,whsec_…`.
pub(super) fn without_version(text: &str) -> &str {
    match text.split_once(',') {
        Some(("v1" | "v1a" | "v2a", key)) => key,
        _ => text,
    }
}

pub(super) fn decode(text: &str) -> Result<Bytes, ConfigError> {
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

/// The DER of a key in PEM, or in base64 alone. A variable often holds a PEM on one line.
#[cfg(any(feature = "ed25519", feature = "p256"))]
pub(super) fn der(text: &str) -> Option<Bytes> {
    let inner = if is_pem(text) { text.split("-----").nth(2)? } else { text };
    let lines = inner.split("\\n").flat_map(str::split_whitespace);
    decode(&Zeroizing::new(lines.collect::<String>())).ok()
}

fn is_pem(text: &str) -> bool {
    text.starts_with("-----BEGIN ")
}

fn without_entities(mut rest: &str) -> Bytes {
    let mut key = Zeroizing::new(Vec::with_capacity(rest.len()));
    while let Some((before, after)) = rest.split_once('&') {
        let known = after.split_once(';').and_then(|(name, after)| Some((entity(name)?, after)));
        let (byte, after) = known.unwrap_or((b'&', after));
        key.extend(before.bytes().chain([byte]));
        rest = after;
    }
    key.extend(rest.bytes());
    key
}

fn entity(name: &str) -> Option<u8> {
    let number = |prefixes: &[&str]| {
        Some(prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?.trim_start_matches('0'))
    };
    match (name, number(&["#"]), number(&["#x", "#X"])) {
        ("amp", ..) | (_, Some("38"), _) | (.., Some("26")) => Some(b'&'),
        ("quot", ..) | (_, Some("34"), _) | (.., Some("22")) => Some(b'"'),
        (_, Some("39"), _) | (.., Some("27")) => Some(b'\''),
        ("lt", ..) | (_, Some("60"), _) => Some(b'<'),
        ("gt", ..) | (_, Some("62"), _) => Some(b'>'),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_are_decoded_once_and_only_those_that_wordpress_knows() {
        let key = Reading::Html.key("a&amp;lt;&lt;&#0039;&#X22;&apos;&#x3c;&b&gt;&").unwrap();
        assert_eq!(*key, br#"a&lt;<'"&apos;&#x3c;&b>&"#);
    }

    #[test]
    #[cfg(any(feature = "ed25519", feature = "p256"))]
    fn a_pem_is_read_however_its_lines_are_joined() {
        for gap in ["\n", "\r\n", " ", "\\n", ""] {
            let pem = ["-----BEGIN PUBLIC KEY-----", "AAEC", "Aw==", "-----END PUBLIC KEY-----"];
            assert_eq!(*der(clean(&pem.join(gap)).unwrap()).unwrap(), [0, 1, 2, 3]);
            assert!(Reading::Text.key(&pem.join(gap)).is_err());
        }
    }
}
