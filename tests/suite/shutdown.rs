//! Stopping in stages.

use std::time::Duration;

use hooklatch::{MemoryStore, ShutdownError, State};
use hooklatch_testkit::idle;
use tokio::time::{Instant, sleep};

use crate::rig::*;

async fn slow(event: hooklatch::Event) -> axum::http::StatusCode {
    sleep(3 * SECOND).await;
    succeed(event).await
}

#[tokio::test(start_paused = true)]
async fn running_handlers_finish_and_the_backlog_stays_stored() {
    let rig = Rig::on(Flaky::new(MemoryStore::new()), |layer| layer.concurrency(2), slow);
    for number in 0..5 {
        rig.send(number).await;
    }
    let started = Instant::now();
    assert_eq!(rig.worker.shutdown().await, Ok(()));
    let stats = rig.inbox.stats().await.unwrap().remove(0);
    assert_eq!(
        (stats.done, stats.running, stats.waiting, started.elapsed().as_secs()),
        (2, 0, 3, 3)
    );
    assert_eq!(call(&rig.app, delivery(9)).await, "503 shutting_down");
    assert!(rig.inbox.ready().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_events_are_given_back_with_their_attempt() {
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(store.clone(), |layer| layer.max_attempts(1), hang);
    rig.send(1).await;
    let started = Instant::now();
    assert_eq!((rig.worker.shutdown().await, started.elapsed().as_secs()), (Ok(()), 20));
    assert_eq!(listed(&rig.inbox, State::Waiting).await.len(), 1);

    let (next, started) = (Rig::on(store, |layer| layer.max_attempts(1), succeed), Instant::now());
    assert_eq!((next.runs.wait_for(1).await[0].attempt(), started.elapsed()), (1, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_memory_store_drains_its_backlog_and_reports_the_rest() {
    for (events, expected) in [(4, Ok(())), (10, Err(ShutdownError::Abandoned(4)))] {
        let rig = Rig::on(MemoryStore::new(), |layer| layer.concurrency(1), slow);
        for number in 0..events {
            rig.send(number).await;
        }
        let (result, late) =
            tokio::join!(biased; rig.worker.shutdown(), call(&rig.app, delivery(99)));
        assert_eq!((result, &*late), (expected, "503 shutting_down"));
    }
}

#[tokio::test(start_paused = true)]
async fn results_that_cannot_be_stored_are_reported() {
    for (events, expected) in [(0, Ok(())), (1, Err(ShutdownError::NotFlushed))] {
        let store = Flaky::new(MemoryStore::new());
        let rig = Rig::on(store.clone(), |layer| layer, slow);
        for number in 0..events {
            rig.send(number).await;
        }
        store.set(Fault::Down);
        sleep(2 * SECOND).await;
        assert_eq!(rig.worker.shutdown().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_handle_leaves_the_worker_running() {
    let Rig { inbox, app, worker, .. } = Rig::new();
    drop(worker);
    call(&app, delivery(1)).await;
    assert_eq!(idle(&inbox).await.done, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_is_dropped_loses_nothing_and_leaves_no_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for is_polled in [true, false] {
        let (store, alive) = (Flaky::new(MemoryStore::new()), std::sync::Arc::new(()));
        let guard = std::sync::Arc::downgrade(&alive);
        let rig = Rig::on(
            store,
            |layer| layer.concurrency(2),
            move |event| {
                let alive = guard.upgrade();
                async move { (hang(event).await, alive).0 }
            },
        );
        for number in 0..3 {
            rig.send(number).await;
        }
        let shutdown = rig.worker.shutdown();
        if is_polled {
            assert!(tokio::time::timeout(SECOND, shutdown).await.is_err());
        } else {
            drop(shutdown);
        }
        sleep(SECOND).await;
        assert_eq!((tasks(), std::sync::Arc::strong_count(&alive)), (0, 1));
        let waiting = listed(&rig.inbox, State::Waiting).await;
        assert_eq!(waiting.iter().map(|record| record.event.attempt()).collect::<Vec<_>>(), [0; 3]);
    }

    let rig = Rig::on(MemoryStore::new(), |layer| layer.concurrency(1), slow);
    for number in 0..3 {
        rig.send(number).await;
    }
    assert!(tokio::time::timeout(SECOND, rig.worker.shutdown()).await.is_err());
    sleep(10 * SECOND).await;
    assert_eq!((tasks(), rig.inbox.stats().await.unwrap()[0].done), (0, 3));
}
