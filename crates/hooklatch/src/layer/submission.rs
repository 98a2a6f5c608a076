//! The extension on a request that the service itself has made, for `Inbox::submit`.

use std::sync::{Arc, OnceLock};

use hooklatch_providers::{ConfigError, Verifier};
use http::HeaderMap;

use super::answer::{Answer, Rejection};
use crate::commit::Writer;

/// The layer's answer, unless the request could not be signed.
type Report = Result<Result<Answer, Rejection>, ConfigError>;

/// Its type is private, so no request from outside has one.
#[derive(Clone)]
pub(crate) struct Submission(Arc<(Arc<Writer>, String, OnceLock<Report>)>);

impl Submission {
    pub(crate) fn new(writer: Arc<Writer>, id: &str) -> Self {
        Self(Arc::new((writer, id.into(), OnceLock::new())))
    }

    pub(crate) fn report(&self) -> Option<Report> {
        self.0.2.get().cloned()
    }

    pub(super) fn is_for(&self, writer: &Arc<Writer>) -> bool {
        Arc::ptr_eq(&self.0.0, writer)
    }

    /// The sender's headers, so that the request takes the very path that a webhook does.
    pub(super) fn sign(&self, verifier: &Verifier, body: &[u8]) -> HeaderMap {
        verifier.sign(&self.0.1, body).map_err(|error| self.0.2.set(Err(error))).unwrap_or_default()
    }

    pub(super) fn answer(&self, answer: Result<Answer, Rejection>) {
        let _ = self.0.2.set(Ok(answer));
    }
}
