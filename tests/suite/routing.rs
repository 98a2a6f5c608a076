//! The rebuilt request, on axum and on plain hyper.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Extension, Json, Router};
use bytes::Bytes;
use hooklatch::{Event, Inbox, MemoryStore, Provider, SqliteStore, VerifyLayer};
use hooklatch_testkit::{idle, signed};
use hooklatch_tests::client;
use hooklatch_tests::load::{SECRET, fanvue, message};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tower::Layer;

use crate::rig::*;

#[tokio::test]
async fn extractors_work_on_a_nested_route_after_a_restart() {
    type Seen = (Event, String, HashMap<String, String>, u8, HeaderMap, Value);
    async fn handler(
        (State(seen), Path(tenant)): (State<UnboundedSender<Seen>>, Path<String>),
        (Query(query), Extension(extension)): (Query<HashMap<String, String>>, Extension<u8>),
        (event, headers): (Event, HeaderMap),
        Json(body): Json<Value>,
    ) {
        seen.send((event, tenant, query, extension, headers, body)).unwrap();
    }
    let (directory, (seen, mut runs)) = (tempfile::tempdir().unwrap(), unbounded_channel());
    let received_at = UNIX_EPOCH + Duration::new(1_800_000_000, 5);
    let verifier = Provider::fanvue().with_clock(move || received_at).secret(SECRET).unwrap();
    let start = async || {
        let (inbox, worker) =
            Inbox::new(SqliteStore::open(directory.path().join("db")).await.unwrap());
        let inner = Router::new()
            .route("/{tenant}", post(handler))
            .route_layer(inbox.layer("fanvue", verifier.clone()).keep_headers(["X-Passkit"]));
        (
            Router::new().nest("/hooks", inner).layer(Extension(7_u8)).with_state(seen.clone()),
            worker,
        )
    };

    let (app, worker) = start().await;
    let worker = worker.accept_only();
    let mut request =
        signed(&verifier, "/hooks/a%20b?x=1", r#"{"id":"1","type":"t","timestamp":1700000000}"#);
    let credentials = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-api-key",
        "x-auth-token",
        "cf-access-jwt-assertion",
        "x-amzn-oidc-data",
    ];
    for name in credentials.into_iter().chain(["x-event-key", "x-event-key", "x-passkit"]) {
        request.headers_mut().append(name, "hush".parse().unwrap());
    }
    assert_eq!(call(&app, request).await, "200 accepted");
    worker.shutdown().await.unwrap();

    let (app, worker) = start().await;
    worker.spawn(app);
    let (event, tenant, query, extension, headers, body) = runs.recv().await.unwrap();
    assert_eq!((&*tenant, &*query["x"], extension, &body["id"]), ("a b", "1", 7, &"1".into()));
    assert_eq!(
        (event.endpoint(), event.id(), event.event_type(), event.tenant()),
        ("fanvue", Some("1"), Some("t"), None)
    );
    assert_eq!((event.attempt(), event.received_at()), (1, received_at));
    assert_eq!(event.occurred_at(), Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000)));
    assert_eq!(headers.get_all("x-event-key").iter().count(), 2);
    assert!(headers.contains_key("x-passkit"));
    assert!(credentials.iter().all(|name| !headers.contains_key(*name)), "{headers:?}");
}

