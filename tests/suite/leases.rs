//! Several workers on one store, some of which lose touch with it.

use std::sync::Arc;
use std::time::Duration;

use hooklatch::{MemoryStore, State};
use hooklatch_testkit::idle;
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_long_handler_keeps_its_lease() {
    let store = MemoryStore::new();
    let slow = Rig::on(
        store.clone(),
        |layer| layer,
        async |event| (sleep(200 * SECOND).await, succeed(event).await).1,
    );
    slow.send(1).await;
    let other = Rig::on(store, |layer| layer, succeed);
    assert_eq!(
        (idle(&slow.inbox).await.done, slow.runs.attempts(), other.runs.attempts()),
        (1, vec![1], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_cancelled_before_another_worker_takes_over() {
    let (store, alive) = (MemoryStore::new(), Arc::new(()));
    let (view, guard) = (Flaky::new(store.clone()), Arc::downgrade(&alive));
    let cut_off = Rig::on(
        view.clone(),
        |layer| layer,
        move |event| {
            let alive = guard.upgrade();
            async move { (hang(event).await, alive).0 }
        },
    );
    cut_off.send(1).await;
    sleep(7 * SECOND).await;
    assert_eq!(Arc::strong_count(&alive), 2);

    view.set(Fault::Down);
    let (other, since) = (Rig::on(store, |layer| layer, hang), Instant::now());
    assert_eq!(other.runs.wait_for(1).await[0].attempt(), 2);
    assert!(since.elapsed() < 20 * SECOND && Arc::strong_count(&alive) == 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_completion_is_ignored() {
    let store = MemoryStore::new();
    let view = Flaky::new(store.clone());
    let old = Rig::on(
        view.clone(),
        |layer| layer,
        async |event| (sleep(SECOND).await, succeed(event).await).1,
    );
    old.send(1).await;
    view.set(Fault::Down);
    let new = Rig::on(store, |layer| layer, hang);
    new.runs.wait_for(1).await;

    view.set(Fault::None);
    sleep(10 * SECOND).await;
    let stats = new.inbox.stats().await.unwrap().remove(0);
    assert_eq!(
        (stats.running, stats.done, old.runs.attempts(), new.runs.attempts()),
        (1, 0, vec![1], vec![2])
    );
}

#[tokio::test(start_paused = true)]
async fn results_from_an_outage_are_written_afterwards() {
    let store = Flaky::new(MemoryStore::new());
    let rig = Rig::on(
        store.clone(),
        |layer| layer,
        async |event| (sleep(SECOND).await, succeed(event).await).1,
    );
    rig.send(1).await;
    store.set(Fault::Hung);
    sleep(600 * SECOND).await;
    store.set(Fault::None);
    assert_eq!((idle(&rig.inbox).await.done, rig.runs.attempts()), (1, vec![1]));
}

#[tokio::test(start_paused = true)]
async fn innocent_events_finish_when_one_keeps_losing_its_lease() {
    // A worker that is cut off for good is a dead process, as far as the store can tell.
    for max_attempts in [2, 3, 36] {
        let store = MemoryStore::new();
        let (mut deaths, mut view) = (0, Flaky::new(store.clone()));
        let rig = loop {
            let (dying, (died, mut death)) = (view.clone(), tokio::sync::mpsc::unbounded_channel());
            let rig = Rig::on(
                view.clone(),
                |layer| layer.max_attempts(max_attempts),
                move |event| {
                    let (dying, died) = (dying.clone(), died.clone());
                    async move {
                        sleep(Duration::from_millis(10)).await;
                        if event.id() == Some("0") {
                            dying.set(Fault::Hung);
                            let _ = died.send(());
                        }
                        sleep(Duration::from_millis(100)).await;
                        succeed(event).await
                    }
                },
            );
            futures_util::future::join_all((0..20).map(|number| rig.send(number))).await;
            tokio::select! {
                _ = death.recv() => (deaths, view) = (deaths + 1, Flaky::new(store.clone())),
                _ = rig.inbox.idle() => break rig,
            }
        };
        let (stats, dead) = (idle(&rig.inbox).await, listed(&rig.inbox, State::Dead).await);
        assert_eq!((stats.done, stats.dead, deaths), (19, 1, max_attempts.min(6)));
        assert!(
            dead[0].event.id() == Some("0")
                && dead[0].reason.as_ref().unwrap().contains("process died")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn claims_whose_answers_are_lost_use_up_no_attempt() {
    let store = Flaky::new(MemoryStore::new());
    store.set(Fault::LoseClaims);
    let rig = Rig::on(store.clone(), |layer| layer.max_attempts(1), succeed);
    for number in 0..5 {
        assert!(rig.send(number).await.starts_with("200"));
    }
    sleep(200 * SECOND).await;
    store.set(Fault::None);
    assert_eq!((idle(&rig.inbox).await.done, rig.runs.attempts()), (5, vec![1; 5]));
}

#[tokio::test(start_paused = true)]
async fn large_lapsed_events_come_back_together() {
    let directory = tempfile::tempdir().unwrap();
    let store = hooklatch::SqliteStore::open(directory.path().join("db"))
        .await
        .unwrap()
        .with_clock(hooklatch_testkit::tokio_clock());
    let view = Flaky::new(store.clone());
    let dying = Rig::on(view.clone(), |layer| layer, hang);
    for byte in 0..12 {
        call(
            &dying.app,
            hooklatch_testkit::signed(&hooklatch_tests::load::fanvue(), PATH, vec![byte; 2 << 20]),
        )
        .await;
    }
    view.set(Fault::Down);
    let next = Rig::on(store, |layer| layer, hang);
    next.runs.wait_for(12).await;
    assert!(next.runs.times()[11] - next.runs.times()[0] < SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_outlasts_a_lease_uses_up_no_attempt() {
    for fault in [Fault::Down, Fault::Hung] {
        let store = MemoryStore::new();
        let [own_view, other_view] = [(); 2].map(|()| Flaky::new(store.clone()));
        let slow = async |event| (sleep(30 * SECOND).await, succeed(event).await).1;
        let holder = Rig::on(own_view.clone(), |layer| layer.max_attempts(1), slow);
        holder.send(1).await;
        let other = Rig::on(other_view.clone(), |layer| layer.max_attempts(1), slow);
        [&own_view, &other_view].iter().for_each(|view| view.set(fault));
        sleep(60 * SECOND).await;

        // The other replica is the first to get through.
        other_view.set(Fault::None);
        sleep(2 * SECOND).await;
        own_view.set(Fault::None);
        assert_eq!(idle(&other.inbox).await.done, 1);
        assert_eq!([holder.runs.attempts(), other.runs.attempts()].concat(), [1, 1]);
    }
}
