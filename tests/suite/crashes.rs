//! Real processes and real signals, on SQLite.

use std::collections::BTreeSet;
use std::process::Command;

use hooklatch_tests::load::Load;
use hooklatch_tests::process::Signal;
use hooklatch_tests::storage;

use crate::programs::{Receiver, accepted, duplicate, sqlite};

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_under_load_loses_no_acked_event() {
    const EVENTS: u64 = 3000;
    let directory = tempfile::tempdir().unwrap();
    let first = Receiver::start(&sqlite(&directory), 200).await;
    let load = Load::start(vec![first.address]);
    load.allow(EVENTS);
    load.acked(EVENTS / 2).await;
    let mut handled = BTreeSet::from_iter(first.kill().await);
    assert!(handled.len() < EVENTS as usize / 2, "the kill left acked events unhandled");

    let second = Receiver::start(&sqlite(&directory), 0).await;
    load.replace_receiver(0, second.address);
    load.finish(EVENTS).await;
    assert_eq!(storage::drained(&sqlite(&directory)).await[0].done, EVENTS);
    for number in (0..EVENTS).step_by(7) {
        assert_eq!(second.send(number).await, duplicate());
    }
    handled.extend(second.kill().await);
    assert_eq!(handled, (0..EVENTS).collect());
}

#[tokio::test]
async fn killed_right_after_the_200_it_is_handled_with_no_new_traffic() {
    let directory = tempfile::tempdir().unwrap();
    let first = Receiver::start(&sqlite(&directory), 60_000).await;
    assert_eq!(first.send(1).await, accepted());
    assert!(first.kill().await.is_empty());
    let line = Receiver::start(&sqlite(&directory), 0).await.handled(1).await.remove(0);
    assert_eq!((&line["id"], &line["attempt"]), (&"1".into(), &2.into()));
}

#[tokio::test]
async fn sigterm_and_ctrl_c_drain() {
    let directory = tempfile::tempdir().unwrap();
    for (store, signal) in [(&*sqlite(&directory), Signal::TERM), ("memory", Signal::INT)] {
        let mut receiver = Receiver::start(store, 300).await;
        assert_eq!(receiver.send(1).await, accepted());
        receiver.process.signal(signal);
        assert!(receiver.process.exit().await.success());
        assert_eq!(receiver.kill().await, [1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_share_one_file() {
    let directory = tempfile::tempdir().unwrap();
    let store = sqlite(&directory);
    let (first, second) = tokio::join!(Receiver::start(&store, 0), Receiver::start(&store, 0));
    let answers = Load::start(vec![first.address, second.address]).finish(5000).await;
    assert_eq!(answers.into_keys().collect::<Vec<u16>>(), [200]);
    storage::drained(&store).await;
    assert!(
        [&first, &second].iter().all(|receiver| !receiver
            .process
            .stderr
            .now()
            .concat()
            .contains("ERROR"))
    );
    let (mut handled, theirs) = (first.kill().await, second.kill().await);
    assert!(!handled.is_empty() && !theirs.is_empty());
    handled.extend(theirs);
    handled.sort();
    assert_eq!(handled, (0..5000).collect::<Vec<u64>>());
}

fn soak(arguments: &str) -> (bool, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments.split(' ')).output().unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(report.contains("\nacked: "), "{report}");
    (output.status.success(), report)
}

#[test]
fn a_short_soak_on_sqlite() {
    let (is_clean, report) = soak("--kills 10 --events 5000");
    assert!(is_clean, "{report}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_short_soak_on_redis() {
    let (is_clean, report) = soak("--kills 10 --events 5000 --store redis");
    assert!(is_clean, "{report}");
}

#[test]
#[ignore = "needs Postgres"]
fn a_short_soak_on_postgres() {
    let (is_clean, report) = soak("--kills 10 --events 5000 --store postgres");
    assert!(is_clean, "{report}");
}

#[test]
#[ignore = "needs redis-server and Postgres"]
fn kills_let_no_two_runs_of_an_entity_overlap() {
    for store in ["sqlite", "redis", "postgres"] {
        let (is_clean, report) =
            soak(&format!("--kills 10 --events 3000 --entities 50 --store {store}"));
        assert!(is_clean && report.contains("their entity: 0 of"), "{report}");
    }
}

#[test]
#[ignore = "needs redis-server and Postgres"]
fn a_short_soak_with_everything_on() {
    for store in ["sqlite", "redis", "postgres"] {
        let (is_clean, report) =
            soak(&format!("--everything --kills 5 --crashes 1 --events 1500 --store {store}"));
        assert!(is_clean, "{report}");
    }
}

#[test]
#[ignore = "needs Postgres"]
fn the_ledger_has_one_row_for_each_event() {
    assert!(crate::programs::path("examples/ledger").is_file());
    let (is_clean, report) = soak("--ledger --kills 10 --crashes 1 --events 3000");
    assert!(is_clean, "{report}");
}

#[test]
fn the_soak_notices_an_ack_before_the_commit() {
    let (is_clean, report) = soak("--kills 40 --events 10000 --ack-early");
    assert!(!is_clean && !report.contains("never handled: 0\n"), "{report}");
}

#[tokio::test]
async fn an_event_that_aborts_the_process_spares_its_neighbours() {
    use crate::rig::*;
    const STORE: &str = "HOOKLATCH_TEST_ABORTING_STORE";

    // The test runs itself as the process that aborts.
    if let Ok(store) = std::env::var(STORE) {
        let (inbox, worker) = hooklatch::Inbox::new(storage::open(&store).await);
        let handler = axum::routing::post(async |event: hooklatch::Event| {
            tokio::time::sleep(SECOND / if event.id() == Some("0") { 50 } else { 20 }).await;
            if event.id() == Some("0") {
                std::process::abort();
            }
        });
        let app = axum::Router::new()
            .route(PATH, handler)
            .route_layer(inbox.layer("fanvue", hooklatch_tests::load::fanvue()));
        worker.lease(SECOND).spawn(app.clone());
        futures_util::future::join_all((0..8).map(|number| call(&app, delivery(number)))).await;
        return inbox.idle().await.unwrap();
    }

    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .arg("an_event_that_aborts_the_process")
        .env(STORE, sqlite(&directory))
        .current_dir(&directory);
    let aborts = (0..20).take_while(|_| !command.output().unwrap().status.success()).count();
    let stats = storage::drained(&sqlite(&directory)).await.remove(0);
    assert_eq!((aborts, stats.done, stats.dead), (6, 7, 1));
}

#[tokio::test]
async fn a_log_that_is_deleted_under_two_processes_loses_no_ack() {
    for suffixes in [&["-wal"][..], &["-wal", "-shm"], &["-shm"]] {
        let directory = tempfile::tempdir().unwrap();
        let store = sqlite(&directory);
        let receivers =
            [Receiver::start(&store, 60_000).await, Receiver::start(&store, 60_000).await];
        for number in 0..20 {
            if number == 10 {
                let file = |suffix| directory.path().join(format!("webhooks.db{suffix}"));
                suffixes.iter().for_each(|suffix| std::fs::remove_file(file(suffix)).unwrap());
            }
            assert_eq!(receivers[number % 2].send(number as u64).await.0, 200);
        }
        receivers[0].process.stderr.find("-wal or -shm file was deleted").await;
        drop(receivers);
        let left = storage::open(&store).await.stats(0).await.unwrap();
        assert_eq!(left[0].backlog(), 20, "{suffixes:?}");
    }
}
