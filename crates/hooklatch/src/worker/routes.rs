//! The router that a worker calls.

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tower::{Service, ServiceExt};

/// Gives the router's status, or `None` for an error.
pub(super) type Caller =
    Box<dyn Fn(Request<Full<Bytes>>) -> BoxFuture<'static, Option<StatusCode>> + Send + Sync>;

/// What a [`Worker`](crate::Worker) calls: an axum router that has its state, or any tower service
/// of `Request<Full<Bytes>>` that is `Clone`, `Send` and `Sync`.
#[diagnostic::on_unimplemented(
    message = "the worker cannot call `{Self}`",
    note = "for an axum router, call `.with_state(..)` on it first",
    note = "any other service must take `Request<Full<Bytes>>`, and be `Clone + Send + Sync`"
)]
pub trait Routes: Sized + Send + Sync + 'static {
    /// No other crate can name the token, so none can call or implement this.
    #[doc(hidden)]
    fn into_caller(self, token: Private) -> Caller;
}

#[derive(Debug)]
pub struct Private;

#[diagnostic::do_not_recommend]
impl<S, B> Routes for S
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    fn into_caller(self, _: Private) -> Caller {
        // An axum router applies its layers when it gets its state, and else for every request.
        // Applying them now puts their limits in force before the first claim.
        #[cfg(feature = "axum")]
        if let Some(router) = (&self as &dyn std::any::Any).downcast_ref::<axum::Router>() {
            return caller(router.clone().with_state::<()>(()));
        }
        caller(self)
    }
}

fn caller<S, B>(service: S) -> Caller
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    Box::new(move |request| {
        let response = service.clone().oneshot(request);
        async move { response.await.ok().map(|response| response.status()) }.boxed()
    })
}
