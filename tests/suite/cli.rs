//! The real `hooklatch` binary against a real service.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, Provider};
use hooklatch_testkit::idle;
use hooklatch_tests::load::{SECRET, fanvue};
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::redis::{Server, free_port};
use hooklatch_tests::storage;
use serde_json::json;
use tokio::net::TcpListener;

use crate::programs::{Receiver, hooklatch, sqlite};
use crate::rig::PATH;

const HOSTILE: &str = "\u{1b}[2J\u{9b}31m\u{7}\r\n\u{202e}";

async fn repair_a_dead_letter(store: &str) {
    let is_fixed = Arc::new(AtomicBool::new(false));
    let (inbox, worker) = Inbox::new(storage::open(store).await);
    let handler = {
        let is_fixed = is_fixed.clone();
        async move |event: Event| match is_fixed.load(Ordering::Relaxed) {
            true => (StatusCode::OK, String::new()),
            false => {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("no such user {}", event.id().unwrap()))
            }
        }
    };
    let app = Router::new().route(PATH, post(handler)).route_layer(inbox.layer("fanvue", fanvue()));
    worker.spawn(app.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{PATH}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    let run = async |words: &str, stdin: &str| {
        hooklatch(&format!("{words} --store {store}"), "", stdin).await
    };

    let hostile = json!({"id": HOSTILE, "type": HOSTILE}).to_string() + "\r\n";
    assert_eq!(
        hooklatch(&format!("send fanvue {url} --id ada --type creator.tip"), SECRET, "").await.code,
        0
    );
    assert_eq!(hooklatch(&format!("send fanvue {url} --body -"), SECRET, &*hostile).await.code, 0);
    assert_eq!(idle(&inbox).await.dead, 2);

    let first = run("events list --json --limit 1 --type creator.tip", "").await.json();
    let (key, reason) =
        (first["events"][0]["key"].as_str().unwrap(), &first["events"][0]["reason"]);
    assert_eq!(reason, "the handler answered 422 Unprocessable Entity: no such user ada");
    let all = run("events list --json", "").await.json();
    let other = all["events"]
        .as_array()
        .unwrap()
        .iter()
        .find(|event| event["id"] == HOSTILE)
        .unwrap()["key"]
        .as_str()
        .unwrap();
    let next = run("events list --json --limit 1", "").await.json()["next"].take();
    let second =
        run(&format!("events list --json --after {}", next.as_str().unwrap()), "").await.json();
    assert_eq!(second, json!({"events": [all["events"][1]], "next": null}));

    for words in [
        "events list".into(),
        "events list --json".into(),
        format!("events show {other}"),
        format!("events show {other} --json"),
    ] {
        let printed = run(&words, "").await.stdout;
        assert!(
            printed.contains("[2J")
                && printed.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()),
            "{printed:?}"
        );
    }
    assert_eq!(run(&format!("events show {other} --raw"), "").await.stdout, hostile);

    for refusal in ["", "n\n"] {
        assert_eq!(run(&format!("events purge {other}"), refusal).await.code, 1);
    }
    assert_eq!(
        run(&format!("events purge {other} --json"), "y\n").await.json(),
        json!({"purged": 1})
    );

    is_fixed.store(true, Ordering::Relaxed);
    assert_eq!(
        run(&format!("events replay {key} --json"), "").await.json(),
        json!({"replayed": 1})
    );
    assert_eq!(idle(&inbox).await.done, 1);
    let counts = json!([{"endpoint": "fanvue", "waiting": 0, "running": 0, "dead": 0, "done": 1, "oldest_waiting_seconds": null, "paused": false, "warning": null}]);
    assert_eq!(run("stats --json", "").await.json(), counts);
    for words in [
        format!("events replay {key}"),
        format!("events show {key}"),
        "events list --endpoint typo".into(),
    ] {
        assert_eq!(run(&words, "").await.code, 1, "{words}");
    }

    is_fixed.store(false, Ordering::Relaxed);
    hooklatch(&format!("simulate fanvue {url} --events 8"), SECRET, "").await;
    assert_eq!(idle(&inbox).await.dead, 8);
    assert_eq!(
        run("events replay --all --type *.read --json", "").await.json(),
        json!({"replayed": 2})
    );
    idle(&inbox).await;
    assert_eq!(run("events purge --all --yes --json", "").await.json(), json!({"purged": 8}));
}

