//! Three real receivers under load, through each fault. Run with `--nocapture` for the counts.

use std::collections::BTreeSet;

use hooklatch_tests::load::Load;
use hooklatch_tests::process::Signal;
use hooklatch_tests::redis::{Cluster, Sentinels, Server};
use hooklatch_tests::{eventually, storage};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::programs::Receiver;

const EVENTS: u64 = 20_000;

/// Trials share this. A test that cannot keep its deadlines beside them takes it alone.
pub static CORES: RwLock<()> = RwLock::const_new(());

struct Trial {
    _cores: RwLockReadGuard<'static, ()>,
    url: String,
    receivers: Vec<Receiver>,
    handled: Vec<u64>,
    load: Load,
}

impl Trial {
    /// Returns with the load in full flow.
    async fn start(url: String) -> Self {
        let _cores = CORES.read().await;
        let receivers =
            futures_util::future::join_all((0..3).map(|_| Receiver::start(&url, 5))).await;
        let load = Load::start(receivers.iter().map(|receiver| receiver.address).collect());
        load.allow(EVENTS - 1000);
        load.acked(1000).await;
        Self { _cores, url, receivers, handled: Vec::new(), load }
    }

    /// Checks that every acked event was handled, and returns how many runs were repeats.
    async fn finish(mut self, fault: &str) -> usize {
        let answers = self.load.finish(EVENTS).await;
        storage::drained(&self.url).await;
        for receiver in self.receivers {
            self.handled.extend(receiver.kill().await);
        }
        let distinct: BTreeSet<u64> = self.handled.iter().copied().collect();
        let (lost, repeats) = (
            (0..EVENTS).filter(|event| !distinct.contains(event)).count(),
            self.handled.len() - distinct.len(),
        );
        println!("{fault}: {EVENTS} acked, {lost} lost, {repeats} repeats, answers {answers:?}");
        assert_eq!(lost, 0);
        repeats
    }
}

async fn until_promoted(replica: &Server) {
    eventually("the replica is promoted", async || {
        replica.info("role").filter(|role| role == "master")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn no_fault() {
    let server = Server::start("").await;
    assert_eq!(Trial::start(server.url()).await.finish("no fault").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_receiver_is_killed() {
    let server = Server::start("").await;
    let mut trial = Trial::start(server.url()).await;
    trial.handled = trial.receivers.remove(0).kill().await;
    trial.finish("a receiver killed").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn redis_is_killed_and_restarted() {
    let mut server = Server::start("").await;
    let trial = Trial::start(server.url()).await;
    for kill in 1..=5 {
        trial.load.acked(3000 * kill).await;
        server.restart().await;
    }
    trial.finish("Redis killed 5 times").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn redis_is_stopped_and_resumed() {
    let server = Server::start("").await;
    let trial = Trial::start(server.url()).await;
    server.process.signal(Signal::STOP);
    trial.receivers[0].process.stderr.find("store_unavailable").await;
    server.process.signal(Signal::CONT);
    trial.finish("Redis stopped and resumed").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn sentinel_replaces_a_dead_primary() {
    let mut set = Sentinels::start().await;
    let trial = Trial::start(set.url()).await;
    set.primary.process.kill();
    until_promoted(&set.replica).await;
    trial.finish("Sentinel failover, primary killed").await;
}

/// The old primary stays writable for some seconds, and then drops what it took.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn sentinel_replaces_a_live_primary() {
    let set = Sentinels::start().await;
    let trial = Trial::start(set.url()).await;
    eventually("the failover starts", async || {
        set.sentinels[2].query::<()>("SENTINEL FAILOVER main").ok()
    })
    .await;
    until_promoted(&set.replica).await;
    trial.finish("Sentinel failover, forced").await;
    // Its handlers would hide a loss, so the new primary must know every event.
    let done = set.replica.query("HGET hooklatch:{u0}:receiver:meta done:fanvue");
    assert_eq!(done, Ok(EVENTS));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_cluster_fails_over() {
    let mut cluster = Cluster::start(true).await;
    let trial = Trial::start(cluster.url()).await;
    cluster.primaries[1].process.kill();
    until_promoted(&cluster.replicas[1]).await;
    trial.finish("cluster failover").await;
    assert_eq!(storage::drained(&cluster.url()).await[0].done, EVENTS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn slots_are_moved() {
    let cluster = Cluster::start(false).await;
    let trial = Trial::start(cluster.url()).await;
    for (number, slot) in (1..).zip([511, 1535, 2562, 3603, 4607]) {
        trial.load.acked(2000 * number).await;
        cluster.move_slot(slot, 0, 1).await;
    }
    assert_eq!(cluster.primaries[0].query("DBSIZE"), Ok(0));
    trial.finish("5 slots moved").await;
    assert_eq!(storage::drained(&cluster.url()).await[0].done, EVENTS);
}
