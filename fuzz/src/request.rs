//! A whole request through the layer: it is handled once if it verifies, and never otherwise.
//!
//! If the first byte's top bit is set, the request is signed before it is sent.

use std::sync::mpsc;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::{Router, routing::post};
use hooklatch::{Inbox, MemoryStore};
use tower::ServiceExt;

use crate::{SECRET, block_on, delivery, provider};

const BODY_LIMIT: usize = 512;

pub fn check(input: &[u8]) {
    let Some((choice, mut headers, body)) = delivery(input) else { return };
    let verifier = provider(choice & 0x7f).with_body_limit(BODY_LIMIT).secret(SECRET).unwrap();
    if choice & 0x80 != 0 {
        headers.extend(verifier.sign("msg_1", body).unwrap());
    }
    let is_authentic = verifier.verify(&headers, body).is_ok();
    assert!(choice & 0x80 != 0 || !is_authentic, "a request that was never signed verifies");
    let is_handshake = verifier.handshake(&headers, body).is_some();
    let is_event = body.len() <= BODY_LIMIT && is_authentic && !is_handshake;

    block_on(async {
        let ((inbox, worker), (handled, runs)) = (Inbox::new(MemoryStore::new()), mpsc::channel());
        let handler = async move |body: Bytes| handled.send(body).unwrap();
        let app =
            Router::new().route("/", post(handler)).route_layer(inbox.layer("e", verifier.clone()));
        worker.spawn(app.clone());
        for word in ["accepted", "duplicate"] {
            let mut request = Request::post("/").body(Body::from(body.to_vec())).unwrap();
            *request.headers_mut() = headers.clone();
            let (parts, answer) = app.clone().oneshot(request).await.unwrap().into_parts();
            let status = if body.len() > BODY_LIMIT {
                413
            } else if is_authentic || is_handshake {
                200
            } else {
                401
            };
            assert_eq!(parts.status, status);
            assert!(!is_event || to_bytes(answer, 100).await.unwrap() == word);
        }
        inbox.idle().await.unwrap();
        assert_eq!(
            runs.try_iter().collect::<Vec<Bytes>>(),
            Vec::from_iter(is_event.then_some(body))
        );
    });
}
