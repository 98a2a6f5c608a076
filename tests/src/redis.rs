//! Real Redis servers on free loopback ports. `REDIS_SERVER` names another binary, such as Valkey's.

use std::net::TcpListener;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult, Value};
use tempfile::TempDir;

use crate::eventually;
use crate::process::Process;

/// A port below the range that the system hands to clients, so that it stays free until it is used.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(fastrand::u16(15_000..29_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("the ports never end")
}

#[derive(Debug)]
pub struct Server {
    pub process: Process,
    pub port: u16,
    directory: TempDir,
    is_sentinel: bool,
}

impl Server {
    /// A server with the append-only file on, and then `settings`, one on each line.
    pub async fn start(settings: &str) -> Self {
        Self::launch(
            &format!("appendonly yes\nsave \"\"\nrepl-diskless-sync-delay 0\n{settings}"),
            false,
        )
        .await
    }

    /// A replica of `self` that has finished its first sync.
    pub async fn replica(&self) -> Self {
        let before = self.replicas();
        let replica = Self::start(&format!("replicaof 127.0.0.1 {}", self.port)).await;
        eventually("the replica is online", async || (self.replicas() > before).then_some(()))
            .await;
        replica
    }

    /// Kills it, and starts it again from its files.
    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready().await;
    }

    /// Restarts it, without waiting for it to load.
    pub fn respawn(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.directory, self.is_sentinel);
    }

    pub fn directory(&self) -> &std::path::Path {
        self.directory.path()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(5))?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(connection)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<&str>>()).query(&mut self.connect()?)
    }

    pub fn run(&self, command: &str) {
        self.query::<Value>(command).unwrap_or_else(|error| panic!("{command}: {error}"));
    }

    /// A field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query("INFO").ok()?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    fn replicas(&self) -> usize {
        self.query::<String>("INFO replication")
            .map_or(0, |info| info.matches("state=online").count())
    }

    async fn launch(settings: &str, is_sentinel: bool) -> Self {
        let (port, directory) =
            (free_port(), tempfile::tempdir().expect("there is a temporary directory"));
        let config =
            format!("bind 127.0.0.1\nport {port}\ndir {:?}\n{settings}\n", directory.path());
        std::fs::write(directory.path().join("redis.conf"), config)
            .expect("the directory is writable");
        let server =
            Self { process: Self::spawn(&directory, is_sentinel), port, directory, is_sentinel };
        server.wait_until_ready().await;
        server
    }

    fn spawn(directory: &TempDir, is_sentinel: bool) -> Process {
        let mut command =
            Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        Process::spawn(
            command
                .arg(directory.path().join("redis.conf"))
                .args(is_sentinel.then_some("--sentinel")),
        )
    }

    async fn wait_until_ready(&self) {
        self.process
            .stdout
            .find(if self.is_sentinel { "+monitor" } else { "Ready to accept" })
            .await;
    }
}

/// A primary, a replica and three sentinels.
#[derive(Debug)]
pub struct Sentinels {
    pub primary: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    pub async fn start() -> Self {
        let primary = Server::start("").await;
        let replica = primary.replica().await;
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000",
            primary.port
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(Server::launch(&settings, true).await);
        }
        for sentinel in &sentinels {
            let has_met_all = async || {
                sentinel.info("master0").filter(|main| main.ends_with("slaves=1,sentinels=3"))
            };
            eventually("the sentinels know each other", has_met_all).await;
        }
        Self { primary, replica, sentinels }
    }

    /// It names one sentinel only, so the store has to find the others.
    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/main", self.sentinels[0].port)
    }
}

/// Three primaries, with a replica each or with none.
#[derive(Debug)]
pub struct Cluster {
    pub primaries: Vec<Server>,
    pub replicas: Vec<Server>,
}

impl Cluster {
    pub async fn start(has_replicas: bool) -> Self {
        let (mut nodes, mut bus_ports): (Vec<Server>, Vec<u16>) = Default::default();
        for _ in 0..if has_replicas { 6 } else { 3 } {
            let bus_port = free_port();
            let settings =
                "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-require-full-coverage no";
            nodes.push(
                Server::start(&format!(
                    "{settings}\ncluster-port {bus_port}\ncluster-replica-validity-factor 0"
                ))
                .await,
            );
            bus_ports.push(bus_port);
        }
        for (number, (node, slots)) in
            (1..).zip(nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]))
        {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {number}"));
            node.run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (node, bus_port) in nodes.iter().zip(bus_ports).skip(1) {
            nodes[0].run(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", node.port));
        }
        let replicas = nodes.split_off(3);
        for (replica, primary) in replicas.iter().zip(&nodes) {
            let follow = format!("CLUSTER REPLICATE {}", node_id(primary));
            eventually("the replica knows its primary", async || {
                replica.query::<Value>(&follow).ok()
            })
            .await;
            eventually("the replica is online", async || (primary.replicas() == 1).then_some(()))
                .await;
        }
        for node in nodes.iter().chain(&replicas) {
            let is_settled = |nodes: &String| {
                nodes.matches("slave").count() == replicas.len() && !nodes.contains("handshake")
            };
            eventually("the nodes know each other", async || {
                node.query("CLUSTER NODES").ok().filter(is_settled)
            })
            .await;
            let is_up = |info: &String| {
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            };
            eventually("the cluster is up", async || node.query("CLUSTER INFO").ok().filter(is_up))
                .await;
        }
        Self { primaries: nodes, replicas }
    }

    /// It names one node only, so the store has to find the others.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.primaries[0].port)
    }

    /// Moves a slot as resharding does, but one key at a time, to give a race its best chance.
    pub async fn move_slot(&self, slot: u16, from: usize, to: usize) {
        let (source, target) = (&self.primaries[from], &self.primaries[to]);
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", node_id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", node_id(target)));
        let next_key = || {
            source
                .query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))
                .expect("the node is up")
                .pop()
        };
        while let Some(key) = next_key() {
            source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port));
            tokio::task::yield_now().await;
        }
        for node in [target, source].into_iter().chain(&self.primaries) {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", node_id(target)));
        }
    }
}

fn node_id(node: &Server) -> String {
    node.query("CLUSTER MYID").expect("the node is up")
}
