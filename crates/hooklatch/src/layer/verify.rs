//! The layer that only verifies.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{Either, Full};
use tower::{Layer, Service, ServiceExt};
use tracing::Instrument;

use super::answer::Answer;
use super::gate::{Authentic, Events, Gate};
use super::route;
use super::secrets::{IntoSecrets, Secrets};
use super::uploads::Uploads;
use crate::monitor::Monitor;

/// Verifies deliveries and passes them on, for handlers that must answer the sender themselves.
///
/// It answers handshakes and refusals as [`InboxLayer`](crate::InboxLayer) does, and gives the
/// handler an [`Event`](crate::Event). **Nothing is stored, deduped, split or retried.**
///
/// ```
/// use axum::{Router, routing::post};
/// use hooklatch::{Provider, VerifyLayer};
///
/// let commands: Router = Router::new()
///     .route("/slack/command", post(async || "On it."))
///     .route_layer(VerifyLayer::new("slack-command", Provider::slack().secret("s3cret")?));
/// # Ok::<(), hooklatch::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct VerifyLayer(Arc<Config>);

struct Config {
    monitor: Monitor,
    secrets: Secrets,
    uploads: Uploads,
}

/// The service that [`VerifyLayer`] makes.
#[derive(Clone, Debug)]
pub struct VerifyService<S> {
    layer: VerifyLayer,
    inner: S,
}

impl VerifyLayer {
    /// `endpoint` names it in keys, logs and metrics. `secrets` is a [`Verifier`](crate::Verifier),
    /// or [`Secrets::per_tenant`].
    pub fn new(endpoint: &str, secrets: impl IntoSecrets) -> Self {
        let secrets = secrets.into_secrets();
        let monitor = Monitor::new(endpoint, secrets.provider().failure_limit());
        Self(Arc::new(Config { monitor, secrets, uploads: Uploads::default() }))
    }
}

impl<S> Layer<S> for VerifyLayer {
    type Service = VerifyService<S>;

    fn layer(&self, inner: S) -> VerifyService<S> {
        VerifyService { layer: self.clone(), inner }
    }
}

impl<S, B, R> Service<Request<B>> for VerifyService<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    B: Body<Data: Send> + Send + 'static,
{
    type Response = Response<Either<R, Full<Bytes>>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    /// Always ready: the inner service is asked only once a request has proved authentic.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (config, inner) = (self.layer.0.clone(), self.inner.clone());
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let mut gate = Gate::new(&config.monitor, &config.secrets);
            let mut upload = gate.upload(&config.uploads);
            let passed = gate.pass(&mut upload, &mut parts, body).await;
            drop(upload);
            let Authentic { key, head, body, .. } = match passed {
                Ok(Events::One(authentic)) => authentic,
                Ok(Events::Batch(_)) => unreachable!("this gate does not split"),
                Err(answer) => return Ok(answer.map(Either::Right)),
            };
            let event = gate.event(key, head);
            gate.record(Answer::Verified, Some(&event));
            let span = event.span();
            parts.extensions.insert(event);
            let mut request = Request::from_parts(parts, Full::new(body));
            route::lift_body_limit(&mut request);
            Ok(inner.oneshot(request).instrument(span).await?.map(Either::Left))
        })
    }
}

impl fmt::Debug for VerifyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifyLayer")
            .field("endpoint", &self.0.monitor.name)
            .finish_non_exhaustive()
    }
}
