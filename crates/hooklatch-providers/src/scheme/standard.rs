//! The Standard Webhooks schemes, and their challenge.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderMap, HeaderName, Response};

#[cfg(feature = "ed25519")]
use super::Algorithm;
use super::secret::{keyed, tag};
use super::{Scheme, Secret};

static CHALLENGE: HeaderName = HeaderName::from_static("webhook-challenge");

impl Scheme {
    /// Standard Webhooks `v1` (HMAC, `whsec_` secrets), under the `webhook-` or `svix-` headers.
    pub fn standard() -> Self {
        let scheme = Self::hmac("webhook-signature")
            .signature_header("svix-signature")
            .id_header("webhook-id")
            .id_header("svix-id")
            .timestamp_header("webhook-timestamp")
            .timestamp_header("svix-timestamp")
            .signs("{id}.{timestamp}.{body}")
            .prefix("v1,")
            .base64()
            .base64_secret();
        Self { challenge_suffix: Some(String::new()), ..scheme }
    }

    /// Standard Webhooks `v1a` (Ed25519, `whpk_` keys). Deprecated, but Svix still sends it.
    #[cfg(feature = "ed25519")]
    pub fn standard_v1a() -> Self {
        Self {
            algorithm: Algorithm::Ed25519,
            challenge_suffix: None,
            ..Self::standard().prefix("v1a,")
        }
    }

    /// Standard Webhooks `v2a` (Ed25519, `whpk_` keys), for the sender's id of this endpoint.
    #[cfg(feature = "ed25519")]
    pub fn standard_v2a(endpoint_id: &str) -> Self {
        let endpoint_id = endpoint_id.trim();
        let mut scheme = Self::standard().prefix("v2a,");
        scheme.algorithm = Algorithm::Ed25519OfSha256;
        scheme.content.prepend(format!("{endpoint_id}."));
        scheme.challenge_suffix = Some(format!(".{endpoint_id}"));
        scheme
    }

    /// The answer uses a derived key, so it cannot serve as a signature on a delivery.
    pub(crate) fn answer_challenge(
        &self,
        secret: &Secret,
        headers: &HeaderMap,
    ) -> Option<Response<String>> {
        let (suffix, challenge) = (self.challenge_suffix.as_ref()?, headers.get(&CHALLENGE)?);
        let key = secret.challenge_key(suffix);
        let answer = tag(&keyed(&tag(&key, [b"wev-v1".as_slice()])), [challenge.as_bytes()]);
        Response::builder()
            .header(
                "webhook-challenge-response",
                format!("{}{}", self.prefix, BASE64.encode(answer)),
            )
            .body(String::new())
            .ok()
    }
}
