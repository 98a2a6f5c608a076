//! Everything about a stored request but its body, in format 2.
//!
//! A head is the byte 2, and then fields: a tag byte, a big-endian `u32` length, and a value. A
//! reader skips the tags that it does not know and keeps them, so a new field needs no new format.

use std::time::SystemTime;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::attempt::Attempt;
use super::time::{put_time, read_time};

/// A head in format 1 starts with 0, the top byte of a time.
const VERSION: u8 = 2;
const MOST_ATTEMPTS: usize = 99;

/// The numbers are stored. What a store may want to index comes first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    /// A time: `u64` seconds and `u32` nanoseconds since 1970.
    ReceivedAt = 1,
    /// A time.
    OccurredAt = 2,
    /// UTF-8, as are the next two.
    Id = 3,
    Type = 4,
    Tenant = 5,
    /// Empty. A router matched the request to a route, so a fallback must not handle it later.
    Routed = 6,
    /// The CRC-32 of the body.
    Checksum = 7,
    /// The path and the query.
    Path = 8,
    /// A name, a colon and a value. It may be repeated.
    Header = 9,
    /// UTF-8: what the event is about.
    Entity = 10,
    /// A run that has ended: see `attempt.rs`. It may be repeated.
    Attempt = 11,
    /// Empty. The event is stored only so that its key is remembered, and no handler runs.
    Ignored = 12,
}

/// Well-formed fields. Reading them in place spares each event a handful of allocations.
#[derive(Clone)]
pub(crate) struct Head(Bytes);

pub(crate) struct HeadWriter(Vec<u8>);

impl Head {
    /// What stands in for a head that is damaged.
    pub(crate) const UNKNOWN: Self = Self(Bytes::from_static(&[VERSION]));

    /// `None` unless the bytes are a whole head in format 2.
    pub(super) fn parse(bytes: &Bytes) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[VERSION])?;
        while !rest.is_empty() {
            field(&mut rest)?;
        }
        Some(Self(bytes.clone())).filter(|head| head.value(Tag::Path).is_some())
    }

    pub(crate) fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    pub(crate) fn text(&self, tag: Tag) -> Option<&str> {
        str::from_utf8(self.value(tag)?).ok()
    }

    pub(crate) fn time(&self, tag: Tag) -> Option<SystemTime> {
        read_time(&mut self.value(tag)?)
    }

    pub(crate) fn is_routed(&self) -> bool {
        self.value(Tag::Routed).is_some()
    }

    /// Whether `body` is the one that was stored with it. Format 1 cannot tell, and says yes.
    pub(crate) fn fits(&self, body: &[u8]) -> bool {
        self.value(Tag::Checksum).is_none_or(|stored| stored == crc32fast::hash(body).to_be_bytes())
    }

    /// The URI and the headers. `None` if they are damaged.
    pub(crate) fn request(&self) -> Option<(Uri, HeaderMap)> {
        let uri = Uri::from_maybe_shared(self.0.slice_ref(self.value(Tag::Path)?)).ok()?;
        let lines = self.fields().filter(|(tag, _)| *tag == Tag::Header as u8);
        // One more for the content's length, which a rebuilt request gets.
        let mut headers = HeaderMap::try_with_capacity(lines.clone().count() + 1).ok()?;
        for (_, line) in lines {
            let colon = line.iter().position(|byte| *byte == b':')?;
            let name = HeaderName::from_bytes(&line[..colon]).ok()?;
            let value =
                HeaderValue::from_maybe_shared(self.0.slice_ref(&line[colon + 1..])).ok()?;
            headers.try_append(name, value).ok()?;
        }
        Some((uri, headers))
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.fields()
            .filter(|(tag, _)| *tag == Tag::Attempt as u8)
            .filter_map(|(_, value)| Attempt::decode(value))
    }

    /// Its bytes with one more encoded attempt, in place of the oldest if there are many. `None` if it is damaged.
    pub(crate) fn with_attempt(&self, attempt: &[u8]) -> Option<Bytes> {
        self.value(Tag::Path)?;
        let is_attempt = |(tag, _): &(u8, &[u8])| *tag == Tag::Attempt as u8;
        let attempts = self.fields().filter(is_attempt);
        let surplus = (attempts.clone().count() + 1).saturating_sub(MOST_ATTEMPTS);
        let others = self.fields().filter(|field| !is_attempt(field));
        let mut head = HeadWriter(vec![VERSION]);
        for (tag, value) in
            others.chain(attempts.skip(surplus)).chain([(Tag::Attempt as u8, attempt)])
        {
            head.put(tag, &[value]);
        }
        Some(head.0.into())
    }

    pub(super) fn with_path(&self, path: &str) -> Self {
        let mut head = HeadWriter(vec![VERSION]);
        for (tag, value) in self.fields() {
            head.put(tag, &[if tag == Tag::Path as u8 { path.as_bytes() } else { value }]);
        }
        head.finish()
    }

    fn value(&self, tag: Tag) -> Option<&[u8]> {
        self.fields().find(|(found, _)| *found == tag as u8).map(|(_, value)| value)
    }

    fn fields(&self) -> impl Iterator<Item = (u8, &[u8])> + Clone {
        let mut rest = &self.0[1..];
        std::iter::from_fn(move || field(&mut rest))
    }
}

