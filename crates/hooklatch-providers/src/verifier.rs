use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, Request, Response, Uri};
use zeroize::Zeroizing;

use crate::protocol::Keyed;
use crate::scheme::secret;
use crate::{ConfigError, Delivery, Incoming, Outgoing, Provider, Refusal, Scheme};

/// A [`Provider`] with its secrets. Clones are cheap.
#[derive(Clone)]
pub struct Verifier {
    provider: Provider,
    /// For each secret, each scheme that can use it. Never empty.
    keys: Arc<[Key]>,
}

struct Key {
    /// Its place among the provider's schemes.
    scheme: usize,
    keyed: Box<dyn Keyed>,
    /// For handshakes.
    secret: Zeroizing<String>,
}

/// What an authentic request, or a probe, has turned out to be.
#[derive(Debug)]
pub enum Received<'a> {
    /// No event: send this answer.
    Handshake(Response<String>),
    /// One event, or a batch.
    Delivery(Delivery<'a>),
}

impl Verifier {
    pub(crate) fn new(
        provider: Provider,
        secrets: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        provider.check()?;
        let mut keys = Vec::new();
        for secret in secrets {
            let (secret, before, mut fault) = (secret::clean(secret.as_ref())?, keys.len(), None);
            for (scheme, keyed) in provider.0.schemes.iter().map(|s| s.with_key(secret)).enumerate()
            {
                match keyed {
                    Ok(keyed) => keys.push(Key { scheme, keyed, secret: secret.to_owned().into() }),
                    Err(error) => fault = fault.or(Some(error)),
                }
            }
            fault.filter(|_| keys.len() == before).map_or(Ok(()), Err)?;
        }
        if keys.is_empty() {
            return Err(ConfigError::Secret("the list of secrets is empty"));
        }
        Ok(Self { provider, keys: keys.into() })
    }

    /// Answers a handshake, or else verifies a delivery. This is all that the layers ask of it.
    pub fn receive<'a>(&'a self, request: Incoming<'a>) -> Result<Received<'a>, Refusal> {
        if let Some(answer) = self.probe(&request) {
            return Ok(Received::Handshake(answer));
        }
        let (delivery, key) = self.authenticate(request)?;
        let handshake = self.provider.0.handshake.as_ref();
        let answer = handshake.and_then(|answer| answer(&delivery, &key.secret));
        Ok(answer.map_or(Received::Delivery(delivery), Received::Handshake))
    }

    /// Checks that the sender signed this request, and did so recently.
    ///
    /// A [`Scheme::hmac`] that signs no URL does not allocate.
    pub fn verify_request<'a>(&'a self, request: Incoming<'a>) -> Result<Delivery<'a>, Refusal> {
        self.authenticate(request).map(|(delivery, _)| delivery)
    }

    /// [`verify_request`](Self::verify_request) for a POST to the configured URL, if there is one.
    pub fn verify<'a>(
        &'a self,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Result<Delivery<'a>, Refusal> {
        self.verify_request(Incoming::post(headers, body))
    }

    /// The answer to the sender's handshake, if this POST is one. A handshake is not an event.
    pub fn handshake(&self, headers: &HeaderMap, body: &[u8]) -> Option<Response<String>> {
        let request = Incoming::post(headers, body);
        if self.provider.0.handshake.is_none() {
            return self.probe(&request);
        }
        match self.receive(request).ok()? {
            Received::Handshake(answer) => Some(answer),
            Received::Delivery(_) => None,
        }
    }

    /// A POST of `body` to `uri` as the sender would make it now, signed with the first secret.
    ///
    /// `id` is used by schemes that send it in a header. Some schemes add to the body or the query.
    pub fn sign_request(
        &self,
        id: &str,
        uri: &Uri,
        body: impl Into<Vec<u8>>,
    ) -> Result<Request<Vec<u8>>, ConfigError> {
        let Outgoing { query, headers, body, .. } =
            self.outgoing(id, uri.path(), uri.query(), body.into())?;
        let mut uri = uri.clone();
        if let Some(query) = query.filter(|query| uri.query() != Some(query)) {
            let (target, mut parts) = (format!("{}?{query}", uri.path()), uri.into_parts());
            parts.path_and_query = Some(target.parse().or(Err(ConfigError::PublicUrl))?);
            uri = Uri::from_parts(parts).or(Err(ConfigError::PublicUrl))?;
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, uri);
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// The headers of [`sign_request`](Self::sign_request), for a scheme that changes nothing else.
    pub fn sign(&self, id: &str, body: &[u8]) -> Result<HeaderMap, ConfigError> {
        let signed = self.outgoing(id, "", None, body.into())?;
        if signed.body != body || signed.query.is_some() {
            let fault = "it signs by changing the body or the query, so call `sign_request`";
            return Err(ConfigError::Scheme(fault.into()));
        }
        Ok(signed.headers)
    }

    /// The provider that this verifier was made from.
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    fn probe(&self, request: &Incoming<'_>) -> Option<Response<String>> {
        let first = &self.keys[0];
        (self.provider.probe_request(request))
            .or_else(|| self.scheme(first).answer_challenge(&first.secret, request.headers()))
    }

    fn authenticate<'a>(
        &'a self,
        request: Incoming<'a>,
    ) -> Result<(Delivery<'a>, &'a Key), Refusal> {
        let mut closest = Refusal::MissingSignature;
        for key in &*self.keys {
            match self.authenticate_with(key, request) {
                Ok(delivery) => return Ok((delivery, key)),
                Err(refusal) => closest = std::cmp::max_by_key(refusal, closest, closeness),
            }
        }
        Err(closest)
    }

    fn authenticate_with<'a>(
        &'a self,
        key: &Key,
        mut request: Incoming<'a>,
    ) -> Result<Delivery<'a>, Refusal> {
        let (provider, scheme) = (&self.provider, self.scheme(key));
        let since_epoch = || provider.now().duration_since(SystemTime::UNIX_EPOCH);
        if scheme.may_sign_time() {
            request.now = since_epoch().unwrap_or_default().as_secs();
            request.tolerance = provider.tolerance().as_secs();
        }
        (request.id, request.public_url) = (scheme.id(&request)?, provider.0.public_url.as_ref());
        let proof = key.keyed.verify(&request)?;
        request.check_time(proof.signed_at)?;
        Ok(Delivery { provider, request, proof, body: request.body() })
    }

    fn outgoing<'a>(
        &'a self,
        id: &'a str,
        path: &'a str,
        query: Option<&str>,
        body: Vec<u8>,
    ) -> Result<Outgoing<'a>, ConfigError> {
        let (now, public_url) = (self.provider.now(), self.provider.0.public_url.as_ref());
        let (query, headers) = (query.map(str::to_owned), HeaderMap::new());
        let mut request = Outgoing { id, now, query, headers, body, path, public_url };
        if let [name, ..] = self.scheme(&self.keys[0]).id_headers() {
            request.set(name, id)?;
        }
        self.keys[0].keyed.sign(&mut request)?;
        Ok(request)
    }

    fn scheme(&self, key: &Key) -> &Scheme {
        &self.provider.0.schemes[key.scheme]
    }
}

/// Of several keys' refusals, the one that got furthest says most.
fn closeness(refusal: &Refusal) -> u8 {
    match refusal {
        Refusal::MissingSignature => 0,
        Refusal::WrongSignature => 2,
        Refusal::StaleTimestamp => 3,
        _ => 1,
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("provider", &self.provider.name()).finish_non_exhaustive()
    }
}
