//! Events that no sender has sent, for tests.

use std::time::SystemTime;

use hooklatch_providers::{Field, Identity};

use super::{Event, HeadWriter, Tag};

/// Makes an `Event`, to call a handler with in a unit test.
///
/// Two with the same endpoint, tenant and id have the same key.
#[derive(Clone, Debug)]
#[must_use]
pub struct EventBuilder {
    id: String,
    endpoint: String,
    event_type: Option<String>,
    tenant: Option<String>,
    entity: Option<String>,
    occurred_at: Option<SystemTime>,
    attempt: u32,
    is_stale: bool,
}

impl EventBuilder {
    /// The first attempt at an event with this id, at the endpoint `test`.
    pub fn new(id: impl Into<String>) -> Self {
        let (event_type, tenant, entity, occurred_at, is_stale) = Default::default();
        let (id, endpoint) = (id.into(), "test".into());
        Self { id, endpoint, event_type, tenant, entity, occurred_at, attempt: 1, is_stale }
    }

    /// Sets the name of its layer.
    pub fn endpoint(self, name: impl Into<String>) -> Self {
        Self { endpoint: name.into(), ..self }
    }

    /// Sets its type.
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// Sets its tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Sets what it is about.
    pub fn entity(self, entity: impl Into<String>) -> Self {
        Self { entity: Some(entity.into()), ..self }
    }

    /// Sets the sender's time for it.
    pub fn occurred_at(self, time: SystemTime) -> Self {
        Self { occurred_at: Some(time), ..self }
    }

    /// Sets which attempt this is, from 1.
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Says that a later event about its entity is done.
    pub fn stale(self) -> Self {
        Self { is_stale: true, ..self }
    }

    /// The event, received now.
    pub fn build(self) -> Event {
        let Self { id, endpoint, event_type, tenant, entity, occurred_at, attempt, is_stale } =
            self;
        let key = Identity::new(Field::text(&*id)).key(&endpoint, None, tenant.as_deref());
        let mut head = HeadWriter::new(SystemTime::now());
        head.time(Tag::OccurredAt, occurred_at);
        let texts = [
            (Tag::Id, Some(id)),
            (Tag::Type, event_type),
            (Tag::Tenant, tenant),
            (Tag::Entity, entity),
        ];
        texts.iter().for_each(|(tag, text)| head.text(*tag, text.as_deref()));
        Event { endpoint: endpoint.into(), key, attempt, token: 0, is_stale, head: head.finish() }
    }
}