impl HeadWriter {
    pub(crate) fn new(received_at: SystemTime) -> Self {
        let mut head = Self(Vec::with_capacity(448));
        head.0.push(VERSION);
        head.time(Tag::ReceivedAt, Some(received_at));
        head
    }

    pub(crate) fn text(&mut self, tag: Tag, text: Option<&str>) {
        if let Some(text) = text {
            self.put(tag as u8, &[text.as_bytes()]);
        }
    }

    pub(crate) fn time(&mut self, tag: Tag, time: Option<SystemTime>) {
        if let Some(time) = time {
            let mut bytes = [0; 12];
            put_time(&mut bytes[..], time);
            self.put(tag as u8, &[&bytes]);
        }
    }

    pub(crate) fn checksum(&mut self, body: &[u8]) {
        self.put(Tag::Checksum as u8, &[&crc32fast::hash(body).to_be_bytes()]);
    }

    pub(crate) fn route(&mut self, path: &str, is_routed: bool) {
        self.text(Tag::Routed, is_routed.then_some(""));
        self.text(Tag::Path, Some(path));
    }

    pub(crate) fn header(&mut self, name: &str, value: &[u8]) {
        self.put(Tag::Header as u8, &[name.as_bytes(), b":", value]);
    }

    /// A field that has been written.
    pub(crate) fn text_of(&self, wanted: Tag) -> Option<&str> {
        let mut rest = &self.0[1..];
        let mut fields = std::iter::from_fn(|| field(&mut rest));
        str::from_utf8(fields.find(|(tag, _)| *tag == wanted as u8)?.1).ok()
    }

    pub(crate) fn finish(self) -> Head {
        Head(self.0.into())
    }

    fn put(&mut self, tag: u8, pieces: &[&[u8]]) {
        self.0.put_u8(tag);
        self.0.put_u32(pieces.iter().map(|piece| piece.len() as u32).sum());
        pieces.iter().for_each(|piece| self.0.put_slice(piece));
    }
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    Some((bytes.try_get_u8().ok()?, read_sized(bytes)?))
}

/// A `u32` length, and that many bytes.
pub(super) fn read_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u32().ok()? as usize;
    bytes.split_off(..length)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn head() -> HeadWriter {
        let mut head = HeadWriter::new(SystemTime::UNIX_EPOCH + Duration::new(1, 2));
        head.text(Tag::Id, Some("e\0"));
        head.checksum(b"123456789");
        head.route("/a", true);
        head.header("b", b":c");
        head
    }

    #[test]
    fn the_encoding_is_as_documented() {
        let expected = [
            &b"\x02"[..],
            b"\x01\0\0\0\x0c\0\0\0\0\0\0\0\x01\0\0\0\x02",
            b"\x03\0\0\0\x02e\0",
            // CRC-32's published check value.
            b"\x07\0\0\0\x04\xcb\xf4\x39\x26",
            b"\x06\0\0\0\0",
            b"\x08\0\0\0\x02/a",
            b"\x09\0\0\0\x04b::c",
        ];
        let head = head().finish();
        assert_eq!(head.bytes(), expected.concat());
        assert_eq!((head.text(Tag::Id), head.text(Tag::Type)), (Some("e\0"), None));
        assert_eq!(head.request().unwrap().1["b"], ":c");
        assert!(head.fits(b"123456789") && !head.fits(b"12345678\0"));
    }

    #[test]
    fn a_field_of_a_later_release_is_skipped_and_kept() {
        let mut head = head();
        head.put(200, &[b"later"]);
        let moved = Head::parse(&head.finish().bytes()).unwrap().with_path("/b?c");
        assert_eq!(moved.request().unwrap().0, "/b?c");
        assert!(moved.bytes().ends_with(b"later") && moved.is_routed());
    }

    #[test]
    fn a_head_that_is_cut_inside_a_field_does_not_parse() {
        let bytes = head().finish().bytes();
        let whole = (0..=bytes.len()).filter(|end| Head::parse(&bytes.slice(..*end)).is_some());
        assert_eq!(whole.collect::<Vec<usize>>(), [bytes.len() - 9, bytes.len()]);
    }
}
