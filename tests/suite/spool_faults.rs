//! Real receivers with a spool, in front of a real Redis or Postgres.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use hooklatch_tests::load::Load;
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::process::{Process, Signal};
use hooklatch_tests::redis::{Cluster, Server};
use hooklatch_tests::{client, eventually, storage};

use crate::programs::{self, Receiver, accepted, hooklatch};

fn command(store: &str, spool: &Path) -> Command {
    let mut command = Receiver::command(store);
    command.env("SPOOL", spool);
    command
}

async fn gauge(receiver: &Receiver, name: &str) -> f64 {
    let (_, metrics) = client::get(receiver.address, "/metrics").await.unwrap();
    let series = format!("hooklatch_{name}{{webhook_endpoint=\"fanvue\"}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap()
}

/// The store is down at the start, and has never been used. Then `revive` brings it up.
async fn check_kills_lose_nothing(url: &str, revive: impl Future<Output = ()>) {
    const EVENTS: u64 = 6000;
    let directory = tempfile::tempdir().unwrap();
    let start =
        async || Receiver::spawn(&mut command(url, &directory.path().join("spool.db"))).await;
    let mut receiver = start().await;
    assert_eq!(client::get(receiver.address, "/healthz").await.unwrap().0, 200);
    let (load, mut revive, mut handled) =
        (Load::start(vec![receiver.address]), Some(revive), Vec::new());
    load.allow(EVENTS);
    for acked in [1000, 2000, 3000, 3500, 4000] {
        load.acked(acked).await;
        if let Some(revive) = revive.take_if(|_| acked == 3000) {
            assert!(gauge(&receiver, "spooled").await >= 3000.0 && handled.is_empty());
            assert!(gauge(&receiver, "oldest_spooled_seconds").await > 0.0);
            revive.await;
        }
        if revive.is_none() {
            // So that the kill falls into the forwarding.
            receiver.handled(1).await;
        }
        handled.extend(receiver.kill().await);
        receiver = start().await;
        load.replace_receiver(0, receiver.address);
    }
    assert!(!load.finish(EVENTS).await.contains_key(&503));
    eventually("the spool is empty", async || {
        (gauge(&receiver, "spooled").await == 0.0).then_some(())
    })
    .await;
    assert_eq!(storage::drained(url).await[0].done, EVENTS, "each event was stored once");
    handled.extend(receiver.kill().await);
    assert_eq!(BTreeSet::from_iter(handled), (0..EVENTS).collect());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn kills_during_and_after_an_outage_of_redis_lose_nothing() {
    let mut server = Server::start("").await;
    server.process.kill();
    check_kills_lose_nothing(&server.url(), server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres"]
async fn kills_during_and_after_an_outage_of_postgres_lose_nothing() {
    let mut server = Postgres::start("").await;
    server.kill();
    check_kills_lose_nothing(&server.url(), server.revive()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_is_hung_full_or_unsafe_costs_no_503() {
    let (server, directory) = (Server::start("").await, tempfile::tempdir().unwrap());
    let receiver = Receiver::spawn(&mut command(&server.url(), &directory.path().join("s"))).await;
    let set = |setting| match setting {
        "stop" => server.process.signal(Signal::STOP),
        "go" => server.process.signal(Signal::CONT),
        _ => server.run(&format!("CONFIG SET {setting}")),
    };
    let troubles =
        [("stop", "go"), ("maxmemory 1", "maxmemory 0"), ("appendonly no", "appendonly yes")];
    for (number, (bad, good)) in (0..).zip(troubles) {
        set(bad);
        assert_eq!(
            (receiver.send(number).await, gauge(&receiver, "spooled").await),
            (accepted(), 1.0)
        );
        assert_eq!(client::get(receiver.address, "/healthz").await.unwrap().0, 200);
        set(good);
        receiver.handled(number as usize + 1).await;
        eventually("it is forwarded", async || {
            (gauge(&receiver, "spooled").await == 0.0).then_some(())
        })
        .await;
    }
    assert_eq!(receiver.kill().await, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_clusters_lost_primary_holds_up_only_its_own_events() {
    let (mut cluster, directory) = (Cluster::start(false).await, tempfile::tempdir().unwrap());
    cluster.primaries.iter_mut().for_each(|node| node.process.kill());
    let receiver = Receiver::spawn(&mut command(&cluster.url(), &directory.path().join("s"))).await;
    assert!(!Load::start(vec![receiver.address]).finish(3000).await.contains_key(&503));
    for node in &mut cluster.primaries[..2] {
        node.restart().await;
    }
    // They hold 11 of the 16 partitions.
    receiver.handled(1900).await;
    cluster.primaries[2].restart().await;
    receiver.handled(3000).await;
}

#[tokio::test]
#[ignore = "needs redis-server and Postgres"]
async fn a_mistake_at_the_start_is_no_outage() {
    let (redis, postgres) = (Server::start("requirepass right").await, Postgres::start("").await);
    let directory = tempfile::tempdir().unwrap();
    // No label may be this long, so no name server is asked.
    let unknown = format!("{}.invalid", "x".repeat(64));
    for (url, cause) in [
        (redis.url().replace("//", "//:hush@"), "password"),
        ("redis://:hush@a b".into(), "HOST:PORT"),
        (format!("redis://:hush@{unknown}"), "lookup"),
        (format!("postgres://app:hush@{unknown}/db"), "lookup"),
        (postgres.url() + "s", "does not exist"),
        (postgres.url().replace("postgres@", "nobody:hush@"), "does not exist"),
        ("memory".into(), "Postgres or Redis"),
    ] {
        let mut receiver = Process::spawn(&mut command(&url, &directory.path().join("spool.db")));
        let log = receiver.stderr.all().await.join("\n");
        assert!(log.contains(cause) && !log.contains("hush"), "{url}: {log}");
        assert!(!receiver.exit().await.success());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_command_forwards_what_a_dead_replica_left() {
    let (mut server, directory) = (Server::start("").await, tempfile::tempdir().unwrap());
    let spool = directory.path().join("spool.db");
    let dead = Receiver::spawn(&mut command(&server.url(), &spool)).await;
    server.process.kill();
    for number in 0..100 {
        assert_eq!(dead.send(number).await, accepted());
    }
    dead.kill().await;
    let words = format!("forward {} --json --store {}", spool.display(), server.url());
    assert_eq!(hooklatch(&words, "", "").await.code, 3);

    server.restart().await;
    let living = Receiver::start(&server.url(), 0).await;
    assert_eq!(living.send(7).await, accepted());
    hooklatch::RedisStore::connect(&server.url(), "other").await.unwrap();
    for wrong in [
        format!("{words} --namespace typo"),
        format!("{words} --namespace other"),
        words.replace("spool.db", "typo.db"),
    ] {
        assert_eq!(hooklatch(&wrong, "", "").await.code, 2, "{wrong}");
    }
    for forwarded in [100, 0] {
        let ran = hooklatch(&words, "", "").await;
        assert_eq!(
            (ran.code, ran.json()),
            (0, serde_json::json!({"forwarded": forwarded, "left": 0}))
        );
    }
    assert_eq!(storage::drained(&server.url()).await[0].done, 100);
    assert_eq!(living.kill().await.len(), 100);
}

#[test]
#[ignore = "needs redis-server and Postgres"]
fn simulated_senders_see_no_outage() {
    let soaks = ["redis", "postgres"].map(|store| {
        Command::new(programs::path("soak"))
            .args(["--store", store, "--outage", "12"])
            .spawn()
            .unwrap()
    });
    assert_eq!(soaks.map(|mut soak| soak.wait().unwrap().success()), [true; 2]);
}
