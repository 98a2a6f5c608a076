//! The senders, each as its own documents describe it.

mod batches;
mod captures;
mod cases;
mod custom;
mod handshakes;
mod manual;
mod oracles;
mod programs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use hooklatch::store::Store;
use hooklatch::{Delivery, Event, Inbox, InboxLayer, MemoryStore, Provider, Verifier};
use hooklatch_testkit::{idle, test_secret};
use http::{HeaderMap, Request};
use http_body_util::Full;
use tokio::sync::watch;

use crate::rig::call;

const ORIGIN: &str = "https://hooks.example.com";
const PATH: &str = "/hook";

fn provider(name: &str) -> Provider {
    let found = Provider::all().into_iter().find(|provider| provider.name() == name);
    found.expect(name).with_public_url(ORIGIN)
}

fn verifier(provider: Provider) -> Verifier {
    provider.clone().secret(test_secret(&provider)).unwrap()
}

/// One sender's route, on a clock that the test moves.
struct Hook {
    verifier: Verifier,
    inbox: Inbox,
    app: Router,
    handled: watch::Sender<Vec<(Event, HeaderMap, Bytes)>>,
    seconds: Arc<AtomicU64>,
}

impl Hook {
    fn new(name: &str) -> Self {
        Self::with(provider(name), MemoryStore::new(), |layer| layer)
    }

    /// Its handler fails the first attempt at a body with the word `flaky`.
    fn with(provider: Provider, store: impl Store, tune: fn(InboxLayer) -> InboxLayer) -> Self {
        let seconds = Arc::new(AtomicU64::new(1_800_000_000));
        let clock = seconds.clone();
        let verifier = verifier(provider.with_clock(move || {
            SystemTime::UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::Relaxed))
        }));
        let ((inbox, worker), handled) = (Inbox::new(store), watch::Sender::new(Vec::new()));
        let log = handled.clone();
        let handler = async move |event: Event, headers: HeaderMap, body: Bytes| {
            let fails = event.attempt() == 1 && body.windows(5).any(|word| word == b"flaky");
            log.send_modify(|all| all.push((event, headers, body)));
            if fails { Err(http::StatusCode::BAD_GATEWAY) } else { Ok(()) }
        };
        let layer = inbox.layer("hook", verifier.clone());
        let layer = layer.one_at_a_time(|delivery: &Delivery| delivery.entity()).unwrap();
        let app = Router::new()
            .route(PATH, post(handler.clone()))
            .route("/other", post(handler))
            .route_layer(tune(layer));
        worker.spawn(app.clone());
        Self { verifier, inbox, app, handled, seconds }
    }

    fn wait(&self, time: Duration) {
        self.seconds.fetch_add(time.as_secs(), Ordering::Relaxed);
    }

    fn sign(&self, id: &str, body: &str) -> Request<Vec<u8>> {
        self.verifier.sign_request(id, &PATH.parse().unwrap(), body).unwrap()
    }

    /// The status and the body, as in `200 accepted`.
    async fn send(&self, request: Request<Vec<u8>>) -> String {
        call(&self.app, request.map(Full::<Bytes>::from)).await
    }

    async fn post(&self, body: &str) -> String {
        self.send(self.sign("id", body)).await
    }

    /// Each run so far, once all are over.
    async fn runs(&self) -> Vec<(Event, HeaderMap, Bytes)> {
        idle(&self.inbox).await;
        self.handled.borrow().clone()
    }

    async fn bodies(&self) -> Vec<String> {
        let runs = self.runs().await.into_iter();
        let mut bodies: Vec<String> =
            runs.map(|(.., body)| String::from_utf8(body.into()).unwrap()).collect();
        bodies.sort();
        bodies
    }
}

/// `request` with a piece of its body replaced, and its signature as it was.
#[track_caller]
fn altered(request: &Request<Vec<u8>>, from: &str, to: &str) -> Request<Vec<u8>> {
    let body = str::from_utf8(request.body()).unwrap();
    assert!(body.contains(from), "{from} is not in {body}");
    request.clone().map(|_| body.replacen(from, to, 1).into())
}

fn with_header(mut request: Request<Vec<u8>>, name: &str, value: &str) -> Request<Vec<u8>> {
    request.headers_mut().insert(name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap());
    request
}
