use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tower::{Service, ServiceExt};

/// What a [`Worker`](crate::Worker) calls: an axum router that has its state, or any tower service
/// of `Request<Full<Bytes>>` that is `Clone`, `Send` and `Sync`.
#[diagnostic::on_unimplemented(
    message = "the worker cannot call `{Self}`",
    note = "for an axum router, call `.with_state(..)` on it first",
    note = "any other service must take `Request<Full<Bytes>>`, and be `Clone + Send + Sync`"
)]
pub trait Routes: Send + Sync + 'static {
    /// The response's status, or `None` for an error.
    #[doc(hidden)]
    fn status_of(&self, request: Request<Full<Bytes>>) -> BoxFuture<'static, Option<StatusCode>>;
}

#[diagnostic::do_not_recommend]
impl<S, B> Routes for S
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    fn status_of(&self, request: Request<Full<Bytes>>) -> BoxFuture<'static, Option<StatusCode>> {
        let response = self.clone().oneshot(request);
        async move { response.await.ok().map(|response| response.status()) }.boxed()
    }
}