#[tokio::test(start_paused = true)]
async fn the_key_has_the_route_but_not_the_path_or_query() {
    let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
    let app = Router::new().route("/a/{any}", runs.route(succeed)).route("/b", runs.route(succeed));
    let app = app.route_layer(inbox.layer("fanvue", fanvue()));
    worker.spawn(app.clone());
    for (path, expected) in
        [("/a/1", "200 accepted"), ("/a/2?x=1", "200 duplicate"), ("/b", "200 accepted")]
    {
        assert_eq!(call(&app, message(1).request(&fanvue(), path)).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn renaming_a_path_parameter_changes_no_key() {
    let store = MemoryStore::new();
    for (route, expected) in
        [("/a/{creator}", "200 accepted"), ("/a/{creator_id}", "200 duplicate")]
    {
        let (inbox, worker) = Inbox::new(store.clone());
        let app = Router::new()
            .route(route, post(async || ()))
            .route_layer(inbox.layer("fanvue", fanvue()));
        worker.spawn(app.clone());
        assert_eq!(call(&app, message(1).request(&fanvue(), "/a/ada")).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_over_the_extractors_limit_is_handled() {
    let (inbox, worker) = Inbox::new(MemoryStore::new());
    let verifier = Provider::fanvue().with_body_limit(4 << 20).secret(SECRET).unwrap();
    let handler = async |Json(text): Json<String>| assert_eq!(text.len(), 3 << 20);
    let app = Router::new()
        .route(PATH, post(handler))
        .route_layer(inbox.layer("fanvue", verifier.clone()));
    worker.spawn(app.clone());
    assert_eq!(
        call(&app, signed(&verifier, PATH, format!("\"{}\"", "x".repeat(3 << 20)))).await,
        "200 accepted"
    );
    assert_eq!(idle(&inbox).await.done, 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_misses_its_layer_is_never_done() {
    type Wrong = fn(&Inbox) -> Router;
    // With the attempts that it gets: a 2xx may have run the handler, and is not retried.
    let wrong_routers: [(Wrong, u32); 7] = [
        (|_| Router::new(), 2),
        (|_| Router::new().fallback(async || "fine"), 1),
        (|_| Router::new().route(PATH, post(async || "fine")), 1),
        (|_| Router::new().route(PATH, post(async |_: Event| "fine")), 2),
        (|inbox| Router::new().fallback(async || "fine").layer(inbox.layer("fanvue", fanvue())), 2),
        (
            |inbox| {
                Router::new()
                    .route(PATH, post(async || "fine"))
                    .route_layer(inbox.layer("another", fanvue()))
            },
            2,
        ),
        (|_| Router::new().route(PATH, post(async || StatusCode::UNAUTHORIZED)), 2),
    ];
    for (wrong, attempts) in wrong_routers {
        take_log();
        let (inbox, worker) = Inbox::new(MemoryStore::new());
        let app = Router::new()
            .route(PATH, post(async || ()))
            .route_layer(inbox.layer("fanvue", fanvue()).max_attempts(2));
        worker.spawn(wrong(&inbox));
        assert_eq!(call(&app, delivery(1)).await, "200 accepted");
        let stats = idle(&inbox).await;
        assert_eq!(
            (
                stats.done,
                stats.dead,
                listed(&inbox, hooklatch::State::Dead).await[0].event.attempt()
            ),
            (0, 1, attempts)
        );
        let log = take_log();
        assert!(
            log.lines().any(|line| line.contains("ERROR")
                && line.contains(PATH)
                && line.contains("worker.spawn")),
            "{log}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_the_layer_is_named_as_a_cancellation() {
    let (inbox, worker) = Inbox::new(MemoryStore::new());
    let time_out = async |request: axum::extract::Request, next: axum::middleware::Next| {
        tokio::time::timeout(SECOND, next.run(request)).await.or(Err(StatusCode::REQUEST_TIMEOUT))
    };
    let app = Router::new()
        .route(PATH, Runs::default().route(hang))
        .route_layer(inbox.layer("fanvue", fanvue()).max_attempts(2))
        .layer(axum::middleware::from_fn(time_out));
    worker.spawn(app.clone());
    call(&app, delivery(1)).await;
    idle(&inbox).await;
    let dead = listed(&inbox, hooklatch::State::Dead).await.remove(0);
    let reason = dead.reason.unwrap();
    assert!(reason.contains("was cancelled") && reason.contains("408"), "{reason}");
    assert_eq!(dead.event.attempt(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_layers_clone_is_independent_and_limits_hold_from_the_first_claim() {
    let store = MemoryStore::new();
    let ((inbox, worker), runs) = (Inbox::new(store.clone()), Runs::default());
    let layer = inbox.layer("fanvue", fanvue());
    let _unused = layer.clone().concurrency(1).backlog_limit(1);
    let app = Router::new().route(PATH, runs.route(hang)).route_layer(layer);
    let worker = worker.spawn(app.clone());
    for number in 0..10 {
        assert_eq!(call(&app, delivery(number)).await, "200 accepted");
    }
    runs.wait_for(10).await;
    assert!(worker.shutdown().await.is_err());

    // This router is never served, and has no state.
    let next = Rig::on(store, |layer| layer.concurrency(3), hang);
    tokio::time::sleep(SECOND / 2).await;
    assert_eq!(next.runs.events().len(), 3);
}

#[tokio::test]
async fn many_connections_share_one_limit() {
    let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
    // Without `with_state`, axum applies the layer anew for each connection.
    let app = Router::new()
        .route(PATH, runs.route(hang))
        .route_layer(inbox.layer("fanvue", fanvue()).concurrency(3));
    worker.spawn(app.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    for number in 0..50 {
        assert_eq!(
            client::send(address, &client::delivery(&fanvue(), &message(number))).await.unwrap().0,
            200
        );
    }
    let stats = inbox.stats().await.unwrap().remove(0);
    assert_eq!((runs.wait_for(3).await.len(), stats.running, stats.waiting), (3, 3, 47));
}

#[tokio::test]
async fn it_works_on_plain_hyper() {
    let ((inbox, worker), (seen, mut runs)) = (Inbox::new(MemoryStore::new()), unbounded_channel());
    let handler = tower::service_fn(move |request: Request<Full<Bytes>>| {
        let seen = seen.clone();
        async move {
            let event: Event = request.extensions().get().cloned().unwrap();
            if event.attempt() == 1 {
                return Err("an error is retried");
            }
            seen.send((event, request.collect().await.unwrap().to_bytes())).unwrap();
            Ok(Response::new(String::new()))
        }
    });
    let service =
        inbox.layer("fanvue", fanvue()).backoff(Duration::ZERO, Duration::ZERO).layer(handler);
    worker.spawn(service.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, message) = (listener.local_addr().unwrap(), message(1));
    tokio::spawn(async move {
        let socket = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new()
            .serve_connection(socket, TowerToHyperService::new(service))
            .await
    });

    assert_eq!(
        client::send(address, &client::delivery(&fanvue(), &message)).await.unwrap(),
        (200, "accepted".into())
    );
    let (event, body) = runs.recv().await.unwrap();
    assert_eq!((event.id(), event.attempt(), body), (Some("1"), 2, message.body));
}

#[tokio::test]
async fn a_handler_sees_the_host_of_an_http_2_request() {
    let ((inbox, worker), (seen, mut runs)) = (Inbox::new(MemoryStore::new()), unbounded_channel());
    let handler = async move |headers: HeaderMap| seen.send(headers.get("host").cloned()).unwrap();
    let app = Router::new().route(PATH, post(handler)).route_layer(inbox.layer("fanvue", fanvue()));
    worker.spawn(app.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let socket = TokioIo::new(tokio::net::TcpStream::connect(address).await.unwrap());
    let (mut client, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let request = message(1).request(&fanvue(), &format!("http://{address}{PATH}"));
    assert_eq!(client.send_request(request).await.unwrap().status(), 200);
    assert_eq!(runs.recv().await.unwrap().unwrap(), address.to_string());
}

#[tokio::test]
async fn the_verify_only_layer_passes_authentic_requests_on() {
    let slack = Provider::slack().secret(SECRET).unwrap();
    let handler = async |event: Event, body: String| {
        (StatusCode::CREATED, format!("{} {body}", event.endpoint()))
    };
    let app = Router::new()
        .route("/command", post(handler))
        .route_layer(VerifyLayer::new("commands", slack.clone()));
    for _ in 0..2 {
        assert_eq!(call(&app, signed(&slack, "/command", "text=hi")).await, "201 commands text=hi");
    }
    assert_eq!(
        call(&app, signed(&slack, "/command", "text=hi").map(|_| Full::from("text=ho"))).await,
        "401 wrong_signature"
    );
    assert_eq!(
        call(&app, signed(&slack, "/command", r#"{"type":"url_verification","challenge":"c"}"#))
            .await,
        "200 c"
    );
    assert_eq!(
        call(&app, signed(&slack, "/command", vec![0; 3 << 20])).await,
        "413 body_too_large"
    );
}

#[tokio::test]
async fn the_extractor_without_a_layer_names_the_fix() {
    let answer =
        call(&Router::new().route(PATH, Runs::default().route(succeed)), delivery(1)).await;
    assert!(answer.starts_with("500") && answer.contains("route_layer"), "{answer}");
}
