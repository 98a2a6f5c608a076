//! A request as a scheme sees it: one that has come in, and one that is being signed.

use std::fmt;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName, Method, Uri};

use crate::public_url::PublicUrl;
use crate::{ConfigError, Refusal};

/// A request that has come in. **None of it is verified yet.**
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    method: &'a Method,
    path: &'a str,
    query: Option<&'a str>,
    headers: &'a HeaderMap,
    body: &'a [u8],
    // The verifier fills in the rest.
    pub(crate) public_url: Option<&'a PublicUrl>,
    pub(crate) id: &'a [u8],
    /// Unix seconds, or 0 if the scheme signs no time.
    pub(crate) now: u64,
    /// In seconds.
    pub(crate) tolerance: u64,
}

impl<'a> Incoming<'a> {
    /// Of `uri`, only the path and the query count, since the caller chooses its host.
    pub fn new(method: &'a Method, uri: &'a Uri, headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        Self { method, path: uri.path(), query: uri.query(), ..Self::post(headers, body) }
    }

    pub(crate) fn post(headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        static POST: Method = Method::POST;
        let (path, query, public_url, id, now, tolerance) = Default::default();
        Self { method: &POST, path, query, headers, body, public_url, id, now, tolerance }
    }

    /// Its method.
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The [configured URL](crate::Provider::with_public_url), with this request's query.
    pub fn url(&self) -> Option<String> {
        Some(self.public_url?.join(self.path, self.query))
    }

    /// Its query, as it was sent.
    pub fn query(&self) -> Option<&'a str> {
        self.query
    }

    /// Its headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// Its body.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    pub(crate) fn check_time(&self, signed_at: Option<u64>) -> Result<(), Refusal> {
        let is_stale = signed_at.is_some_and(|time| time.abs_diff(self.now) > self.tolerance);
        if is_stale { Err(Refusal::StaleTimestamp) } else { Ok(()) }
    }

    /// The values of the headers with any of these names.
    pub(crate) fn values(&self, names: &[HeaderName]) -> impl Iterator<Item = &'a [u8]> {
        // Comparing a few names is quicker than hashing each of ours.
        let found = self.headers.iter().filter(|(name, _)| names.contains(name));
        found.map(|(_, value)| value.as_bytes())
    }

    /// The parts of its URL that do not come from the configuration.
    pub(crate) fn chosen_url(&self) -> [&'a str; 2] {
        self.public_url.map_or([""; 2], |url| url.chosen(self.path, self.query))
    }
}

/// A POST that a [`Protocol`](crate::Protocol) is to sign, by changing it.
pub struct Outgoing<'a> {
    /// The event's id.
    pub id: &'a str,
    /// The time to sign.
    pub now: SystemTime,
    /// The URL's query.
    pub query: Option<String>,
    /// The headers so far.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
    pub(crate) path: &'a str,
    pub(crate) public_url: Option<&'a PublicUrl>,
}

impl Outgoing<'_> {
    /// The [configured URL](crate::Provider::with_public_url), with this request's query.
    pub fn url(&self) -> Option<String> {
        Some(self.public_url?.join(self.path, self.query.as_deref()))
    }

    pub(crate) fn unix_now(&self) -> u64 {
        self.now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// Only an id can make a value that no header holds.
    pub(crate) fn set(&mut self, name: &HeaderName, value: &str) -> Result<(), ConfigError> {
        self.headers.insert(name, value.parse().or(Err(ConfigError::Id))?);
        Ok(())
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("method", self.method).finish_non_exhaustive()
    }
}

impl fmt::Debug for Outgoing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing").finish_non_exhaustive()
    }
}
