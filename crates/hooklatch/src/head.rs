//! Everything about a stored request but its body, and its encoding in format 1.
//!
//! Integers are big-endian. A text is a `u32` length and its bytes; an option is a byte, 0 or 1,
//! and then the value; a time is `u64` seconds and `u32` nanoseconds since 1970. The fields follow
//! in the order of [`Head`], and header names and values alternate to the end.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

/// What a handler can know about an event without reading its body.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub(crate) received_at: SystemTime,
    pub(crate) occurred_at: Option<SystemTime>,
    pub(crate) id: Option<String>,
    pub(crate) event_type: Option<String>,
    pub(crate) tenant: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) facts: Arc<Facts>,
    /// A router matched the request to a route, so a fallback must not handle it later.
    pub(crate) routed: bool,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
}

impl Facts {
    /// What stands in for the facts of a damaged head.
    pub(crate) fn unknown() -> Arc<Self> {
        let received_at = SystemTime::UNIX_EPOCH;
        Arc::new(Self { received_at, occurred_at: None, id: None, event_type: None, tenant: None })
    }
}

impl Head {
    pub(crate) fn encode(&self) -> Bytes {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Self::encode_parts(&self.facts, self.routed, &self.uri, headers)
    }

    /// Encodes a request in place.
    pub(crate) fn encode_parts<'a>(
        facts: &Facts,
        routed: bool,
        uri: &Uri,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Bytes {
        let mut out = Vec::with_capacity(384);
        put_time(&mut out, facts.received_at);
        put_option(&mut out, facts.occurred_at, put_time);
        for text in [&facts.id, &facts.event_type, &facts.tenant] {
            put_option(&mut out, text.as_deref().map(str::as_bytes), put_text);
        }
        out.put_u8(routed.into());
        put_text(&mut out, uri.path_and_query().map_or("/", |path| path.as_str()).as_bytes());
        for (name, value) in headers {
            put_text(&mut out, name.as_bytes());
            put_text(&mut out, value);
        }
        out.into()
    }

    /// `None` if the bytes are damaged.
    pub(crate) fn decode(whole: &Bytes) -> Option<Self> {
        let bytes = &mut &whole[..];
        let facts = Facts {
            received_at: time(bytes)?,
            occurred_at: option(bytes, time)?,
            id: option(bytes, string)?,
            event_type: option(bytes, string)?,
            tenant: option(bytes, string)?,
        };
        let routed = flag(bytes)?;
        let uri = Uri::from_maybe_shared(whole.slice_ref(text(bytes)?)).ok()?;
        let mut headers = HeaderMap::new();
        while !bytes.is_empty() {
            let name = HeaderName::from_bytes(text(bytes)?).ok()?;
            headers
                .try_append(
                    name,
                    HeaderValue::from_maybe_shared(whole.slice_ref(text(bytes)?)).ok()?,
                )
                .ok()?;
        }
        Some(Self { facts: facts.into(), routed, uri, headers })
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.put_u32(text.len() as u32);
    out.put_slice(text);
}

fn put_time(out: &mut Vec<u8>, time: SystemTime) {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    out.put_u64(since_epoch.as_secs());
    out.put_u32(since_epoch.subsec_nanos());
}

fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: fn(&mut Vec<u8>, T)) {
    out.put_u8(value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}

fn flag(bytes: &mut &[u8]) -> Option<bool> {
    bytes.try_get_u8().ok().filter(|flag| *flag <= 1).map(|flag| flag == 1)
}

fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u32().ok()? as usize;
    bytes.split_off(..length)
}

fn string(bytes: &mut &[u8]) -> Option<String> {
    str::from_utf8(text(bytes)?).ok().map(str::to_owned)
}

fn time(bytes: &mut &[u8]) -> Option<SystemTime> {
    let seconds = bytes.try_get_u64().ok()?;
    let nanos = bytes.try_get_u32().ok().filter(|nanos| *nanos < 1_000_000_000)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}

fn option<T>(bytes: &mut &[u8], read: fn(&mut &[u8]) -> Option<T>) -> Option<Option<T>> {
    if flag(bytes)? { read(bytes).map(Some) } else { Some(None) }
}
