//! Ways in which Redis could lose acked events without a word.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use hooklatch::store::Store;
use hooklatch::{RedisStore, StoreError};
use hooklatch_testkit::idle;
use hooklatch_tests::process::Signal;
use hooklatch_tests::redis::Server;
use hooklatch_tests::{client, eventually, link};
use tokio::time::timeout;

use crate::batches::{DAY, pass_through};
use crate::programs::{Receiver, accepted, hooklatch};
use crate::redis::{connect, refusal};
use crate::rig::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_can_lose_events_is_refused() {
    for (settings, fix) in [
        ("appendonly no", "appendonly yes"),
        ("maxmemory 100mb\nmaxmemory-policy allkeys-lru", "noeviction"),
    ] {
        let server = Server::start(settings).await;
        let message = refusal(&server.url()).await;
        assert!(
            message.contains(fix) && message.contains("connect_allowing_data_loss"),
            "{message}"
        );
        assert_eq!(server.query("DBSIZE"), Ok(0));
        let store = RedisStore::connect_allowing_data_loss(&server.url(), "test").await.unwrap();
        assert_eq!(Rig::on(store, |layer| layer, succeed).send(1).await, "200 accepted");
    }
    for safe in [
        "maxmemory-policy allkeys-lru",
        "maxmemory 100mb\nmaxmemory-policy volatile-lru",
        "rename-command CONFIG \"\"",
    ] {
        connect(&Server::start(safe).await).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_stands_in_for_the_file_only_on_the_users_word() {
    let primary = Server::start("appendonly no").await;
    let replica = primary.replica().await;
    assert!(refusal(&primary.url()).await.contains("?failover=managed"));
    assert!(refusal(&replica.url()).await.contains("replica"));

    let store = RedisStore::connect(&format!("{}?failover=managed", primary.url()), "test");
    let rig = Rig::on(store.await.unwrap(), |layer| layer, succeed);
    assert_eq!(rig.send(1).await, "200 accepted");
    drop(replica);
    assert_eq!(rig.send(2).await, "503 store_unavailable");
    assert!(rig.inbox.ready().await.unwrap_err().to_string().contains("no live replica"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_setting_that_turns_unsafe_stops_acks_and_not_the_backlog() {
    let server = Server::start("maxmemory 100mb").await;
    let receiver = Receiver::start(&server.url(), 1500).await;
    for (number, (bad, good)) in (0..).step_by(2).zip([
        ("appendonly no", "appendonly yes"),
        ("maxmemory-policy allkeys-lru", "maxmemory-policy noeviction"),
    ]) {
        assert_eq!(receiver.send(number).await, accepted());
        server.run(&format!("CONFIG SET {bad}"));
        // No delivery is needed for that.
        assert!(receiver.process.stderr.find(&format!("`{bad}`")).await.contains("ERROR"));
        for copy_or_new in [number, number + 1] {
            assert_eq!(receiver.send(copy_or_new).await, (503, "store_unavailable".into()));
        }
        assert_eq!(client::get(receiver.address, "/healthz").await.unwrap().0, 503);
        receiver.handled(number as usize + 1).await;

        server.run(&format!("CONFIG SET {good}"));
        eventually("it is safe again", async || {
            (receiver.send(number + 1).await == accepted()).then_some(())
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_one_connection_finds_holds_for_the_others() {
    let server = Server::start("maxmemory 100mb").await;
    let store = RedisStore::connect(&server.url(), "test").await.unwrap();
    // Calls at the same time take a connection each.
    let on_three = async || {
        let answers = tokio::join!(store.probe(0), store.probe(0), store.probe(0));
        [answers.0.is_ok(), answers.1.is_ok(), answers.2.is_ok()]
    };
    assert_eq!(on_three().await, [true; 3]);
    for (policy, is_safe) in [("allkeys-lru", false), ("noeviction", true)] {
        server.run(&format!("CONFIG SET maxmemory-policy {policy}"));
        let is_noticed = async || (store.probe(0).await.is_ok() == is_safe).then_some(());
        eventually("the first connection notices", is_noticed).await;
        assert_eq!(on_three().await, [is_safe; 3]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_process_reports_a_wipe() {
    for restarts in [false, true] {
        let mut server = Server::start("").await;
        let receivers =
            [Receiver::start(&server.url(), 0).await, Receiver::start(&server.url(), 0).await];
        // This one sleeps through the wipe, and finds the keys made again by the other.
        receivers[1].process.signal(Signal::STOP);
        if restarts {
            server.process.kill();
            std::fs::remove_dir_all(server.directory().join("appendonlydir")).unwrap();
            server.restart().await;
        } else {
            server.run("FLUSHALL");
        }
        assert_eq!(receivers[0].send(1).await, accepted());
        receivers[1].process.signal(Signal::CONT);
        for receiver in &receivers {
            assert!(
                receiver.process.stderr.find("has lost this store's data").await.contains("ERROR")
            );
            let (_, metrics) = client::get(receiver.address, "/metrics").await.unwrap();
            assert!(metrics.contains("hooklatch_store_losses_total 1"), "{metrics}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_info_hidden_it_warns_and_still_finds_a_later_replica() {
    let primary = Server::start("user app on >hush ~* +@all -info").await;
    take_log();
    let url = format!("redis://app:hush@127.0.0.1:{}", primary.port);
    let rig = Rig::on(RedisStore::connect(&url, "test").await.unwrap(), |layer| layer, succeed);
    assert_eq!(rig.send(0).await, "200 accepted");
    assert!(take_log().contains("hides its settings"));

    let _replica = primary.replica().await;
    let mut numbers = 1..;
    eventually("a write waits for the replica", async || {
        rig.send(numbers.next()?).await;
        let clients: String = primary.query("CLIENT LIST").unwrap();
        // The connections that look for a replica also wait, but they do not grow old.
        let is_young = |client: &str| client.contains("age=0 ") || client.contains("age=1 ");
        clients.lines().any(|client| client.contains("cmd=wait") && !is_young(client)).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_ack_goes_to_a_primary_whose_name_is_moving_to_its_replica() {
    let old = Server::start("").await;
    let new = old.replica().await;
    let name = Arc::new(AtomicU16::new(old.port));
    let url = format!("redis://127.0.0.1:{}", link::movable(name.clone()).await);
    let rig = Rig::on(RedisStore::connect(&url, "test").await.unwrap(), |layer| layer, succeed);
    assert_eq!((&*rig.send(1).await, idle(&rig.inbox).await.done), ("200 accepted", 1));

    new.run("REPLICAOF NO ONE");
    assert!(timeout(2 * SECOND, rig.send(2)).await.is_err(), "the old primary gave an ack");
    name.store(new.port, Ordering::Relaxed);
    assert_eq!([rig.send(1).await, rig.send(3).await], ["200 duplicate", "200 accepted"]);

    // Here nothing on the open connection shows the move.
    let third = Server::start("").await;
    name.store(third.port, Ordering::Relaxed);
    let mut numbers = 4..;
    eventually("events follow the name", async || {
        rig.send(numbers.next()?).await;
        third.query::<u64>("DBSIZE").ok().filter(|keys| *keys > 1)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_is_still_loading_holds_no_ack_up() {
    let primary = Server::start("rdbcompression no").await;
    let rig = Rig::on(connect(&primary).await, |layer| layer, succeed);
    (0..600).for_each(|key| primary.run(&format!("SET {key} {}", "x".repeat(2000))));
    // A file makes the primary count it as online as soon as that is sent.
    primary.run("CONFIG SET repl-diskless-sync no");
    let slow = "key-load-delay 100000\nloading-process-events-interval-bytes 1024";
    let replica = Server::start(&format!("{slow}\nreplicaof 127.0.0.1 {}", primary.port)).await;
    let is_loading = || primary.info("slave0").filter(|line| line.contains("online,offset=0"));
    eventually("the replica is loading", async || is_loading()).await;
    for number in 0..20 {
        assert_eq!(rig.send(number).await, "200 accepted");
    }
    assert!(is_loading().is_some() && replica.info("loading").as_deref() == Some("1"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_that_fill_the_memory_are_named_before_it_is_full() {
    let server = Server::start("").await;
    let store = RedisStore::connect(&server.url(), "receiver").await.unwrap();
    for start in (0..60_000).step_by(1000) {
        pass_through(&store, start..start + 1000, DAY, 0).await;
    }
    let stats = format!("stats --store {}", server.url());
    assert!(!hooklatch(&stats, "", "").await.stdout.contains("Warning"));

    let used: u64 = server.info("used_memory").unwrap().parse().unwrap();
    server.run(&format!("CONFIG SET maxmemory {}", used * 115 / 100));
    let cause = "60000 remembered keys. They stay until";
    assert!(hooklatch(&stats, "", "").await.stdout.contains(cause));
    let receiver = Receiver::start(&server.url(), 0).await;
    receiver.process.stderr.find(cause).await;
    assert_eq!(receiver.send(1).await, accepted());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_url_that_does_not_fit_its_server_is_no_outage() {
    let server = Server::start("").await;
    let cluster =
        format!("cluster-enabled yes\ncluster-port {}", hooklatch_tests::redis::free_port());
    let (node, web) = (Server::start(&cluster).await, Receiver::start("memory", 0).await);
    let no_scripts = Server::start("rename-command SCRIPT \"\"").await;
    for (url, cause) in [
        (format!("{}/99", server.url()), "out of range"),
        (server.url().replace("redis", "redis+cluster"), "cluster support disabled"),
        (server.url().replace("redis", "redis+sentinel") + "/main", "unknown or disabled"),
        (node.url(), "redis+cluster://"),
        (no_scripts.url(), "cannot load hooklatch's scripts"),
        (format!("redis://{}", web.address), "does not answer as Redis does"),
    ] {
        let error = RedisStore::connect(&url, "test").await.unwrap_err();
        assert!(
            matches!(&error, StoreError::Config(words) if words.contains(cause)),
            "{url}: {error}"
        );
    }
}
