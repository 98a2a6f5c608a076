//! The simulator against each sender's rules, and hooklatch against the simulator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::StatusCode;
use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, MemoryStore, Provider, Verifier};
use hooklatch_testkit::{Answer, LogFilter, Message, Simulator, Target, idle, tokio_clock};
use hooklatch_tests::load::SECRET;
use tokio::time::sleep;

use crate::rig::*;

fn verifier(provider: Provider) -> Verifier {
    provider.with_clock(tokio_clock()).secret(SECRET).unwrap()
}

/// A target that answers with whatever status is stored, or never for 0.
fn answering(verifier: &Verifier, status: u16) -> (Target, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let handler = async move || match StatusCode::from_u16(current.load(Ordering::Relaxed)) {
        Ok(status) => (status, "é".repeat(1500)),
        Err(_) => std::future::pending().await,
    };
    (Target::service(verifier, Router::new().route(PATH, post(handler)), PATH), status)
}

#[tokio::test(start_paused = true)]
async fn each_sender_keeps_its_schedule() {
    let standard = vec![5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];
    let cases = [
        (Provider::fanvue(), 401, vec![30; 5]),
        (Provider::fanvue(), 0, vec![40; 5]),
        (Provider::synapse(), 503, vec![10, 30, 120]),
        (Provider::synapse(), 0, vec![20, 40, 130]),
        (Provider::synapse(), 429, vec![]),
        (Provider::standard(), 400, standard),
        (Provider::standard(), 410, vec![]),
        (Provider::svix(), 500, vec![5, 300, 1800, 7200, 18_000, 36_000, 36_000]),
        (Provider::github(), 500, vec![]),
        (Provider::slack(), 500, vec![0, 60, 300]),
    ];
    for (provider, status, expected) in cases {
        let verifier = verifier(provider);
        let mut sender = Simulator::new(verifier.provider());
        sender.subscribe(answering(&verifier, status).0);
        sender.emit(Message::sample(verifier.provider(), "1"));
        let report = sender.settle().await;
        let log = sender.log(&LogFilter::default());
        let gaps: Vec<u64> = log
            .windows(2)
            .rev()
            .map(|pair| pair[0].time.duration_since(pair[1].time).unwrap().as_secs())
            .collect();
        assert_eq!(
            (gaps, report.lost, report.disabled == 1),
            (expected, 1, status == 410),
            "{verifier:?} {status}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn svix_gives_up_after_five_days_and_slack_on_a_busy_failing_app() {
    for (provider, gap, events_to_trip) in
        [(Provider::svix(), 3600, 121), (Provider::slack(), 1, 334)]
    {
        let verifier = verifier(provider);
        let mut sender = Simulator::new(verifier.provider());
        let endpoint = sender.subscribe(answering(&verifier, 500).0);
        for message in Message::samples(verifier.provider()).take(1000) {
            if sender.is_enabled(endpoint) {
                sender.emit(message);
                sleep(gap * SECOND).await;
            }
        }
        assert!(sender.report().events.abs_diff(events_to_trip) <= 35, "{sender:?}");
    }
}

#[test]
fn fanvues_samples_have_its_real_topics() {
    let samples = Message::samples(&Provider::fanvue()).take(16);
    let topics: BTreeSet<String> = samples.map(|message| message.event_type).collect();
    let transitions = topics.iter().filter_map(|topic| topic.strip_prefix("creator.subscription."));
    assert_eq!(transitions.collect::<Vec<&str>>(), ["activated", "deactivated"]);
}

#[tokio::test(start_paused = true)]
async fn the_breaker_counts_across_events_and_never_backfills() {
    for (provider, limit) in
        [(Provider::synapse(), 10), (Provider::fanvue(), 20), (Provider::shopify(), 8)]
    {
        let verifier = verifier(provider);
        let ((target, status), mut messages) =
            (answering(&verifier, 500), Message::samples(verifier.provider()));
        let mut sender = Simulator::new(verifier.provider());
        let endpoint = sender.subscribe(target);
        for (answer, events, stays_on) in [
            (500, limit - 1, true),
            (200, 1, true),
            (500, limit - 1, true),
            (500, 1, false),
            (200, 1, false),
        ] {
            status.store(answer, Ordering::Relaxed);
            messages.by_ref().take(events).for_each(|message| sender.emit(message));
            sleep(SECOND).await;
            assert_eq!(sender.is_enabled(endpoint), stays_on);
        }
        sender.enable(endpoint);
        sender.emit(messages.next().unwrap());
        let report = sender.settle().await;
        assert_eq!((report.delivered, report.lost, report.retries), (2, 2 * limit as u64, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn synapse_fans_out_and_logs_each_attempt() {
    let synapse = verifier(Provider::synapse());
    let mut sender = Simulator::new(synapse.provider());
    let [good, bad] = [200, 500].map(|status| sender.subscribe(answering(&synapse, status).0));
    let picky = sender.subscribe(answering(&synapse, 200).0.only(["email.opened"]));
    sender.emit(Message::sample(synapse.provider(), "1"));
    sender.emit(Message::new(r#"{"id":"2","type":"email.opened"}"#));
    let report = sender.settle().await;
    assert_eq!((report.events, report.delivered, report.lost, report.retries), (5, 3, 2, 6));

    for _ in 0..3 {
        assert_eq!(
            sender.test(bad).await,
            Answer::Response(StatusCode::INTERNAL_SERVER_ERROR, "é".repeat(1000))
        );
    }
    assert!(sender.is_enabled(bad), "a test delivery is no failure");
    let numbers =
        |filter| sender.log(&filter).iter().map(|attempt| attempt.number).collect::<Vec<u32>>();
    assert_eq!(numbers(LogFilter { endpoint: Some(good), ..LogFilter::default() }), [1, 1]);
    assert_eq!(
        numbers(LogFilter { endpoint: Some(picky), success: Some(true), ..LogFilter::default() }),
        [1]
    );
    assert_eq!(
        numbers(LogFilter {
            success: Some(false),
            offset: 2,
            limit: Some(4),
            ..LogFilter::default()
        }),
        [0, 4, 4, 3]
    );
    assert_eq!(
        numbers(LogFilter { event_type: Some("email.opened".into()), ..LogFilter::default() }),
        [4, 3, 2, 1, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn duplicates_and_reordering_follow_the_seed() {
    let order = async |seed| {
        let fanvue = verifier(Provider::fanvue());
        let mut sender = Simulator::new(fanvue.provider())
            .duplicates(0.5)
            .reorder(100 * SECOND)
            .speed(10.0)
            .seed(seed);
        sender.subscribe(answering(&fanvue, 200).0);
        (0..20).for_each(|id| sender.emit(Message::sample(fanvue.provider(), &format!("{id:02}"))));
        let started = tokio::time::Instant::now();
        assert!(
            (4..16).contains(&sender.settle().await.duplicates) && started.elapsed() <= 20 * SECOND
        );
        sender
            .log(&LogFilter::default())
            .into_iter()
            .rev()
            .map(|attempt| attempt.event_id)
            .collect::<Vec<String>>()
    };
    let first = order(1).await;
    assert!(first == order(1).await && first != order(2).await && !first.is_sorted());
}

async fn thirty_seconds(_: Event) -> StatusCode {
    sleep(30 * SECOND).await;
    StatusCode::OK
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_and_an_outage_lose_nothing() {
    for provider in [Provider::fanvue(), Provider::synapse(), Provider::standard()] {
        let (verifier, store, runs) =
            (verifier(provider), Flaky::new(MemoryStore::new()), Runs::default());
        let (inbox, worker) = Inbox::new(store.clone());
        let app = Router::new()
            .route(PATH, runs.route(thirty_seconds))
            .route_layer(inbox.layer("sender", verifier.clone()));
        worker.spawn(app.clone());
        let mut sender = Simulator::new(verifier.provider()).duplicates(0.2).reorder(2 * SECOND);
        let endpoint = sender.subscribe(Target::service(&verifier, app, PATH));

        // An event every 20 s, with the store down for the sixth minute.
        for (number, message) in Message::samples(verifier.provider()).take(40).enumerate() {
            store.set(if (15..18).contains(&number) { Fault::Down } else { Fault::None });
            sender.emit(message);
            sleep(20 * SECOND).await;
        }
        let report = sender.settle().await;
        assert!(
            report.retries > 0 && report.duplicates > 0 && sender.is_enabled(endpoint),
            "{report:?}"
        );
        assert_eq!((report.lost, idle(&inbox).await.done), (0, 40));
        let ids: BTreeSet<_> =
            runs.events().iter().map(|event| event.id().unwrap().to_owned()).collect();
        assert_eq!(
            ids.len() < 40,
            verifier.provider().name() == "fanvue",
            "only Fanvue reuses ids"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_handler_without_the_layer_is_switched_off() {
    for verifier in [Provider::fanvue(), Provider::synapse()].map(verifier) {
        let app = Router::new().route(PATH, post(async || sleep(30 * SECOND).await));
        let mut sender = Simulator::new(verifier.provider());
        let endpoint = sender.subscribe(Target::service(&verifier, app, PATH));
        for message in Message::samples(verifier.provider()).take(40) {
            sender.emit(message);
            sleep(20 * SECOND).await;
        }
        assert_eq!((sender.settle().await.lost, sender.is_enabled(endpoint)), (40, false));
    }
}
