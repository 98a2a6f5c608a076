//! Postgres crashes, drops connections and fails over, and no acked event is lost.

use std::time::Duration;

use hooklatch::{Inbox, PostgresStore};
use hooklatch_tests::eventually;
use hooklatch_tests::postgres::Postgres;
use sqlx::postgres::PgPoolOptions;

use crate::postgres::rig;
use crate::rig::*;

async fn acked(rig: &Rig, number: u64) -> String {
    eventually("it is acked", async || {
        Some(rig.send(number).await).filter(|reply| reply.starts_with("200"))
    })
    .await
}

async fn done(inbox: &Inbox, events: u64) {
    let done = async || inbox.stats().await.ok()?.pop().filter(|stats| stats.done == events);
    assert_eq!(eventually("all are done", done).await.backlog(), 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_ack_survives_a_crash_where_commits_do_not_wait_for_the_disk() {
    let mut server = Postgres::start("synchronous_commit = off\nwal_writer_delay = 10s").await;
    let rig = rig(&server.url()).await;
    for number in 0..5 {
        assert_eq!(acked(&rig, number).await, "200 accepted");
        server.kill();
        assert!(rig.send(100).await.starts_with("503"));
        server.revive().await;
        assert_eq!(acked(&rig, number).await, "200 duplicate");
    }
    done(&rig.inbox, 5).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn connections_that_were_dropped_while_idle_cost_no_ack() {
    let server = Postgres::start("").await;
    let rig = rig(&server.url()).await;
    let others =
        "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    for number in 0..5 {
        assert_eq!(acked(&rig, number).await, "200 accepted");
        done(&rig.inbox, number + 1).await;
        assert!(
            server.number(&format!("SELECT count(pg_terminate_backend(pid, 5000)) {others}")).await
                > 0
        );
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_standby_acks_nothing_until_it_is_promoted() {
    let mut primary = Postgres::start("").await;
    let pool = PgPoolOptions::new().connect_lazy(&primary.url()).unwrap();
    let store = PostgresStore::from_pool(pool.clone(), "inbox").await.unwrap();
    let standby = primary.standby().await;
    primary.run("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    primary.run("SELECT pg_reload_conf()").await;
    let in_sync = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("it is in sync", async || (primary.number(in_sync).await == 1).then_some(())).await;
    let refused = PostgresStore::connect(&standby.url(), "inbox").await.unwrap_err();
    assert!(refused.to_string().contains("standby"), "{refused}");

    let fail = async |_| axum::http::StatusCode::INTERNAL_SERVER_ERROR;
    let rig = Rig::on(
        store,
        |layer| layer.backoff(Duration::from_secs(600), Duration::from_secs(600)),
        fail,
    );
    for number in 0..20 {
        assert_eq!(acked(&rig, number).await, "200 accepted");
    }
    primary.kill();
    // As when the server's name starts to lead to the standby.
    pool.set_connect_options(standby.url().parse().unwrap());
    let is_seen = async || {
        rig.inbox.ready().await.err().filter(|error| error.to_string().contains("standby"))
    };
    eventually("it has reached the standby", is_seen).await;
    for known_or_new in [0, 20] {
        assert!(rig.send(known_or_new).await.starts_with("503"));
    }

    standby.run("SELECT pg_promote()").await;
    for number in 0..20 {
        assert_eq!(acked(&rig, number).await, "200 duplicate");
    }
    // It is a duplicate if a commit with the refused copy was under way at the promotion.
    acked(&rig, 20).await;
    assert_eq!(rig.inbox.stats().await.unwrap()[0].backlog(), 21);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_locked_event_holds_up_no_ack_and_no_other_event() {
    let server = Postgres::start("").await;
    let store = PostgresStore::connect(&server.url(), "inbox").await.unwrap();
    let first = Rig::on(store, |layer| layer, hang);
    assert_eq!(first.send(0).await, "200 accepted");
    let mut locker = server.connect().await;
    sqlx::raw_sql("BEGIN; UPDATE inbox.events SET reason = NULL")
        .execute(&mut locker)
        .await
        .unwrap();
    server.set_clock("inbox", 3_600_000).await;

    let second = rig(&server.url()).await;
    assert_eq!(second.send(0).await, "200 duplicate");
    assert_eq!(second.send(1).await, "200 accepted");
    assert_eq!(second.runs.wait_for(1).await[0].id(), Some("1"));
}
