use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Response};

use crate::scheme::Secret;
use crate::{ConfigError, Field, Identity, Provider, Refusal};

/// A [`Provider`] with its secrets. Clones are cheap.
#[derive(Clone)]
pub struct Verifier(Arc<Keyed>);

struct Keyed {
    provider: Provider,
    /// Never empty.
    secrets: Vec<Secret>,
}

impl Verifier {
    pub(crate) fn new(
        provider: Provider,
        secrets: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        provider.scheme.check()?;
        let secrets =
            secrets.into_iter().map(|text| Secret::parse(&provider.scheme, text.as_ref()));
        let secrets = secrets.collect::<Result<Vec<Secret>, ConfigError>>()?;
        if secrets.is_empty() {
            return Err(ConfigError::Secret("the list of secrets is empty"));
        }
        Ok(Self(Arc::new(Keyed { provider, secrets })))
    }

    /// Checks that the sender signed this body, and did so recently. HMAC schemes do not allocate.
    pub fn verify<'a>(
        &'a self,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Result<Delivery<'a>, Refusal> {
        let Keyed { provider, secrets } = &*self.0;
        let now = if provider.scheme.signs_time() { self.unix_now() } else { 0 };
        let tolerance = provider.tolerance.as_secs();
        let (id, timestamp) = provider.scheme.verify(secrets, headers, body, now, tolerance)?;
        Ok(Delivery { provider, headers, body, id, timestamp })
    }

    /// The answer to the sender's handshake, if this request is one. A handshake is not an event.
    pub fn handshake(&self, headers: &HeaderMap, body: &[u8]) -> Option<Response<String>> {
        let Keyed { provider, secrets } = &*self.0;
        provider
            .probe(body)
            .or_else(|| provider.scheme.answer_challenge(&secrets[0], headers))
            .or_else(|| {
                let handshake = provider.handshake?;
                memchr::memmem::find(body, handshake.marker.as_bytes())?;
                let mut answer =
                    Response::new((handshake.answer)(&self.verify(headers, body).ok()?)?);
                answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
                answer
                    .headers_mut()
                    .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                Some(answer)
            })
    }

    /// The headers that the sender would put on `body` now, signed with the first secret.
    ///
    /// `id` is used by schemes that send it in a header.
    pub fn sign(&self, id: &str, body: &[u8]) -> Result<HeaderMap, ConfigError> {
        self.0.provider.scheme.sign(&self.0.secrets[0], id, self.unix_now(), body)
    }

    /// The provider that this verifier was made from.
    pub fn provider(&self) -> &Provider {
        &self.0.provider
    }

    fn unix_now(&self) -> u64 {
        self.0.provider.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier")
            .field("provider", &self.0.provider.name())
            .finish_non_exhaustive()
    }
}

/// An authentic delivery. Only [`Verifier::verify`] can make one.
pub struct Delivery<'a> {
    provider: &'a Provider,
    headers: &'a HeaderMap,
    pub(crate) body: &'a [u8],
    id: Option<Field<'a>>,
    timestamp: Option<u64>,
}

impl<'a> Delivery<'a> {
    /// Applies the provider's identity rule.
    pub fn identity(&self) -> Identity {
        (self.provider.identify)(self).complete(self.body)
    }

    /// Applies the rule of hooklatch 0.1, to recognise a copy of an event that it stored.
    pub fn former_identity(&self) -> Identity {
        self.provider
            .former_rule
            .map_or_else(|| self.identity(), |rule| rule(self).complete(self.body))
    }

    /// The named top-level members of a JSON body. Each call reads the whole body once.
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> [Option<Field<'a>>; N] {
        Field::members(self.body, names)
    }

    /// The body, as it was signed.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The value of the scheme's [id header](crate::Scheme::id_header).
    pub fn id(&self) -> Option<Field<'a>> {
        self.id.clone()
    }

    /// When this attempt was signed, in Unix seconds, if the scheme signs a time.
    pub fn timestamp(&self) -> Option<u64> {
        self.timestamp
    }

    /// A header. It is not signed, so whoever replays a delivery can change it.
    pub fn header(&self, name: &str) -> Option<Field<'a>> {
        Field::from_header(self.headers.get(name)?.as_bytes(), false)
    }
}

impl fmt::Debug for Delivery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("provider", &self.provider.name()).finish_non_exhaustive()
    }
}
