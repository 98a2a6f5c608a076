//! The extension on a request that the service itself has made, for `Inbox::submit`.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use hooklatch_providers::{ConfigError, Verifier};
use http::request::Parts;
use http::{HeaderName, Request};

use super::answer::{Answer, Rejection};
use super::route;
use crate::commit::Writer;
use crate::event::Event;
use crate::store::{State, in_time};

/// Why a [submitted](crate::Inbox::submit) event was not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// The layer refused it, as it would have refused its webhook.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The sender puts the event's id in this header, and the request lacks it.
    #[error("it needs its id in the header {0}")]
    MissingId(HeaderName),
    /// The provider's secret cannot sign, or cannot sign this id.
    #[error("it cannot be signed as its sender would: {0}")]
    Unsignable(#[from] ConfigError),
    /// The request does not lead to a layer of this inbox.
    #[error("its path does not lead to a layer of this inbox")]
    NoLayer,
}

/// Its type is private, so no request from outside has one.
#[derive(Clone)]
pub(crate) struct Submission {
    writer: Arc<Writer>,
    /// The first report stands.
    report: Arc<OnceLock<Result<Answer, SubmitError>>>,
}

impl Submission {
    pub(crate) fn new(writer: Arc<Writer>) -> Self {
        Self { writer, report: Arc::default() }
    }

    pub(crate) fn report(&self) -> Result<Answer, SubmitError> {
        self.report.get().cloned().unwrap_or(Err(SubmitError::NoLayer))
    }

    pub(super) fn is_for(&self, writer: &Arc<Writer>) -> bool {
        Arc::ptr_eq(&self.writer, writer)
    }

    /// Signs it as its sender would, so that the request takes the very path that a webhook does.
    pub(super) fn sign(&self, verifier: &Verifier, parts: &mut Parts, body: &mut Bytes) {
        let names = verifier.provider().scheme().id_headers();
        let id = names.iter().find_map(|name| parts.headers.get(name)?.to_str().ok());
        let signed = match (id.unwrap_or_default(), names) {
            ("", [name, ..]) => Err(SubmitError::MissingId(name.clone())),
            (id, _) => {
                verifier.sign_request(id, route::full_uri(parts), &**body).map_err(Into::into)
            }
        };
        match signed.map(Request::into_parts) {
            Ok((signed, signed_body)) => {
                parts.headers.extend(signed.headers);
                route::set_full_uri(parts, signed.uri);
                *body = signed_body.into();
            }
            Err(error) => {
                // Then nothing verifies, whatever signature the request came with.
                (parts.headers, *body) = Default::default();
                let _ = self.report.set(Err(error));
            }
        }
    }

    /// A gap can be filled long after, when history has the event and its key has expired.
    pub(super) async fn is_kept(&self, endpoint: &str, event: &Event) -> Result<bool, Rejection> {
        for partition in self.writer.partitions_for(event.key) {
            let row = in_time(self.writer.store.get(partition, endpoint, event.key)).await;
            if row.or(Err(Rejection::StoreUnavailable))?.is_some_and(|row| row.state == State::Done)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn answer(&self, answer: Result<Answer, Rejection>) {
        let _ = self.report.set(answer.map_err(Into::into));
    }
}
