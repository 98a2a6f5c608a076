//! Where deliveries go: one attempt, to a service or a URL.

#[cfg(feature = "url")]
use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::{BoxFuture, FutureExt};
use hooklatch::Verifier;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::{Service, ServiceExt};

use crate::Message;

/// Senders keep this many characters of a response.
const KEPT_CHARS: usize = 1000;

type Transport = dyn Fn(Request<Full<Bytes>>) -> BoxFuture<'static, Answer> + Send + Sync;

/// An endpoint as a sender knows it: an address and a secret.
#[derive(Clone)]
pub struct Target {
    verifier: Verifier,
    uri: String,
    transport: Arc<Transport>,
    types: Option<Vec<String>>,
}

/// How one attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With a status, and the first 1,000 characters of the body.
    Response(StatusCode, String),
    /// With no response, for this reason: a timeout, or a connection error.
    Failed(String),
}

impl Target {
    /// A tower service such as an axum router, called in process at `path`.
    pub fn service<S, B>(verifier: &Verifier, service: S, path: &str) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: fmt::Display,
        B: Body<Data: Send> + Send + 'static,
    {
        Self::new(verifier, path, move |request| {
            // A handler that panics drops its connection, as far as a sender can tell.
            let called =
                AssertUnwindSafe(service.clone().oneshot(request)).catch_unwind().map(|called| {
                    called
                        .map_err(|_| "the service panicked".to_owned())?
                        .map_err(|error| error.to_string())
                });
            Answer::of(called).boxed()
        })
    }

    /// An `http://` or `https://` URL. Like a real sender, it follows no redirect.
    #[cfg(feature = "url")]
    pub fn url(verifier: &Verifier, url: &str) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let url =
            reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the URL must look like http://HOST:PORT/PATH")?;
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // Loading the system's certificates is slow, and fails where there are none.
        let client =
            if url.scheme() == "http" { client.tls_certs_only([]) } else { client }.build()?;
        let target =
            format!("{}{}", url.path(), url.query().map_or(String::new(), |q| format!("?{q}")));
        Ok(Self::new(verifier, &target, move |request| {
            let ((parts, body), mut url) = (request.into_parts(), url.clone());
            url.set_query(parts.uri.query());
            let sent =
                client.post(url).headers(parts.headers).body(reqwest::Body::wrap(body)).send();
            Answer::of(sent.map(|sent| {
                sent.map(Response::from).map_err(|error| root_cause(&error.without_url()))
            }))
            .boxed()
        }))
    }

    /// Subscribes it to these event types only. By default it gets all.
    #[must_use]
    pub fn only(self, types: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { types: Some(types.into_iter().map(Into::into).collect()), ..self }
    }

    /// Signs `message` and makes one attempt, within the sender's timeout.
    pub async fn send(&self, message: &Message) -> Answer {
        let uri = self.uri.parse().map_err(|_| "the URI is invalid".to_owned());
        let sign = |uri| message.sign(&self.verifier, &uri).map_err(|error| error.to_string());
        let request = match uri.and_then(sign) {
            Ok(request) => request,
            Err(error) => return Answer::Failed(error),
        };
        let limit = self.verifier.provider().timeout();
        let answer = tokio::time::timeout(limit, (self.transport)(request)).await;
        answer.unwrap_or_else(|_| Answer::Failed(format!("timed out after {limit:?}")))
    }

    pub(super) fn wants(&self, message: &Message) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&message.event_type))
    }

    fn new(
        verifier: &Verifier,
        uri: &str,
        transport: impl Fn(Request<Full<Bytes>>) -> BoxFuture<'static, Answer> + Send + Sync + 'static,
    ) -> Self {
        Self {
            verifier: verifier.clone(),
            uri: uri.into(),
            transport: Arc::new(transport),
            types: None,
        }
    }
}

impl Answer {
    /// The response's status, if there was one.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Response(status, _) => Some(*status),
            Self::Failed(_) => None,
        }
    }

    /// Whether it is a 2xx.
    pub fn is_success(&self) -> bool {
        self.status().is_some_and(|status| status.is_success())
    }

    pub(crate) async fn of(
        response: impl Future<Output = Result<Response<impl Body>, String>>,
    ) -> Self {
        let (parts, body) = match response.await {
            Ok(response) => response.into_parts(),
            Err(error) => return Self::Failed(error),
        };
        let (mut body, mut bytes) = (pin!(body), Vec::new());
        while bytes.len() < 4 * KEPT_CHARS {
            let Some(Ok(frame)) = body.frame().await else { break };
            frame.into_data().into_iter().for_each(|chunk| bytes.put(chunk.take(4 * KEPT_CHARS)));
        }
        Self::Response(
            parts.status,
            String::from_utf8_lossy(&bytes).chars().take(KEPT_CHARS).collect(),
        )
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("verifier", &self.verifier).finish_non_exhaustive()
    }
}

#[cfg(feature = "url")]
fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
