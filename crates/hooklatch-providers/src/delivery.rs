use std::borrow::Cow;
use std::fmt;

use crate::{BatchTooLarge, Field, Identity, Incoming, Proof, Provider};

/// An authentic delivery, or one event of it. Only a [`Verifier`](crate::Verifier) can make one.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub(crate) provider: &'a Provider,
    pub(crate) request: Incoming<'a>,
    pub(crate) proof: Proof,
    /// The request's body, or the part of it that is one event.
    pub(crate) body: &'a [u8],
}

/// The events that came in one delivery. There may be none.
pub struct Batch<'a> {
    whole: Delivery<'a>,
    bodies: Vec<Cow<'a, [u8]>>,
}

impl Batch<'_> {
    /// The most events that one may have.
    pub const MAX_EVENTS: usize = 10_000;

    /// Each event, with a body of its own.
    pub fn events(&self) -> impl ExactSizeIterator<Item = Delivery<'_>> {
        self.bodies.iter().map(|body| Delivery { body, ..self.whole })
    }
}

impl<'a> Delivery<'a> {
    /// Its events, if the sender has made it a batch.
    pub fn batch(&self) -> Result<Option<Batch<'a>>, BatchTooLarge> {
        let Some(split) = &self.provider.0.splitter else { return Ok(None) };
        let mut whole = *self;
        // That id is the batch's. As an event's, it would make them all one.
        whole.request.id = b"";
        match split(self)? {
            Some(bodies) if bodies.len() > Batch::MAX_EVENTS => Err(BatchTooLarge),
            bodies => Ok(bodies.map(|bodies| Batch { whole, bodies })),
        }
    }

    /// Applies the provider's identity rule. In a [`batch`](Self::batch), call it on each event.
    pub fn identity(&self) -> Identity {
        (self.provider.0.identify)(self).complete(self.body)
    }

    /// Applies the rule of hooklatch 0.1, to recognise a copy of an event that it stored.
    pub fn former_identity(&self) -> Identity {
        let rule = self.provider.0.former_rule;
        rule.map_or_else(|| self.identity(), |rule| rule(self).complete(self.body))
    }

    /// What this sender's events are usually about, such as the payment or the conversation.
    pub fn entity(&self) -> Option<String> {
        self.provider.0.entity.as_ref()?(self)?.to_text()
    }

    /// The named top-level members of a JSON body. Each call reads the whole body once.
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> [Option<Field<'a>>; N] {
        Field::members(self.body, names)
    }

    /// The value under these names in a JSON body, one for each level.
    pub fn at(&self, names: &[&str]) -> Option<Field<'a>> {
        Field::find(self.body, names)
    }

    /// The body as it was signed or, for an event of a batch, its own.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The value of the scheme's [id header](crate::Scheme::id_header). An event of a batch has none.
    pub fn id(&self) -> Option<Field<'a>> {
        Field::from_header(self.request.id, self.proof.covers_id)
    }

    /// When this attempt was signed, in Unix seconds, if the scheme signs a time.
    pub fn timestamp(&self) -> Option<u64> {
        self.proof.signed_at
    }

    /// A header. It is not signed, so whoever replays a delivery can change it.
    pub fn header(&self, name: &str) -> Option<Field<'a>> {
        Field::from_header(self.request.headers().get(name)?.as_bytes(), false)
    }

    /// Whether its signature [would fit any other body](Proof::single_use).
    pub fn is_single_use(&self) -> bool {
        self.proof.is_single_use
    }
}

impl fmt::Debug for Delivery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("provider", &self.provider.name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("events", &self.bodies.len()).finish_non_exhaustive()
    }
}
