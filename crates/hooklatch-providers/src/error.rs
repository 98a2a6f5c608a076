/// Why a delivery is not authentic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The request has no signature or token where the scheme looks for one.
    #[error("the signature is missing")]
    MissingSignature,
    /// What stands in the signature's place is not of the scheme's version and encoding.
    #[error("the request holds no signature in this scheme's format")]
    MalformedSignature,
    /// The signed timestamp is absent, is malformed, or has two values.
    #[error("the signed timestamp is missing, is not in this scheme's format, or has two values")]
    MalformedTimestamp,
    /// The signed id is absent, or the id is ambiguous.
    #[error("the id header is missing, has two values, or holds what separates it from the body")]
    MalformedId,
    /// The signed URL and the body could be another pair, cut in a new place.
    #[error("the signed URL holds what separates it from the body, or the body is not JSON")]
    AmbiguousUrl,
    /// The signed timestamp is further from the clock than the tolerance.
    #[error("the signed timestamp is outside the tolerance: check this machine's clock")]
    StaleTimestamp,
    /// No signature matches any secret.
    #[error("no signature matches: check the secret, and that nothing rewrites the body")]
    WrongSignature,
}

impl Refusal {
    /// A short, stable code, such as `wrong_signature`.
    pub fn code(self) -> &'static str {
        match self {
            Self::MissingSignature => "missing_signature",
            Self::MalformedSignature => "malformed_signature",
            Self::MalformedTimestamp => "malformed_timestamp",
            Self::MalformedId => "malformed_id",
            Self::AmbiguousUrl => "ambiguous_url",
            Self::StaleTimestamp => "stale_timestamp",
            Self::WrongSignature => "wrong_signature",
        }
    }
}

/// A secret, a scheme or a pointer that cannot work. The message never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A secret is unusable, for the reason given.
    #[error("unusable webhook secret: {0}")]
    Secret(&'static str),
    /// A scheme is unusable, for the reason given.
    #[error("unusable signature scheme: {0}")]
    Scheme(String),
    /// The scheme signs the URL and none is configured, or the configured one is malformed.
    #[error(
        "this sender signs the URL that it was given: set that public URL, or its origin, in the \
         form https://example.com"
    )]
    PublicUrl,
    /// A JSON pointer is malformed, for the reason given.
    #[error("unusable JSON pointer: {0}")]
    Pointer(&'static str),
    /// The id to sign cannot be sent in a header, or a verifier would refuse it.
    #[error("the id is not valid in an HTTP header, or is empty or holds the scheme's separator")]
    Id,
}

/// A batch with more events than [`Batch::MAX_EVENTS`](crate::Batch::MAX_EVENTS), or whose events are
/// far larger than itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the batch has over 10,000 events, or they come to too many bytes")]
#[non_exhaustive]
pub struct BatchTooLarge;
