//! What a resolver sees of a request.
//!
//! Only the resolver knows which part of a request names the tenant. So each part that it reads is
//! noted, and two requests that agree on those parts share an answer.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Uri, request};
use parking_lot::Mutex;

use super::route;

/// Past this, an answer is not cached.
const LONGEST_NAME: usize = 1024;

/// What a resolver sees of a request. **None of it is verified yet.**
///
/// The resolver's answer is cached under the parts that it reads, so read no more than it needs.
#[derive(Clone)]
pub struct RequestHead {
    uri: Uri,
    headers: HeaderMap,
    params: Vec<(String, String)>,
    /// Shared with its clones.
    read: Arc<Mutex<Parts>>,
}

pub(super) type Parts = Vec<Part>;

#[derive(Clone, PartialEq)]
pub(super) enum Part {
    Param(String),
    Header(String),
    Uri,
    /// They hold the signature, and so differ in every request.
    AllHeaders,
}

impl RequestHead {
    pub(super) fn of(parts: &mut request::Parts) -> Self {
        let (uri, headers) = (route::full_uri(parts).clone(), parts.headers.clone());
        Self { uri, headers, params: route::params(parts), read: Arc::default() }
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

    /// A copy for one lookup, of which nothing has been read.
    pub(super) fn unread(&self) -> Self {
        Self { read: Arc::default(), ..self.clone() }
    }

    pub(super) fn read(&self) -> Parts {
        self.read.lock().clone()
    }

    pub(super) fn path(&self) -> &str {
        self.uri.path()
    }

    /// Whether what has been read of it is the same in `other`.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let read = self.read();
        self.name(&read).is_some_and(|name| Some(name) == other.name(&read))
    }

    /// These parts with their values. `None` if that is no use as a name in a cache.
    pub(super) fn name(&self, parts: &Parts) -> Option<Vec<u8>> {
        let mut name = Vec::with_capacity(96);
        for part in parts {
            let uri;
            let (kind, label, value) = match part {
                Part::Param(label) => (b'p', &**label, self.find_param(label).map(str::as_bytes)),
                Part::Header(label) => {
                    (b'h', &**label, self.headers.get(label).map(HeaderValue::as_bytes))
                }
                Part::Uri => {
                    uri = self.uri.to_string();
                    (b'u', "", Some(uri.as_bytes()))
                }
                Part::AllHeaders => return None,
            };
            name.push(kind);
            for piece in [Some(label.as_bytes()), value] {
                name.extend(piece.map_or(usize::MAX, <[u8]>::len).to_be_bytes());
                name.extend(piece.unwrap_or_default());
            }
        }
        Some(name).filter(|name| name.len() <= LONGEST_NAME)
    }

    fn find_param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn note(&self, part: Part) {
        let mut read = self.read.lock();
        if !read.contains(&part) {
            read.push(part);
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
    fn requests_agree_until_a_part_that_differs_is_read() {
        let [one, two] = [("ab", ""), ("a", "b")].map(|(first, second)| {
            let request = http::Request::post("/").header("first", first).header("second", second);
            RequestHead::of(&mut request.body(()).unwrap().into_parts().0)
        });
        assert_eq!((one.uri().path(), one.header("absent")), ("/", None));
        assert!(one.agrees_with(&two));
        assert_eq!((one.header("first"), one.header("Second")), (Some("ab"), Some("")));
        assert!(!one.agrees_with(&two) && one.agrees_with(&one) && one.unread().agrees_with(&two));
        assert!(one.headers().len() == 2 && !one.agrees_with(&one));
    }
}
