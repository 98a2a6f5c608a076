//! The Standard Webhooks schemes, and their challenge.

use http::{HeaderMap, HeaderName, Response};

use super::Scheme;
#[cfg(feature = "ed25519")]
use super::key::Algorithm;
use super::key::Key;
use super::mac::{Hash, Mac};
use crate::Protocol;

static CHALLENGE: HeaderName = HeaderName::from_static("webhook-challenge");

impl Scheme {
    /// Standard Webhooks `v1` (HMAC, `whsec_` secrets), under the `webhook-` or `svix-` headers.
    pub fn standard() -> Self {
        Self::standard_without_challenge()
            .change(|recipe| recipe.challenge_suffix = Some(String::new()))
    }

    /// Standard Webhooks `v1a` (Ed25519, `whpk_` keys). Deprecated, but Svix still sends it.
    #[cfg(feature = "ed25519")]
    pub fn standard_v1a() -> Self {
        (Self::standard_without_challenge().prefix("v1a,"))
            .change(|recipe| recipe.algorithm = Algorithm::Ed25519)
    }

    /// Standard Webhooks `v2a` (Ed25519, `whpk_` keys), for the sender's id of this endpoint.
    #[cfg(feature = "ed25519")]
    pub fn standard_v2a(endpoint_id: &str) -> Self {
        let endpoint_id = endpoint_id.trim();
        Self::standard().prefix("v2a,").change(|recipe| {
            recipe.algorithm = Algorithm::Ed25519OfSha256;
            recipe.content.prepend(format!("{endpoint_id}."));
            recipe.challenge_suffix = Some(format!(".{endpoint_id}"));
        })
    }

    /// For senders that send no challenge. Its answer would let anyone test guesses of the secret.
    pub(crate) fn standard_without_challenge() -> Self {
        Self::hmac("webhook-signature")
            .signature_header("svix-signature")
            .id_header("webhook-id")
            .id_header("svix-id")
            .timestamp_header("webhook-timestamp")
            .timestamp_header("svix-timestamp")
            .signs("{id}.{timestamp}.{body}")
            .prefix("v1,")
            .base64()
            .base64_secret()
    }

    /// The answer uses a derived key, so it cannot serve as a signature on a delivery.
    pub(crate) fn answer_challenge(
        &self,
        secret: &str,
        headers: &HeaderMap,
    ) -> Option<Response<String>> {
        let recipe = self.recipe()?;
        #[cfg_attr(not(feature = "ed25519"), expect(unused_variables))]
        let (suffix, challenge) = (recipe.challenge_suffix.as_ref()?, headers.get(&CHALLENGE)?);
        #[allow(clippy::infallible_destructuring_match)]
        let key = match recipe.key(secret).ok()? {
            Key::Hmac(key) => key,
            #[cfg(feature = "ed25519")]
            Key::Ed25519(key) => {
                Mac::new(Hash::Sha256, &[key.public.as_bytes(), suffix.as_bytes()].concat())
            }
            #[cfg(feature = "p256")]
            Key::P256(_) => return None,
        };
        let answer = Mac::new(Hash::Sha256, key.tag(["wev-v1"]).bytes()).tag([challenge]);
        let answer = format!("{}{}", recipe.prefix, answer.to_base64());
        Response::builder().header("webhook-challenge-response", answer).body(String::new()).ok()
    }
}
