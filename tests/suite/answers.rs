//! Every answer that a sender can get.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hooklatch::{Inbox, MemoryStore, Provider, Refusal, Rejection};
use hooklatch_testkit::{Message, idle, signed};
use hooklatch_tests::load::{SECRET, fanvue, message};
use http::{Method, Request};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::rig::*;

fn streamed(chunks: impl stream::Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::from_stream(chunks.map(Ok::<_, Infallible>))
}

#[tokio::test(start_paused = true)]
async fn new_duplicate_and_unknown_events_get_200() {
    let rig = Rig::new();
    let bodies = [
        r#"{"id":"1","type":"no.such.type"}"#,
        r#"{"no":"id"}"#,
        r#"{"no":"id","n":2}"#,
        "not json",
        "",
    ];
    for expected in ["200 accepted", "200 duplicate"] {
        for body in bodies {
            assert_eq!(call(&rig.app, signed(&fanvue(), PATH, body)).await, expected, "{body}");
        }
        assert_eq!(idle(&rig.inbox).await.done, 5);
    }
    assert_eq!(rig.runs.attempts(), [1; 5]);
}

#[tokio::test(start_paused = true)]
async fn the_filter_ignores_other_types_and_keeps_untyped_events() {
    let rig = Rig::on(
        MemoryStore::new(),
        |layer| layer.only(["creator.payment.*", "*.paid", "a*b*c", "ping"]),
        succeed,
    );
    let kept = ["creator.payment.failed", "payout.paid", "a.b.c", "abc", "ping"]
        .map(|name| (name, "200 accepted"));
    let ignored =
        ["creator.payments", "payout.paid.late", "ac", "ping2"].map(|name| (name, "200 ignored"));
    for (name, expected) in kept.into_iter().chain(ignored) {
        let body = format!(r#"{{"id":"{name}","type":"{name}"}}"#);
        assert_eq!(call(&rig.app, signed(&fanvue(), PATH, body)).await, expected, "{name}");
    }
    assert_eq!(
        call(&rig.app, signed(&fanvue(), PATH, r#"{"eventId":"legacy"}"#)).await,
        "200 accepted"
    );
    assert_eq!(idle(&rig.inbox).await.done, 6);
}

#[tokio::test(start_paused = true)]
async fn handshakes_are_answered_and_not_stored() {
    let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
    let app = Provider::built_in().into_iter().fold(Router::new(), |app, provider| {
        let name = provider.name();
        app.route(
            &format!("/{name}"),
            runs.route(succeed).route_layer(inbox.layer(name, provider.secret(SECRET).unwrap())),
        )
    });
    worker.spawn(app.clone());
    let unsigned = |path, body: &'static str| Request::post(path).body(Body::from(body)).unwrap();

    let probe = r#"{"type":"fanvue.webhook.verification","timestamp":1}"#;
    assert_eq!(call(&app, unsigned("/fanvue", probe)).await, "200 ");
    assert_eq!(call(&app, unsigned("/synapse", probe)).await, "401 missing_signature");
    assert_eq!(
        call(&app, unsigned("/fanvue", r#"{"data":{"type":"fanvue.webhook.verification"}}"#)).await,
        "401 missing_signature"
    );

    for form in ["ssl_check=1&token=t", "token=t&ssl_check=1"] {
        assert_eq!(call(&app, unsigned("/slack", form)).await, "200 ");
    }
    for event in ["command=/pay&ssl_check=1", r#"{"text":"a&ssl_check=1&token="}"#, "token=t"] {
        assert_eq!(call(&app, unsigned("/slack", event)).await, "401 missing_signature");
    }

    let mut challenge = unsigned("/standard", "");
    challenge.headers_mut().insert("webhook-challenge", "abc".parse().unwrap());
    let answer = app.clone().oneshot(challenge).await.unwrap();
    assert_eq!(answer.status(), 200);
    // From Python's `hmac`.
    assert_eq!(
        answer.headers()["webhook-challenge-response"],
        "v1,hzMannaIHdAARQI5/cE2oy12pkPwIauFhEWEax2WypM="
    );

    let slack = r#"{"type":"url_verification","challenge":"<b>hi"}"#;
    assert_eq!(
        call(&app, signed(&Provider::slack().secret(SECRET).unwrap(), "/slack", slack)).await,
        "200 <b>hi"
    );
    assert_eq!(
        call(&app, signed(&Provider::slack().secret("other").unwrap(), "/slack", slack)).await,
        "401 wrong_signature"
    );
    assert_eq!((inbox.stats().await.unwrap(), runs.events().len()), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn nothing_unverified_is_stored_or_marked() {
    let rig = Rig::new();
    let stale = Provider::fanvue().with_clock(|| std::time::UNIX_EPOCH).secret(SECRET).unwrap();
    let with_header = |value: &str| {
        Request::post(PATH)
            .header("x-fanvue-signature", value)
            .body(message(1).body.into())
            .unwrap()
    };
    let cases = [
        (Request::post(PATH).body(message(1).body.into()).unwrap(), "401 missing_signature"),
        (with_header("nonsense"), "401 malformed_signature"),
        (
            message(1).request(&Provider::fanvue().secret("other").unwrap(), PATH),
            "401 wrong_signature",
        ),
        (message(1).request(&stale, PATH), "401 stale_timestamp"),
    ];
    for (request, expected) in cases {
        assert_eq!(call(&rig.app, request).await, expected);
    }
    let response = rig.app.clone().oneshot(with_header("")).await.unwrap();
    assert_eq!(response.extensions().get(), Some(&Rejection::Refused(Refusal::MalformedSignature)));
    assert_eq!((rig.inbox.stats().await.unwrap(), rig.runs.events().len()), (vec![], 0));
    assert_eq!(rig.send(1).await, "200 accepted");
}

#[tokio::test(start_paused = true)]
async fn only_a_post_is_passed_on() {
    let (inbox, worker) = Inbox::new(MemoryStore::new());
    let app = Router::new()
        .route(PATH, axum::routing::any(async || "leaked"))
        .route_layer(inbox.layer("fanvue", fanvue()));
    worker.spawn(app.clone());
    for method in [Method::GET, Method::PUT, Method::HEAD, Method::OPTIONS] {
        let mut request = delivery(1);
        *request.method_mut() = method;
        let response = app.clone().oneshot(request).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["allow"].as_bytes()),
            (405, &b"POST"[..])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_body_limit_is_exact_and_reading_stops_there() {
    let rig = Rig::new();
    let of_size = |size| signed(&fanvue(), PATH, vec![b'x'; size]);
    assert_eq!(call(&rig.app, of_size(2 << 20)).await, "200 accepted");
    assert_eq!(call(&rig.app, of_size((2 << 20) + 1)).await, "413 body_too_large");

    let endless = stream::iter(1..).map(|chunk| {
        assert!(chunk <= 3, "it read on past the limit");
        Bytes::from(vec![0; 1 << 20])
    });
    assert_eq!(call(&rig.app, delivery(1).map(|_| streamed(endless))).await, "413 body_too_large");
}

#[tokio::test(start_paused = true)]
async fn a_body_may_come_in_pieces_but_not_too_slowly() {
    let (rig, message) = (Rig::new(), message(1));
    let pieces =
        || stream::iter(message.body.chunks(3).map(Bytes::copy_from_slice).collect::<Vec<_>>());
    let request = |body| message.request(&fanvue(), PATH).map(|_| body);
    let started = Instant::now();
    assert_eq!(
        call(&rig.app, request(streamed(pieces().chain(stream::pending())))).await,
        "503 body_incomplete"
    );
    assert_eq!(started.elapsed(), 8 * SECOND);
    assert_eq!(call(&rig.app, request(streamed(pieces()))).await, "200 accepted");
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_are_evicted_before_real_ones() {
    let rig = Rig::new();
    let stalled: Vec<_> = (0..70)
        .map(|_| {
            let body =
                streamed(stream::iter([Bytes::from(vec![0; 1 << 20])]).chain(stream::pending()));
            let app = rig.app.clone();
            tokio::spawn(async move { call(&app, delivery(1).map(|_| body)).await })
        })
        .collect();
    let large = Message::new(vec![b'x'; 2 << 20]);
    let halves = stream::iter([large.body.slice(..1 << 20), large.body.slice(1 << 20..)]);
    let slow = streamed(halves.then(async |half| (tokio::time::sleep(SECOND).await, half).1));
    assert_eq!(call(&rig.app, large.request(&fanvue(), PATH).map(|_| slow)).await, "200 accepted");

    let answers = futures_util::future::try_join_all(stalled).await.unwrap();
    let count = |answer| answers.iter().filter(|found| *found == answer).count();
    assert!(
        count("503 overloaded") >= 32
            && count("503 overloaded") + count("503 body_incomplete") == 70
    );
}

#[tokio::test(start_paused = true)]
async fn healthy_uploads_take_turns() {
    let rig = Rig::new();
    let upload = async |byte| {
        let message = Message::new(vec![byte; 2 << 20]);
        let pieces: Vec<Bytes> =
            (0..16).map(|n| message.body.slice(n << 17..(n + 1) << 17)).collect();
        let paced = stream::iter(pieces)
            .then(async |piece| (tokio::time::sleep(SECOND / 8).await, piece).1);
        call(&rig.app, message.request(&fanvue(), PATH).map(|_| streamed(paced))).await
    };
    let answers = futures_util::future::join_all((0..50).map(upload)).await;
    assert_eq!(answers, ["200 accepted"; 50]);
}

#[tokio::test(start_paused = true)]
async fn slow_uploads_of_unknown_length_pass_under_any_limit_and_beside_idle_ones() {
    for limit in [25 << 20, usize::MAX] {
        let verifier = Provider::fanvue().with_body_limit(limit).secret(SECRET).unwrap();
        let (inbox, worker) = Inbox::new(MemoryStore::new());
        let app = Router::new().route(PATH, Runs::default().route(succeed));
        let app = app.route_layer(inbox.layer("fanvue", verifier));
        worker.spawn(app.clone());
        for _ in 0..1000 {
            let (app, body) = (app.clone(), stream::iter(["x".into()]).chain(stream::pending()));
            tokio::spawn(async move { call(&app, delivery(1).map(|_| streamed(body))).await });
        }
        let upload = async |(byte, pieces): (u8, usize)| {
            let message = Message::new(vec![byte; pieces << 16]);
            let gap = 4 * SECOND / pieces as u32;
            let pieces: Vec<Bytes> =
                message.body.chunks(1 << 16).map(Bytes::copy_from_slice).collect();
            let paced = stream::iter(pieces)
                .then(move |piece| async move { (tokio::time::sleep(gap).await, piece).1 });
            call(&app, message.request(&fanvue(), PATH).map(|_| streamed(paced))).await
        };
        let uploads = (0..).zip([16; 10].into_iter().chain([48])).map(upload);
        assert_eq!(futures_util::future::join_all(uploads).await, ["200 accepted"; 11]);
    }
}

#[tokio::test(start_paused = true)]
async fn store_trouble_is_a_503_inside_each_senders_timeout() {
    for (provider, fault) in Provider::built_in().iter().flat_map(|provider| {
        [Fault::Down, Fault::Hung, Fault::Panic].map(|fault| (provider, fault))
    }) {
        let (store, runs) = (Flaky::new(MemoryStore::new()), Runs::default());
        let (verifier, (inbox, worker)) =
            (provider.clone().secret(SECRET).unwrap(), Inbox::new(store.clone()));
        let app = Router::new()
            .route(PATH, runs.route(succeed))
            .route_layer(inbox.layer("sender", verifier.clone()));
        worker.spawn(app.clone());
        let (message, started) = (Message::sample(provider, "1"), Instant::now());

        store.set(fault);
        let response = app.clone().oneshot(message.request(&verifier, PATH)).await.unwrap();
        assert_eq!(response.status(), 503);
        assert!(
            response.headers().contains_key("retry-after")
                && started.elapsed() < provider.timeout()
        );
        assert!(inbox.ready().await.is_err());

        store.set(Fault::None);
        assert!(call(&app, message.request(&verifier, PATH)).await.starts_with("200"));
        assert_eq!((idle(&inbox).await.done, runs.attempts()), (1, vec![1]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_no_503() {
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(store.clone(), |layer| layer, succeed);
    store.set(Fault::Down);
    let (answer, ()) = tokio::join!(rig.send(1), async {
        tokio::time::sleep(5 * SECOND).await;
        store.set(Fault::None);
    });
    assert_eq!(answer, "200 accepted");
}

#[tokio::test(start_paused = true)]
async fn no_copy_is_acked_before_the_first_is_stored() {
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(store.clone(), |layer| layer, succeed);
    store.set(Fault::Hung);
    let mut copies =
        std::pin::pin!(futures_util::future::select(Box::pin(rig.send(1)), Box::pin(rig.send(1))));
    assert!(tokio::time::timeout(3 * SECOND, &mut copies).await.is_err());
    store.set(Fault::None);
    assert!(copies.await.factor_first().0.starts_with("200"));
}

#[tokio::test(start_paused = true)]
async fn a_full_store_answers_503_until_it_drains() {
    for (store, limit) in [(MemoryStore::new(), 2), (MemoryStore::with_capacity(1900, 100), 100)] {
        let rig = Rig::on(
            store,
            |layer| layer.backlog_limit(limit).max_attempts(1),
            async |event| {
                tokio::time::sleep(SECOND).await;
                succeed(event).await
            },
        );
        let answers = [rig.send(1).await, rig.send(2).await, rig.send(3).await, rig.send(1).await];
        assert_eq!(answers, ["200 accepted", "200 accepted", "503 store_full", "200 duplicate"]);
        idle(&rig.inbox).await;
        assert_eq!(rig.send(3).await, "200 accepted");
    }
}

#[tokio::test(start_paused = true)]
async fn what_waits_for_a_hung_store_is_bounded() {
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(store.clone(), |layer| layer, succeed);
    store.set(Fault::Hung);
    let send = |byte| call(&rig.app, signed(&fanvue(), PATH, vec![byte; 2 << 20]));
    let answers = futures_util::future::join_all((0..50).map(send)).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "503 overloaded").count(), 3);
}

#[tokio::test(start_paused = true)]
async fn without_a_worker_the_answer_and_the_log_say_so() {
    take_log();
    let (inbox, worker) = Inbox::new(MemoryStore::new());
    let app = Router::new()
        .route(PATH, Runs::default().route(succeed))
        .route_layer(inbox.layer("fanvue", fanvue()));
    assert_eq!(call(&app, delivery(1)).await, "503 no_worker");
    assert!(take_log().contains("worker.spawn(router)") && inbox.ready().await.is_err());

    worker.accept_only();
    assert_eq!(call(&app, delivery(1)).await, "200 accepted");
    tokio::time::sleep(60 * SECOND).await;
    assert!(inbox.ready().await.is_ok() && inbox.stats().await.unwrap()[0].waiting == 1);
}

#[tokio::test(start_paused = true)]
async fn requests_share_a_commit_and_a_lone_one_waits_for_no_timer() {
    let store = Flaky::new(MemoryStore::new());
    let (rig, started) = (Rig::on(store.clone(), |layer| layer, succeed), Instant::now());
    rig.send(100).await;
    futures_util::future::join_all((0..20).map(|number| rig.send(number))).await;
    assert_eq!(
        (store.batches.lock().unwrap().clone(), started.elapsed().as_nanos()),
        (vec![1, 20], 0)
    );
}
