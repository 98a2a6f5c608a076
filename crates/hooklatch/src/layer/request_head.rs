//! What a resolver sees of a request.
//!
//! Only the resolver knows which part of a request names the tenant. So each part that it reads is
//! noted, and two requests that agree on those parts share an answer.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};
use parking_lot::RwLock;

use super::route;

/// Past either of these, an answer is not cached.
const MOST_PARTS: usize = 16;
const LONGEST_NAME: usize = 1024;

/// What a resolver sees of a request. **None of it is verified yet.**
///
/// The resolver's answer is cached under the parts that it reads, so read no more than it needs.
#[derive(Clone)]
pub struct RequestHead {
    uri: Uri,
    headers: HeaderMap,
    params: Vec<(String, String)>,
    reads: Arc<Reads>,
}

/// The parts that one resolver has ever read.
#[derive(Default)]
pub(super) struct Reads(RwLock<Vec<Part>>);

#[derive(PartialEq)]
enum Part {
    Param(String),
    Header(String),
    Uri,
    /// They hold the signature, and so differ in every request.
    AllHeaders,
}

impl Reads {
    pub(super) fn count(&self) -> usize {
        self.0.read().len()
    }
}

impl RequestHead {
    pub(super) fn of(parts: &mut Parts, reads: Arc<Reads>) -> Self {
        let (uri, headers) = (route::full_uri(parts).clone(), parts.headers.clone());
        Self { uri, headers, params: route::params(parts), reads }
    }

    /// A path parameter of the axum route, percent-decoded.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.note(Part::Param(name.into()));
        self.find_param(name)
    }

    /// The first header of this name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.note(Part::Header(name.into()));
        self.headers.get(name)?.to_str().ok()
    }

    /// The whole URI, also inside a nested router.
    pub fn uri(&self) -> &Uri {
        self.note(Part::Uri);
        &self.uri
    }

    /// All headers. A resolver that calls this gets no cache, so prefer [`header`](Self::header).
    pub fn headers(&self) -> &HeaderMap {
        self.note(Part::AllHeaders);
        &self.headers
    }

    /// The values of the parts that are read, each with its length. `None` if it cannot be cached.
    pub(super) fn name(&self) -> Option<Vec<u8>> {
        let (reads, mut name) = (self.reads.0.read(), Vec::with_capacity(64));
        for part in reads.iter() {
            let uri;
            let value = match part {
                Part::Param(name) => self.find_param(name).map(str::as_bytes),
                Part::Header(name) => self.headers.get(name).map(HeaderValue::as_bytes),
                Part::Uri => {
                    uri = self.uri.to_string();
                    Some(uri.as_bytes())
                }
                Part::AllHeaders => return None,
            };
            name.extend(value.map_or(usize::MAX, <[u8]>::len).to_be_bytes());
            name.extend(value.unwrap_or_default());
        }
        Some(name).filter(|name| name.len() <= LONGEST_NAME && reads.len() <= MOST_PARTS)
    }

    fn find_param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn note(&self, part: Part) {
        let mut reads = self.reads.0.write();
        if reads.len() <= MOST_PARTS && !reads.contains(&part) {
            reads.push(part);
        }
    }
}

impl fmt::Debug for RequestHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead").field("path", &self.uri.path()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_share_a_name_until_a_part_that_differs_is_read() {
        let reads = Arc::<Reads>::default();
        let [one, two] = [("ab", ""), ("a", "b")].map(|(first, second)| {
            let request = http::Request::post("/").header("first", first).header("second", second);
            RequestHead::of(&mut request.body(()).unwrap().into_parts().0, reads.clone())
        });
        assert_eq!((one.uri().path(), one.header("absent")), ("/", None));
        assert_eq!(one.name().unwrap(), two.name().unwrap());
        assert_eq!((one.header("first"), two.header("Second")), (Some("ab"), Some("b")));
        assert_ne!(one.name().unwrap(), two.name().unwrap());
        assert_eq!((one.headers().len(), two.name()), (2, None));
    }
}
