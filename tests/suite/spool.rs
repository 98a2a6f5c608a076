//! The spool's rules, in front of a store that fails on demand.

use axum::Router;
use hooklatch::store::Store;
use hooklatch::{Inbox, MemoryStore, ShutdownError, SqliteStore, Stats, Worker};
use hooklatch_testkit::{idle, signed};
use hooklatch_tests::load::fanvue;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::rig::*;

async fn open(store: &Flaky, directory: &TempDir) -> (Inbox, Worker) {
    Inbox::with_spool(store.clone().into(), directory.path().join("spool.db")).await.unwrap()
}

fn parts() -> (Flaky, TempDir) {
    (Flaky::new(MemoryStore::new()), tempfile::tempdir().unwrap())
}

async fn spooled(inbox: &Inbox) -> u64 {
    inbox.spooled().await.unwrap().iter().map(Stats::backlog).sum()
}

#[tokio::test(start_paused = true)]
async fn only_the_first_ack_of_an_outage_waits_and_all_copies_run_once() {
    for fault in [Fault::Down, Fault::Hung, Fault::LoseClaims] {
        let (store, directory) = parts();
        let rig = Rig::of(open(&store, &directory).await, |layer| layer, succeed);
        assert_eq!((&*rig.send(0).await, idle(&rig.inbox).await.done), ("200 accepted", 1));
        assert_eq!(rig.inbox.spooled().await, Ok(Vec::new()));

        store.set(fault);
        let started = Instant::now();
        for number in [1, 2, 0, 3, 2, 1] {
            assert!(rig.send(number).await.starts_with("200"));
        }
        assert!(started.elapsed() < SECOND && rig.inbox.ready().await.is_ok());
        if fault != Fault::LoseClaims {
            sleep(30 * SECOND).await;
            assert_eq!((spooled(&rig.inbox).await, rig.runs.events().len()), (4, 1));
        }

        store.set(Fault::None);
        assert_eq!((idle(&rig.inbox).await.done, spooled(&rig.inbox).await), (4, 0));
        assert_eq!((&*rig.send(3).await, rig.runs.attempts()), ("200 duplicate", vec![1; 4]));
        assert_eq!(rig.worker.shutdown().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_endpoint_is_spooled_and_holds_up_no_other() {
    let (store, directory) = parts();
    let ((inbox, worker), runs) = (open(&store, &directory).await, Runs::default());
    let full = inbox.layer("full", fanvue()).backlog_limit(0);
    let app = Router::new()
        .route("/full", Runs::default().route(hang).route_layer(full))
        .route(PATH, runs.route(succeed).route_layer(inbox.layer("fanvue", fanvue())));
    worker.spawn(app.clone());
    for number in 0..200 {
        assert_eq!(
            call(&app, signed(&fanvue(), "/full", number.to_string())).await,
            "200 accepted"
        );
    }
    store.set(Fault::Down);
    call(&app, delivery(0)).await;
    store.set(Fault::None);
    runs.wait_for(1).await;
    assert_eq!(inbox.spooled().await.unwrap()[1].waiting, 200);
}

#[tokio::test(start_paused = true)]
async fn events_that_the_store_never_takes_do_not_stop_the_others() {
    let (store, directory) = parts();
    let rig = Rig::of(open(&store, &directory).await, |layer| layer, succeed);
    store.set(Fault::NoLargeBodies);
    // More of them than are offered at once.
    for byte in 0..70 {
        assert_eq!(
            call(&rig.app, signed(&fanvue(), PATH, vec![byte; 300_000])).await,
            "200 accepted"
        );
    }
    for number in 0..100 {
        assert_eq!(rig.send(number).await, "200 accepted");
        sleep(SECOND).await;
    }
    assert_eq!((rig.runs.wait_for(100).await.len(), spooled(&rig.inbox).await), (100, 70));
    store.set(Fault::None);
    assert_eq!(idle(&rig.inbox).await.done, 170);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_forwards_what_it_can_and_reports_the_rest() {
    let (store, directory) = parts();
    let rig = Rig::of(open(&store, &directory).await, |layer| layer, succeed);
    store.set(Fault::Down);
    futures_util::future::join_all((0..100).map(|number| rig.send(number))).await;
    assert_eq!(rig.worker.shutdown().await, Err(ShutdownError::Spooled(100)));

    // This process has no layer for those events, so it must store them and not run them.
    let (inbox, worker) = open(&store, &directory).await;
    let stopping = worker.spawn(Router::new()).shutdown();
    let (stopped, ()) = tokio::join!(stopping, async {
        sleep(10 * SECOND).await;
        store.set(Fault::None);
    });
    assert_eq!((stopped, store.stats(0).await.unwrap()[0].waiting), (Ok(()), 100));
    assert!(inbox.health().is_empty());
}

#[tokio::test(start_paused = true)]
async fn events_of_an_endpoint_without_a_layer_are_stored_and_not_claimed() {
    let (store, directory) = parts();
    let rig = Rig::of(open(&store, &directory).await, |layer| layer, succeed);
    store.set(Fault::Down);
    rig.send(0).await;
    rig.worker.shutdown().await.unwrap_err();

    store.set(Fault::None);
    let (inbox, worker) = open(&store, &directory).await;
    worker.spawn(Router::new());
    sleep(10 * SECOND).await;
    assert_eq!(listed(&inbox, hooklatch::State::Waiting).await[0].event.attempt(), 0);
}

#[tokio::test]
async fn a_store_and_a_spool_are_not_taken_for_each_other() {
    let (store, directory) = parts();
    drop(open(&store, &directory).await);
    let error = SqliteStore::open(directory.path().join("spool.db")).await.unwrap_err();
    assert!(error.to_string().contains("it is a spool"));
    let path = directory.path().join("store.db");
    SqliteStore::open(&path).await.unwrap();
    let error = Inbox::with_spool(store.into(), path).await.unwrap_err();
    assert!(error.to_string().contains("it is a store"));
}
