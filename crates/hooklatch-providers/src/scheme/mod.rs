//! Signature schemes. Every provider goes through this one implementation.

mod content;
#[cfg(feature = "ed25519")]
mod ed25519;
mod secret;
mod standard;
mod wire;

use http::HeaderName;

use self::content::Content;
pub(crate) use self::secret::Secret;
use crate::ConfigError;

/// How a sender signs: which headers, which bytes, which encoding.
///
/// Mistakes in a scheme are reported when the secret is added.
///
/// ```
/// use hooklatch_providers::{Provider, Scheme};
///
/// let scheme = Scheme::hmac("X-Acme-Signature")
///     .prefix("sha256=")
///     .timestamp_header("X-Acme-Time")
///     .signs("{timestamp}:{body}");
/// let headers = Provider::new("acme", scheme).secret("s3cret")?.sign("evt_1", b"{}")?;
/// assert!(headers["x-acme-signature"].as_bytes().starts_with(b"sha256="));
/// # Ok::<(), hooklatch_providers::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scheme {
    algorithm: Algorithm,
    signature_headers: Vec<HeaderName>,
    timestamp_headers: Vec<HeaderName>,
    id_headers: Vec<HeaderName>,
    /// The timestamp is the `t=` entry of the signature header.
    inline_timestamp: bool,
    prefix: String,
    prefix_is_optional: bool,
    base64_signature: bool,
    base64_secret: bool,
    content: Content,
    /// Set where the Standard Webhooks challenge applies: what follows the key in its derivation.
    challenge_suffix: Option<String>,
    invalid_header: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    HmacSha256,
    #[cfg(feature = "ed25519")]
    Ed25519,
    #[cfg(feature = "ed25519")]
    Ed25519OfSha256,
}

impl Scheme {
    /// The hex HMAC-SHA256 of the body in `header`, keyed with the secret's text.
    pub fn hmac(header: &str) -> Self {
        Self {
            algorithm: Algorithm::HmacSha256,
            signature_headers: Vec::new(),
            timestamp_headers: Vec::new(),
            id_headers: Vec::new(),
            inline_timestamp: false,
            prefix: String::new(),
            prefix_is_optional: false,
            base64_signature: false,
            base64_secret: false,
            content: Content::parse("{body}"),
            challenge_suffix: None,
            invalid_header: None,
        }
        .signature_header(header)
    }

    /// `t=<seconds>,<version>=<hex>` in `header`, over `<seconds>.<body>`.
    pub fn timestamped(header: &str, version: &str) -> Self {
        let scheme = Self::hmac(header).prefix(&format!("{version}=")).signs("{timestamp}.{body}");
        Self { inline_timestamp: true, ..scheme }
    }

    /// Text that comes before each signature, such as `sha256=`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), prefix_is_optional: false, ..self }
    }

    /// Like [`prefix`](Self::prefix), for senders that may leave it out.
    pub fn optional_prefix(self, prefix: &str) -> Self {
        Self { prefix_is_optional: true, ..self.prefix(prefix) }
    }

    /// The signature is base64, not hex.
    pub fn base64(self) -> Self {
        Self { base64_signature: true, ..self }
    }

    /// The key is the secret decoded from base64, after an optional `whsec_`.
    pub fn base64_secret(self) -> Self {
        Self { base64_secret: true, ..self }
    }

    /// The signed bytes: literal text around `{body}`, `{timestamp}` and `{id}`, each at most once.
    ///
    /// A separator such as `.` must lie between `{id}` and `{body}`. A delivery is refused if its id
    /// holds all that lies between the two, since it could be another delivery cut in a new place.
    pub fn signs(self, template: &str) -> Self {
        Self { content: Content::parse(template), ..self }
    }

    /// The header that holds the signed Unix time. Call it again for another name.
    pub fn timestamp_header(self, name: &str) -> Self {
        self.add_header(name, |scheme| &mut scheme.timestamp_headers)
    }

    /// The header that holds the event's id, signed or not. Call it again for another name.
    pub fn id_header(self, name: &str) -> Self {
        self.add_header(name, |scheme| &mut scheme.id_headers)
    }

    /// The names that were given to [`id_header`](Self::id_header).
    pub fn id_headers(&self) -> &[HeaderName] {
        &self.id_headers
    }

    /// Another name for the signature header.
    pub fn signature_header(self, name: &str) -> Self {
        self.add_header(name, |scheme| &mut scheme.signature_headers)
    }

    fn add_header(mut self, name: &str, list: fn(&mut Self) -> &mut Vec<HeaderName>) -> Self {
        match name.parse() {
            Ok(name) => list(&mut self).push(name),
            Err(_) => self.invalid_header = Some(name.to_owned()),
        }
        self
    }

    pub(crate) fn signs_time(&self) -> bool {
        self.content.has_timestamp()
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.content.check().map_err(ConfigError::Scheme)?;
        let reads_time = self.inline_timestamp || !self.timestamp_headers.is_empty();
        let fault = if let Some(name) = &self.invalid_header {
            &format!("{name:?} is not a header name")
        } else if !self.prefix.bytes().all(|byte| byte.is_ascii_graphic()) {
            "the prefix must be printable ASCII without spaces"
        } else if reads_time && !self.signs_time() {
            "an unsigned timestamp proves nothing: add {timestamp} to `signs`"
        } else if self.signs_time() && !reads_time {
            "`signs` has {timestamp}, so call `timestamp_header`"
        } else if self.content.has_id() && self.id_headers.is_empty() {
            "`signs` has {id}, so call `id_header`"
        } else {
            return Ok(());
        };
        Err(ConfigError::Scheme(fault.to_owned()))
    }
}
