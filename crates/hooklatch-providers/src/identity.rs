use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::field::Field;
use crate::json;

/// What makes a delivery the event that it is, and what is known about that event.
///
/// Two deliveries are one event when all the parts of their identities are equal. If a part is
/// missing, or comes from an unsigned header, the body becomes a part too. So a gap in a rule
/// can repeat an event, but cannot merge two.
#[derive(Clone, Debug)]
pub struct Identity {
    parts: Sha256,
    needs_body: bool,
    ignored: &'static [&'static str],
    id: Option<String>,
    event_type: Option<String>,
    time: Option<SystemTime>,
}

impl Identity {
    /// Starts an identity from the event's id.
    pub fn new(id: Option<Field<'_>>) -> Self {
        let text = id.as_ref().and_then(Field::to_text);
        let (parts, needs_body, ignored, event_type, time) = Default::default();
        Self { parts, needs_body, ignored, id: text, event_type, time }.and(id)
    }

    /// Adds a part, for senders that give one id to several events.
    #[must_use]
    pub fn and(mut self, part: Option<Field<'_>>) -> Self {
        let part = part.filter(Field::is_scalar);
        self.needs_body |= !part.as_ref().is_some_and(|part| part.signed);
        match part {
            Some(part) => frame(&mut self.parts, part.kind as u8, &part.bytes),
            None => frame(&mut self.parts, ABSENT, b""),
        }
        self
    }

    /// Adds the body as a part, for senders whose id alone does not tell events apart.
    #[must_use]
    pub fn and_body(self) -> Self {
        Self { needs_body: true, ..self }
    }

    /// Leaves these top-level members out wherever the body is a part, since retries change them.
    #[must_use]
    pub fn ignoring(self, members: &'static [&'static str]) -> Self {
        Self { ignored: members, ..self }
    }

    /// Names the id to show and to search by, where that is not the first part. It is not a part.
    #[must_use]
    pub fn with_id(mut self, id: Option<Field<'_>>) -> Self {
        self.id = id.and_then(|field| field.to_text());
        self
    }

    /// Names the event's type, for filters and the handler. It is not a part.
    #[must_use]
    pub fn with_type(mut self, event_type: Option<Field<'_>>) -> Self {
        self.event_type = event_type.and_then(|field| field.to_text());
        self
    }

    /// Names the event's own time: RFC 3339, or Unix seconds or milliseconds. It is not a part.
    #[must_use]
    pub fn with_time(mut self, time: Option<Field<'_>>) -> Self {
        self.time = time.and_then(|field| field.to_time());
        self
    }

    /// The sender's id for the event.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The event's type.
    pub fn event_type(&self) -> Option<&str> {
        self.event_type.as_deref()
    }

    /// When the event happened, according to the sender.
    pub fn time(&self) -> Option<SystemTime> {
        self.time
    }

    /// The idempotency key of this event at one endpoint, route template and tenant.
    pub fn key(&self, endpoint: &str, route: Option<&str>, tenant: Option<&str>) -> Key {
        Key::within(self.parts.clone(), [Some(endpoint), route, tenant])
    }

    /// Keeps it apart from every identity whose id is the same text in a body.
    pub(crate) fn of_header(mut self) -> Self {
        frame(&mut self.parts, HEADER, b"");
        self
    }

    pub(crate) fn complete(mut self, body: &[u8]) -> Self {
        if !self.needs_body {
            return self;
        }
        match (!self.ignored.is_empty()).then(|| json::Object::parse(body)).flatten() {
            Some(object) => {
                for text in object.without(self.ignored).members().flat_map(<[&str; 2]>::from) {
                    frame(&mut self.parts, MEMBER, text.as_bytes());
                }
            }
            None => frame(&mut self.parts, BODY, body),
        }
        self
    }
}

// Frame tags, beside those of `field::Kind`. Stored keys depend on them.
const ABSENT: u8 = 0;
const BODY: u8 = 4;
const SCOPE: u8 = 5;
const HEADER: u8 = 6;
const ENTITY: u8 = 7;
const MEMBER: u8 = 8;

fn frame(hash: &mut Sha256, tag: u8, bytes: &[u8]) {
    hash.update([tag]);
    hash.update((bytes.len() as u64).to_be_bytes());
    hash.update(bytes);
}

/// An event's idempotency key: the same for every copy, retry and replay of the event.
///
/// It prints and parses as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// The hash that stands for an entity in a store or, without one, for its tenant. No event has it.
    pub fn of_entity(endpoint: &str, tenant: Option<&str>, entity: Option<&str>) -> Self {
        let mut hash = Sha256::new();
        frame(&mut hash, ENTITY, b"");
        Self::within(hash, [Some(endpoint), tenant, entity])
    }

    fn within(mut hash: Sha256, scopes: [Option<&str>; 3]) -> Self {
        for scope in scopes {
            frame(&mut hash, scope.map_or(ABSENT, |_| SCOPE), scope.unwrap_or_default().as_bytes());
        }
        let digest = hash.finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

impl FromStr for Key {
    type Err = ParseKeyError;

    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| ParseKeyError)
    }
}

/// Text that is not a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event's key is 32 hex digits")]
#[non_exhaustive]
pub struct ParseKeyError;