#[tokio::test]
async fn a_dead_letter_is_repaired_on_sqlite() {
    repair_a_dead_letter(&sqlite(&tempfile::tempdir().unwrap())).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_letter_is_repaired_on_redis() {
    let server = Server::start("").await;
    repair_a_dead_letter(&server.url()).await;
    let keys: u64 = server.query("DBSIZE").unwrap();
    assert_eq!(
        hooklatch(&format!("stats --store {} --namespace typo", server.url()), "", "").await.code,
        2
    );
    assert_eq!(server.query("DBSIZE"), Ok(keys));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_dead_letter_is_repaired_on_postgres() {
    let server = Postgres::start("").await;
    repair_a_dead_letter(&server.url()).await;
}

#[tokio::test]
async fn a_wrong_store_is_never_created() {
    let directory = tempfile::tempdir().unwrap();
    let closed = format!("redis://:hush@127.0.0.1:{}", free_port());
    for (store, code) in [(&*sqlite(&directory), 2), ("memory", 2), ("hush.db", 2), (&closed, 3)] {
        let ran = hooklatch(&format!("events purge --all --yes --store {store}"), "", "").await;
        assert!(
            ran.code == code && ran.stderr.starts_with("error: ") && !ran.stderr.contains("hush"),
            "{ran:?}"
        );
    }
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn send_prints_each_answer_for_every_sender() {
    let (receiver, directory) = (Receiver::start("memory", 0).await, tempfile::tempdir().unwrap());
    let send = |name: &str| format!("send {name} http://{}/webhooks/{name}", receiver.address);
    for provider in Provider::built_in() {
        let ran = hooklatch(&format!("{} --copies 3", send(provider.name())), SECRET, "").await;
        assert_eq!(
            (
                ran.code,
                ran.stdout.matches("200 OK  accepted").count(),
                ran.stdout.matches("duplicate").count()
            ),
            (0, 1, 2)
        );
    }
    let file = directory.path().join("secret");
    std::fs::write(&file, format!("\u{feff}{SECRET}\r\n")).unwrap();
    assert_eq!(
        hooklatch(&format!("{} --secret-file {}", send("fanvue"), file.display()), "", "")
            .await
            .code,
        0
    );

    let refused = hooklatch(&format!("{} --json", send("fanvue")), "wrong", "").await;
    assert_eq!(
        (refused.code, &refused.json()["status"], &refused.json()["body"]),
        (1, &json!(401), &json!("wrong_signature"))
    );
    assert_eq!(hooklatch(&send("fanvue"), "", "").await.code, 2);
    assert_eq!(
        hooklatch(&format!("send fanvue http://127.0.0.1:{}/", free_port()), SECRET, "").await.code,
        1
    );
}

#[tokio::test]
async fn simulate_reports_what_was_delivered_and_lost() {
    let receiver = Receiver::start("memory", 0).await;
    let words = format!(
        "simulate fanvue http://{}{PATH} --events 40 --duplicates 1 --speed 1000 --json",
        receiver.address
    );
    let good = hooklatch(&words, SECRET, "").await;
    assert_eq!(
        (good.code, &good.json()["answers"]),
        (0, &json!({"200 accepted": 40, "200 duplicate": 40}))
    );
    assert_eq!(receiver.handled(40).await.len(), 40);

    let bad = hooklatch(&words, "wrong", "").await;
    assert_eq!(
        (bad.code, &bad.json()["lost"], &bad.json()["enabled"]),
        (1, &json!(40), &json!(false))
    );
}
