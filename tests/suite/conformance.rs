//! The conformance suite, and the same promises through the layer, on every store.

use std::time::Duration;

use futures_util::FutureExt;
use hooklatch::store::Store;
use hooklatch::{MemoryStore, PostgresStore, RedisStore, SqliteStore};
use hooklatch_testkit::{check_store, idle};
use hooklatch_tests::postgres::{Bouncer, Postgres};
use hooklatch_tests::redis::{Cluster, Sentinels, Server};

use crate::batches::Clock;
use crate::rig::*;

/// Moves the store's clock, by the field that its scripts add to the server's time.
pub fn shift_redis_clock<'a>(primaries: impl IntoIterator<Item = &'a Server>, millis: i64) {
    for primary in primaries {
        for meta in primary.query::<Vec<String>>("KEYS hooklatch:*:meta").unwrap() {
            primary.run(&format!("HINCRBY {meta} test_shift {millis}"));
        }
    }
}

async fn check_all(store: impl Store + Clone, advance: impl AsyncFn(Duration)) {
    check_store(&store, advance).await;
    let store = Flaky::new(store);
    let rig = Rig::on(store.clone(), |layer| layer, succeed);

    let copies = futures_util::future::join_all((0..64).map(|_| rig.send(1))).await;
    let count = |answer| copies.iter().filter(|copy| *copy == answer).count();
    assert_eq!((count("200 accepted"), count("200 duplicate")), (1, 63));
    rig.runs.wait_for(1).await;

    // The client leaves once its event is queued. The event must still be handled.
    assert_eq!(rig.send(2).now_or_never(), None);
    rig.runs.wait_for(2).await;

    store.set(Fault::LoseReply);
    assert_eq!(rig.send(3).await, "200 duplicate");
    rig.runs.wait_for(3).await;
    rig.worker.shutdown().await.unwrap();
    assert_eq!(rig.runs.attempts(), [1, 1, 1]);
    let stats = rig
        .inbox
        .stats()
        .await
        .unwrap()
        .into_iter()
        .find(|stats| stats.endpoint == "fanvue")
        .unwrap();
    assert_eq!((stats.done, stats.backlog()), (3, 0));
}

async fn check_redis(url: &str, primaries: &[Server]) {
    let store = RedisStore::connect(url, "a {b} }c{:d").await.unwrap();
    check_all(store, async |time| shift_redis_clock(primaries, time.as_millis() as i64)).await;
}

#[tokio::test(start_paused = true)]
async fn memory() {
    check_all(MemoryStore::new(), tokio::time::advance).await;
}

#[tokio::test]
async fn sqlite() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), Clock::new());
    check_all(clock.sqlite(&directory).await, async |time| clock.advance(time)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis() {
    let server = Server::start("").await;
    check_redis(&server.url(), &[server]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_cluster() {
    let cluster = Cluster::start(false).await;
    check_redis(&cluster.url(), &cluster.primaries).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_sentinel() {
    let set = Sentinels::start().await;
    check_redis(&set.url(), std::slice::from_ref(&set.primary)).await;
}

async fn check_postgres(server: &Postgres, url: &str) {
    let store = PostgresStore::connect(url, "a \"$$'; b").await.unwrap();
    let ahead = std::cell::Cell::new(0);
    let advance = async |time: Duration| {
        ahead.update(|ahead| ahead + time.as_millis() as i64);
        server.set_clock(r#""a ""$$'; b""#, ahead.get()).await;
    };
    check_all(store, advance).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn postgres() {
    let server = Postgres::start("").await;
    check_postgres(&server, &server.url()).await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn postgres_through_pgbouncer() {
    let server = Postgres::start("").await;
    let bouncer = Bouncer::start(&server).await;
    check_postgres(&server, &bouncer.url()).await;
}

#[tokio::test(start_paused = true)]
async fn sqlite_runs_on_a_paused_clock() {
    let directory = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(directory.path().join("db"))
        .await
        .unwrap()
        .with_clock(hooklatch_testkit::tokio_clock());
    let rig = Rig::on(
        store,
        |layer| layer.max_attempts(8),
        async |_| axum::http::StatusCode::BAD_GATEWAY,
    );
    rig.send(1).await;
    assert_eq!((idle(&rig.inbox).await.dead, rig.runs.events().len()), (1, 8));
}
