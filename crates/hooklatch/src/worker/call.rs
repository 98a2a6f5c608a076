//! How the worker reaches a handler: a rebuilt request goes through the user's router, and the
//! layer that it arrives at runs the handler and reports back.
//!
//! Only that report counts. The router's own answer may come from a fallback.

use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tower::{Service, ServiceExt};

use crate::endpoint::Endpoint;
use crate::{BoxError, Event};

/// How much of a failed handler's answer is kept as the reason.
const EXCERPT_BYTES: usize = 1000;

/// The extension on a rebuilt request. Its type is private, so no request from outside has one.
#[derive(Clone)]
pub(crate) struct Call(Arc<Exchange>);

struct Exchange {
    endpoint: Arc<Endpoint>,
    routed: bool,
    body: Bytes,
    /// Only the layer hands it on, so a handler that takes it cannot run without one.
    event: Event,
    report: Mutex<Option<Result<(), Failure>>>,
}

/// Why an attempt failed.
pub(super) struct Failure {
    /// Our own words, safe to log.
    pub(super) summary: String,
    /// The handler's words. They may quote the payload, so they are stored and never logged.
    pub(super) detail: String,
    pub(super) is_final: bool,
}

impl Call {
    /// The request for one attempt at a stored event.
    pub(super) fn rebuild(
        endpoint: &Arc<Endpoint>,
        event: Event,
        (uri, headers): (Uri, HeaderMap),
        body: Bytes,
    ) -> (Self, Request<Full<Bytes>>) {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        let exchange = Exchange {
            endpoint: endpoint.clone(),
            routed: event.head.is_routed(),
            body,
            event,
            report: None.into(),
        };
        let call = Self(Arc::new(exchange));
        request.extensions_mut().insert(call.clone());
        (call, request)
    }

    /// Whether the layer of `endpoint` should run it. A layer can also wrap a router's fallback.
    pub(crate) fn is_for(&self, endpoint: &Arc<Endpoint>, is_routed: bool) -> bool {
        Arc::ptr_eq(&self.0.endpoint, endpoint) && (is_routed || !self.0.routed)
    }

    pub(crate) fn body(&self) -> Bytes {
        self.0.body.clone()
    }

    /// Runs the handler and reports its result. The response is for middleware on the way out.
    pub(crate) async fn run<S, R>(
        self,
        handler: S,
        mut request: Request<Full<Bytes>>,
    ) -> Response<Full<Bytes>>
    where
        S: Service<Request<Full<Bytes>>, Response = Response<R>, Error: Into<BoxError>>,
        R: Body,
    {
        request.extensions_mut().insert(self.0.event.clone());
        let (status, report) = match handler.oneshot(request).await.map_err(Into::into) {
            Ok(response) if response.status().is_success() => (response.status(), Ok(())),
            Ok(response) => {
                let status = response.status();
                let is_final = !(status.is_server_error() || matches!(status.as_u16(), 408 | 429));
                let hint = if matches!(status.as_u16(), 401 | 403) {
                    " (stored requests carry no credentials)"
                } else {
                    ""
                };
                let failure = Failure::new(format!("the handler answered {status}{hint}"));
                (
                    status,
                    Err(Failure {
                        is_final,
                        ..failure.with_detail(&excerpt(response.into_body()).await)
                    }),
                )
            }
            Err(error) => {
                let failure =
                    Failure::new("the handler returned an error").with_detail(&error.to_string());
                (StatusCode::INTERNAL_SERVER_ERROR, Err(failure))
            }
        };
        *self.0.report.lock() = Some(report);
        let mut response = Response::default();
        *response.status_mut() = status;
        response
    }

    /// What the layer reported, if the request reached it.
    pub(super) fn report(&self) -> Option<Result<(), Failure>> {
        self.0.report.lock().take()
    }
}

impl Failure {
    /// A failure that is worth another attempt.
    pub(super) fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), detail: String::new(), is_final: false }
    }

    pub(super) fn with_detail(self, detail: &str) -> Self {
        Self {
            detail: detail[..detail.floor_char_boundary(EXCERPT_BYTES)].trim().to_owned(),
            ..self
        }
    }

    pub(super) fn reason(&self) -> String {
        if self.detail.is_empty() {
            self.summary.clone()
        } else {
            format!("{}: {}", self.summary, self.detail)
        }
    }
}

async fn excerpt(body: impl Body) -> String {
    let mut body = pin!(body);
    let mut bytes: Vec<u8> = Vec::new();
    while bytes.len() < EXCERPT_BYTES {
        let Some(Ok(frame)) = body.frame().await else { break };
        if let Ok(chunk) = frame.into_data() {
            bytes.put(chunk.take(EXCERPT_BYTES));
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
