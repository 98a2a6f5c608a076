//! Metrics, health and logs.

use std::time::Duration;

use axum::http::StatusCode;
use hooklatch::{MemoryStore, Provider, Secrets, Tenant};
use hooklatch_testkit::{idle, signed};
use hooklatch_tests::load::{SECRET, fanvue, message};
use metrics_exporter_prometheus::PrometheusBuilder;
use metrics_util::MetricKindMask;

use crate::rig::*;

fn forged(number: u64) -> http::Request<http_body_util::Full<bytes::Bytes>> {
    message(number)
        .request(&Provider::fanvue().secret("other").unwrap(), &format!("{PATH}?junk={number}"))
}

#[tokio::test(start_paused = true)]
async fn metrics_count_each_outcome() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(
        store.clone(),
        |layer| layer.only(["creator.*"]).max_attempts(3).concurrency(1),
        async |event| match event.id() {
            Some("1") => StatusCode::OK,
            Some("2") => StatusCode::BAD_GATEWAY,
            _ => hang(event).await,
        },
    );
    for number in [1, 1, 2] {
        rig.send(number).await;
    }
    idle(&rig.inbox).await;
    call(&rig.app, signed(&fanvue(), PATH, r#"{"type":"other"}"#)).await;
    rig.send(3).await;
    rig.send(4).await;
    call(&rig.app, forged(5)).await;
    store.set(Fault::Down);
    rig.send(6).await;
    rig.inbox.stats().await.unwrap();

    let text = recorder.handle().render();
    let expected = [
        r#"deliveries_total{webhook_endpoint="fanvue",outcome="accepted",reason=""} 4"#,
        r#"deliveries_total{webhook_endpoint="fanvue",outcome="duplicate",reason=""} 1"#,
        r#"deliveries_total{webhook_endpoint="fanvue",outcome="ignored",reason=""} 1"#,
        r#"deliveries_total{webhook_endpoint="fanvue",outcome="rejected",reason="wrong_signature"} 1"#,
        r#"deliveries_total{webhook_endpoint="fanvue",outcome="unavailable",reason="store_unavailable"} 1"#,
        r#"ack_seconds_count{webhook_endpoint="fanvue"} 8"#,
        r#"handler_seconds_count{webhook_endpoint="fanvue"} 4"#,
        r#"handled_total{webhook_endpoint="fanvue"} 1"#,
        r#"retries_total{webhook_endpoint="fanvue"} 2"#,
        r#"dead_letters_total{webhook_endpoint="fanvue"} 1"#,
        r#"stored_dead_letters{webhook_endpoint="fanvue"} 1"#,
        r#"backlog{webhook_endpoint="fanvue"} 2"#,
        r#"oldest_waiting_seconds{webhook_endpoint="fanvue"} 8"#,
        r#"consecutive_failures{webhook_endpoint="fanvue"} 1"#,
        r#"consecutive_refusals{webhook_endpoint="fanvue"} 1"#,
        r#"failure_limit{webhook_endpoint="fanvue"} 20"#,
    ];
    for line in expected {
        assert!(
            text.lines().any(|found| found == format!("hooklatch_{line}")),
            "{line} is not in\n{text}"
        );
    }
    assert!(!text.contains("junk") && !text.contains("creator"), "no label comes from a request");
}

#[tokio::test]
async fn metrics_outlive_an_exporters_idle_timeout() {
    let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(Duration::ZERO));
    let recorder = builder.build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::new();
    for number in 0..2 {
        rig.send(number).await;
        idle(&rig.inbox).await;
        // Each scrape drops the series that have not changed since the one before.
        let [fresh, _, last] = [(); 3].map(|()| recorder.handle().render());
        for line in [
            r#"deliveries_total{webhook_endpoint="fanvue",outcome="accepted",reason=""} 1"#,
            r#"handled_total{webhook_endpoint="fanvue"} 1"#,
            r#"ack_seconds_count{webhook_endpoint="fanvue"} 1"#,
            r#"failure_limit{webhook_endpoint="fanvue"} 20"#,
            r#"last_success_timestamp_seconds{webhook_endpoint="fanvue"} 1"#,
        ] {
            assert!(fresh.contains(line) && !last.contains(line), "{line} in\n{fresh}\n{last}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_forgotten_early_is_logged_and_counted() {
    use crate::batches::{DAY, pass_through};
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::with_capacity(1 << 20, 100);
    take_log();
    for round in 0..20 {
        pass_through(&store, round * 10..round * 10 + 10, SECOND, 0).await;
        tokio::time::advance(2 * SECOND).await;
    }
    assert_eq!((take_log(), recorder.handle().render()), Default::default(), "these had expired");

    pass_through(&store, 1000..2000, DAY, 0).await;
    assert_eq!(take_log().matches("Raise `MemoryStore::with_capacity`").count(), 1);
    assert!(recorder.handle().render().contains(r#"keys_forgotten_total{webhook_endpoint="e"} "#));
}

#[tokio::test(start_paused = true)]
async fn the_warning_comes_at_half_the_senders_limit() {
    take_log();
    let rig = Rig::on(MemoryStore::new(), |layer| layer.backlog_limit(1), hang);
    let health = || rig.inbox.health().remove(0);
    assert_eq!((health().last_success, health().failure_limit), (None, Some(20)));
    rig.send(0).await;
    for number in 1..=20 {
        assert_eq!(rig.send(number).await, "503 store_full");
        call(&rig.app, forged(number)).await;
        let log = take_log();
        assert_eq!(
            log.contains(
                "10 deliveries in a row have failed: the sender switches this endpoint off at 20"
            ),
            number == 10
        );
        assert_eq!(log.contains("20 deliveries in a row have failed: check whether"), number == 20);
    }
    call(
        &rig.app,
        http::Request::post(PATH)
            .body(r#"{"type":"fanvue.webhook.verification"}"#.to_owned())
            .unwrap(),
    )
    .await;
    assert_eq!(
        (health().failures, health().refusals),
        (20, 20),
        "a probe, which anyone can send, resets nothing"
    );
    rig.send(0).await;
    assert_eq!(
        (health().failures, health().refusals, health().last_success.is_some()),
        (0, 0, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_junk_does_not_flood_the_log() {
    let rig = Rig::new();
    take_log();
    for number in 0..2000 {
        call(&rig.app, if number % 25 == 0 { delivery(number) } else { forged(number) }).await;
    }
    assert_eq!(take_log().lines().filter(|line| !line.contains("DEBUG")).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn secrets_and_payloads_stay_out_of_the_log() {
    take_log();
    let (inbox, worker) = hooklatch::Inbox::new(MemoryStore::new());
    let echo = axum::routing::post(async |body: String| (StatusCode::INTERNAL_SERVER_ERROR, body));
    let layer = inbox.layer("fanvue", fanvue()).max_attempts(2);
    let app = axum::Router::new().route(PATH, echo).route_layer(layer.clone());
    worker.spawn(app.clone());
    call(
        &app,
        signed(
            &fanvue(),
            &format!("{PATH}?token=hush"),
            r#"{"id":"evt_1","type":"t","card":"hush"}"#,
        ),
    )
    .await;
    idle(&inbox).await;

    let log = take_log();
    assert!(log.contains("dead letter"), "{log}");
    let debug = format!("{inbox:?} {layer:?} {app:?}");
    assert!([log, debug].iter().all(|text| !text.contains("hush") && !text.contains(&SECRET[6..])));
}

#[tokio::test(start_paused = true)]
async fn every_line_about_an_event_names_it() {
    take_log();
    let store = Flaky::new(MemoryStore::new());
    let (inbox, worker) = hooklatch::Inbox::new(store.clone());
    let secrets =
        Secrets::per_tenant(Provider::fanvue(), async |_| Ok(Some(Tenant::new("ada", [SECRET]))));
    let (lines, handlers_log) = std::sync::mpsc::channel();
    let handler = Runs::default().route(move |event| {
        tracing::info!(target: "hooklatch_user", "in the handler");
        lines.send(take_log()).unwrap();
        async move { if event.attempt() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::GONE } }
    });
    let app = axum::Router::new().route(PATH, handler).route_layer(inbox.layer("fanvue", secrets));
    worker.spawn(app.clone());
    let body = format!(r#"{{"id":"evt\n\u001b{}","type":"paid"}}"#, "1".repeat(100_000));
    for fault in [Fault::None, Fault::None, Fault::Down] {
        store.set(fault);
        call(&app, signed(&fanvue(), PATH, body.clone())).await;
        inbox.idle().await.unwrap();
    }

    let log: String = handlers_log.try_iter().chain([take_log()]).collect();
    let key = listed(&inbox, hooklatch::State::Dead).await[0].event.key();
    for what in ["accepted", "in the handler", "retry_in", "dead letter", "duplicate", "status=503"]
    {
        let line = log.lines().find(|line| line.contains(what)).expect(what);
        let fields =
            [r#"id="evt\n\u{1b}111"#, r#"type="paid""#, r#"tenant="ada""#, &format!("key={key}")];
        assert!(fields.iter().all(|field| line.contains(field)) && line.len() < 1000, "{line}");
    }
}
