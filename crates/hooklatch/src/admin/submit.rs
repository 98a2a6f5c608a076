//! Storing an event that did not come as a webhook.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use tower::{Service, ServiceExt};

use crate::inbox::Inbox;
use crate::layer::{Answer, Submission, SubmitError};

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

impl Inbox {
    /// Stores an event that you have fetched from the sender's API, to fill a gap. **It is trusted.**
    ///
    /// `request` is its webhook, less the signature. It goes through `router`, the one that the worker
    /// has, and so gets that webhook's key, tenant and entity. Give it the headers that the key is made
    /// of: the id, if the sender puts that in a header, and GitHub's and Shopify's type.
    ///
    /// It is a duplicate while its key is remembered, or while it is [kept](crate::InboxLayer::keep).
    /// Where a key depends on the whole body, only the very same bytes are one.
    pub async fn submit<B>(
        &self,
        router: impl Service<Request<Full<Bytes>>, Response = Response<B>>,
        request: Request<impl Into<Bytes>>,
    ) -> Result<Submitted, SubmitError> {
        let submission = Submission::new(self.writer.clone());
        let mut request = request.map(|body| Full::new(body.into()));
        request
            .headers_mut()
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        request.extensions_mut().insert(submission.clone());
        // Only the layer's report counts, since the answer could be a fallback's.
        drop(router.oneshot(request).await);
        Ok(match submission.report()? {
            Answer::Accepted | Answer::Spooled => Submitted::Accepted,
            Answer::Duplicate => Submitted::Duplicate,
            _ => Submitted::Ignored,
        })
    }
}
