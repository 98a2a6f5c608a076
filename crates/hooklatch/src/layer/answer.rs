//! Every answer that a sender can get.

use bytes::Bytes;
use hooklatch_providers::{Provider, Refusal};
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;

use crate::commit::Refused;

/// Why a request got a 2xx, or was passed on. A batch gets the first of these that any event has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Answer {
    Accepted,
    /// Accepted into the spool. The sender is not told of the difference.
    Spooled,
    Duplicate,
    Ignored,
    Handshake,
    Verified,
}

/// Why a request did not get a 2xx. Outer middleware finds it in the response's extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// 401: it is not authentic.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// 401: the resolver knows no such tenant.
    #[error("the resolver knows no such tenant")]
    UnknownTenant,
    /// 405: it is not a POST.
    #[error(
        "not a POST. If this is no webhook route, keep it out of the router that has the hooklatch layer"
    )]
    NotPost,
    /// 413: the body is over the provider's limit.
    #[error("the body is over the limit, which `Provider::with_body_limit` sets")]
    BodyTooLarge,
    /// 413: the batch has too many events, or they and their headers come to too many bytes.
    #[error("the batch has over 10,000 events, or over 96 MiB with each event's headers")]
    BatchTooLarge,
    /// 503: the body did not arrive whole and in time.
    #[error("the body did not arrive whole and in time")]
    BodyIncomplete,
    /// 503: too many bytes are being read, or are waiting for the store.
    #[error("too many bytes are being read, or are waiting for the store")]
    Overloaded,
    /// 503: the resolver failed, was too slow, or gave an unusable secret.
    #[error("the tenant's secrets could not be looked up in time")]
    LookupFailed,
    /// 503: the store is down, slow or unsafe.
    #[error("the store is down, slow or unsafe")]
    StoreUnavailable,
    /// 503: the backlog is at its limit, or the store has no space.
    #[error("the backlog is at its limit, or the store has no space")]
    StoreFull,
    /// 503: the store did not take it, and the spool is full.
    #[error("the store did not take it, and the spool is at its limit or its disk is full")]
    SpoolFull,
    /// 503: the worker was never started.
    #[error(
        "the worker has not been started: call `worker.spawn(router)` or `worker.accept_only()`"
    )]
    NoWorker,
    /// 503: the worker has been shut down.
    #[error("the worker has been shut down")]
    ShuttingDown,
}

impl Answer {
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::Accepted | Self::Spooled => "accepted",
            Self::Duplicate => "duplicate",
            Self::Ignored => "ignored",
            Self::Handshake => "handshake",
            Self::Verified => "verified",
        }
    }

    pub(super) fn response(self, provider: &Provider) -> Response<Full<Bytes>> {
        as_wanted(provider, plain(StatusCode::OK, self.code()))
    }
}

impl Rejection {
    /// The short, stable code that is the response's body and the metric's `reason`.
    pub fn code(self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::UnknownTenant => "unknown_tenant",
            Self::NotPost => "method_not_allowed",
            Self::BodyTooLarge => "body_too_large",
            Self::BatchTooLarge => "batch_too_large",
            Self::BodyIncomplete => "body_incomplete",
            Self::Overloaded => "overloaded",
            Self::LookupFailed => "lookup_failed",
            Self::StoreUnavailable => "store_unavailable",
            Self::StoreFull => "store_full",
            Self::SpoolFull => "spool_full",
            Self::NoWorker => "no_worker",
            Self::ShuttingDown => "shutting_down",
        }
    }

    /// The response's status. Our own trouble is never a 4xx, which some senders do not retry.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Refused(_) | Self::UnknownTenant => StatusCode::UNAUTHORIZED,
            Self::NotPost => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyTooLarge | Self::BatchTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub(super) fn response(self) -> Response<Full<Bytes>> {
        let mut response = plain(self.status(), self.code());
        if self == Self::NotPost {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        } else if self.status().is_server_error() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Refused> for Rejection {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::NotStarted => Self::NoWorker,
            Refused::ShuttingDown => Self::ShuttingDown,
        }
    }
}

/// `response`, or the reply that the sender wants in its place.
pub(super) fn as_wanted(
    provider: &Provider,
    response: Response<Full<Bytes>>,
) -> Response<Full<Bytes>> {
    let Some(wanted) = provider.reply(response.status()) else { return response };
    let mut wanted = wanted.clone().map(Full::from);
    wanted.extensions_mut().extend(response.into_parts().0.extensions);
    wanted
}

fn plain(status: StatusCode, text: &'static str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
    response
}
