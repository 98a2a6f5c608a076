//! Storing an event that did not come as a webhook.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Service, ServiceExt};

use crate::inbox::Inbox;
use crate::layer::{Answer, Rejection, Submission};

/// What became of a submitted event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Submitted {
    /// It is stored, and will be handled.
    Accepted,
    /// It had come already.
    Duplicate,
    /// Its type is outside the layer's [`only`](crate::InboxLayer::only), or it is a handshake.
    Ignored,
}

/// Why an event was not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// The layer refused it, as it would have refused its webhook.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The provider's secret cannot sign, or cannot sign this id.
    #[error("it cannot be signed as its sender would: {0}")]
    Unsignable(hooklatch_providers::ConfigError),
    /// The path is malformed, or does not lead to a layer of this inbox.
    #[error("its path does not lead to a layer of this inbox")]
    NoLayer,
}

impl Inbox {
    /// Stores an event that you have fetched from the sender's API, to fill a gap. **It is trusted.**
    ///
    /// It goes to `path` in `router`, the one that the worker has, and so gets the key, the tenant and
    /// the entity that its webhook would. `id` is for senders that put the id in a header. Where a
    /// key depends on the whole body, only the very same bytes count as a duplicate.
    pub async fn submit<B>(
        &self,
        router: impl Service<Request<Full<Bytes>>, Response = Response<B>>,
        path: &str,
        id: &str,
        body: impl Into<Bytes>,
    ) -> Result<Submitted, SubmitError> {
        let submission = Submission::new(self.writer.clone(), id);
        let request = Request::post(path)
            .header(CONTENT_TYPE, "application/json")
            .extension(submission.clone());
        let request = request.body(Full::new(body.into())).or(Err(SubmitError::NoLayer))?;
        // Only the layer's report counts, since the answer could be a fallback's.
        drop(router.oneshot(request).await);
        match submission.report().ok_or(SubmitError::NoLayer)? {
            Ok(Ok(Answer::Accepted | Answer::Spooled)) => Ok(Submitted::Accepted),
            Ok(Ok(Answer::Duplicate)) => Ok(Submitted::Duplicate),
            Ok(Ok(_)) => Ok(Submitted::Ignored),
            Ok(Err(rejection)) => Err(rejection.into()),
            Err(error) => Err(SubmitError::Unsignable(error)),
        }
    }
}
