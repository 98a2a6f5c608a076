//! The examples do what they say.

#[path = "../../examples/subscriptions.rs"]
#[expect(dead_code, reason = "its `main` is the example's")]
mod subscriptions;

use std::process::Command;

use hooklatch::{Inbox, Provider, SqliteStore};
use hooklatch_testkit::{Message, idle, signed};
use hooklatch_tests::client;
use hooklatch_tests::load::{SECRET, fanvue};
use hooklatch_tests::process::Process;
use serde_json::json;

use crate::programs::{self, Receiver, accepted, duplicate, sqlite};
use crate::rig::*;

#[test]
fn the_readme_starts_with_the_minimal_example() {
    let first_block = include_str!("../../README.md")
        .split("```rust")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert_eq!(first_block.split_once('\n').unwrap().1, include_str!("../../examples/minimal.rs"));
}

#[test]
fn every_page_with_rust_is_compiled() {
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))
        .unwrap()
        .map(|page| page.unwrap())
        .filter(|page| page.path().extension().is_some_and(|extension| extension == "md"))
    {
        let is_listed = include_str!("../src/lib.rs").contains(page.file_name().to_str().unwrap());
        assert!(
            is_listed || !std::fs::read_to_string(page.path()).unwrap().contains("```rust"),
            "{page:?}"
        );
    }
}

#[tokio::test]
async fn the_subscription_tracker_ends_right_in_any_order_and_across_restarts() {
    // The topic, and then the state that it leaves. A repeated transition has the id of the first.
    let life = [
        ("activated", true, false),
        ("cancel_at_period_end_changed", true, true),
        ("cancel_at_period_end_changed", true, false),
        ("renewed", true, false),
        ("deactivated", false, true),
    ];
    // Every sequence of three deliveries of these events, each to a subscription of its own.
    let order = |number: usize| [number % 5, number / 5 % 5, number / 25];
    let directory = tempfile::tempdir().unwrap();
    let mut listing = String::new();
    for place in 0..3 {
        let store = SqliteStore::open(directory.path().join("inbox")).await.unwrap();
        let (inbox, worker) = Inbox::new(store);
        let state = subscriptions::Subscriptions::open(directory.path().join("state")).unwrap();
        let app = subscriptions::routes(&inbox, fanvue(), state).unwrap();
        let worker = worker.spawn(app.clone());
        for number in 0..125 {
            let day = order(number)[place];
            let (topic, is_active, cancels) = life[day];
            let body = json!({
                "id": format!("{topic}_{number}"),
                "type": format!("creator.subscription.{topic}"),
                "timestamp": format!("2026-01-0{}T00:00:00.000Z", day + 1),
                "data": {
                    "object": "subscription",
                    "id": number.to_string(),
                    "status": if is_active { "active" } else { "expired" },
                    "cancel_at_period_end": cancels,
                },
            });
            call(&app, signed(&fanvue(), PATH, body.to_string())).await;
        }
        assert_eq!(idle(&inbox).await.dead, 0);
        listing =
            call(&app, http::Request::get("/subscriptions").body(String::new()).unwrap()).await;
        worker.shutdown().await.unwrap();
    }
    let listing: serde_json::Value = serde_json::from_str(&listing["200 ".len()..]).unwrap();
    for number in 0..125 {
        let (_, is_active, cancels) = life[order(number).into_iter().max().unwrap()];
        let expected = json!({"active": is_active, "cancel_at_period_end": cancels});
        assert_eq!(listing[number.to_string()], expected, "{:?}", order(number));
    }
}

#[tokio::test]
async fn the_receiver_needs_no_set_up() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(programs::path("examples/receiver"));
    let receiver =
        Receiver::spawn(command.env_clear().env("LISTEN", "127.0.0.1:0").current_dir(&directory))
            .await;
    let curl = receiver.process.stderr.find("curl ").await;
    for expected in ["accepted\n", "duplicate\n"] {
        let output = Command::new("sh").args(["-c", &curl]).env("no_proxy", "*").output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            expected,
            "this test needs curl: {output:?}"
        );
    }
    let mut line = receiver.handled(1).await.remove(0);
    assert_eq!(line["key"].take().as_str().map(str::len), Some(32));
    assert_eq!(
        line,
        json!({"endpoint": "synapse", "id": "evt_1", "type": "email.delivered", "key": null, "attempt": 1, "stale": false, "bytes": 39})
    );
    assert!(directory.path().join("webhooks.db").exists());
}

#[tokio::test]
async fn the_receiver_serves_every_sender_and_its_own_state() {
    let receiver = Receiver::start("memory", 0).await;
    for provider in Provider::built_in() {
        let request = client::delivery(
            &provider.clone().secret(SECRET).unwrap(),
            &Message::sample(&provider, "1"),
        );
        for expected in [accepted(), duplicate()] {
            assert_eq!(client::send(receiver.address, &request).await.unwrap(), expected);
        }
    }
    assert!(receiver.handled(7).await.iter().all(|line| line["id"] == "1"));
    assert_eq!(client::get(receiver.address, "/healthz").await.unwrap(), (200, "ok".into()));
    let (_, metrics) = client::get(receiver.address, "/metrics").await.unwrap();
    assert!(
        metrics.contains(
            r#"hooklatch_deliveries_total{webhook_endpoint="slack",outcome="duplicate",reason=""} 1"#
        ),
        "{metrics}"
    );
}

#[tokio::test]
async fn the_receivers_help_lists_each_variable_that_it_reads() {
    let mut process = Process::spawn(Receiver::command("memory").arg("--help"));
    assert!(process.exit().await.success());
    let help = process.stdout.all().await.concat();
    let calls = include_str!("../../examples/receiver.rs").split("setting(\"").skip(1);
    let names: Vec<&str> = calls.filter_map(|call| call.split('"').next()).collect();
    assert!(names.len() >= 4 && names.iter().all(|name| help.contains(name)), "{help}");
    let mistyped = Process::spawn(Receiver::command("memory").arg("--store")).exit().await;
    assert_eq!(mistyped.code(), Some(2));
}

#[tokio::test]
async fn the_receiver_names_a_bad_setting() {
    for (name, value) in [
        ("STRIPE_WEBHOOK_SECRET", ""),
        ("STANDARD_WEBHOOK_SECRET", "whsec_!!!!"),
        ("STORE", "x.db"),
        ("WORK_MS", "1s"),
    ] {
        let mut process = Process::spawn(Receiver::command("memory").env(name, value));
        assert!(
            !process.exit().await.success() && process.stderr.all().await.concat().contains(name),
            "{name}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn simultaneous_copies_over_http_run_once() {
    let directory = tempfile::tempdir().unwrap();
    let receiver = Receiver::start(&sqlite(&directory), 50).await;
    let answers = futures_util::future::join_all((0..64).map(|_| receiver.send(1))).await;
    assert_eq!(
        [accepted(), duplicate()]
            .map(|reply| answers.iter().filter(|answer| **answer == reply).count()),
        [1, 63]
    );
    hooklatch_tests::storage::drained(&sqlite(&directory)).await;
    assert_eq!(receiver.kill().await, [1]);
}
