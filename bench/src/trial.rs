//! One receiver on a fresh store under one load, and rounds of several.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::process::Process;
use hooklatch_tests::redis::{Cluster, Server};
use hooklatch_tests::{PATIENCE, client};

use crate::receiver::{Kind, Spec};
use crate::traffic::Traffic;
use crate::{Args, delay};

#[derive(Clone)]
pub enum Storage {
    Memory,
    /// Empty, or a copy of this file.
    Sqlite(Option<PathBuf>),
    Redis,
    RedisCluster,
    RedisOneMillisecondAway,
    Postgres,
    PostgresOneMillisecondAway,
}

#[derive(Clone)]
pub struct Trial {
    pub storage: Storage,
    pub spec: Spec,
    pub traffic: Traffic,
}

#[derive(Clone, Copy)]
pub struct Figures {
    /// Requests, or the events of batches, a second, up to the moment when the last accepted event was handled.
    pub rate: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
    /// Of the receiver and its servers, for each request.
    pub cpu_us: f64,
    pub peak_mib: f64,
}

/// A store, which lasts as long as this.
pub struct Provisioned {
    pub location: String,
    pub servers: Vec<Server>,
    postgres: Option<Postgres>,
    directory: tempfile::TempDir,
}

pub struct Running {
    pub process: Process,
    pub address: SocketAddr,
    kind: Kind,
}

impl Storage {
    pub async fn provision(&self) -> Provisioned {
        let directory = tempfile::tempdir().expect("there is a temporary directory");
        let mut postgres = None;
        let (location, servers) = match self {
            Self::Postgres => (postgres.insert(Postgres::start("").await).url(), Vec::new()),
            Self::PostgresOneMillisecondAway => {
                let server = postgres.insert(Postgres::start("").await);
                let [near, far] =
                    [server.port, delay::proxy(server.port)].map(|port| format!(":{port}"));
                (server.url().replace(&near, &far), Vec::new())
            }
            Self::Memory => ("memory".into(), Vec::new()),
            Self::Sqlite(template) => {
                let path = directory.path().join("bench.db");
                if let Some(template) = template {
                    std::fs::copy(template, &path)
                        .and_then(|_| std::fs::File::open(&path)?.sync_all())
                        .expect("the disk has room");
                }
                (format!("sqlite:{}", path.display()), Vec::new())
            }
            Self::Redis | Self::RedisOneMillisecondAway => {
                let server = Server::start("").await;
                let port = if matches!(self, Self::Redis) {
                    server.port
                } else {
                    delay::proxy(server.port)
                };
                (format!("redis://127.0.0.1:{port}"), vec![server])
            }
            Self::RedisCluster => {
                let cluster = Cluster::start(false).await;
                (cluster.url(), cluster.primaries)
            }
        };
        Provisioned { location, servers, postgres, directory }
    }
}

impl Provisioned {
    pub fn kill(&mut self) {
        self.servers.iter_mut().for_each(|server| server.process.kill());
        self.postgres.iter_mut().for_each(Postgres::kill);
    }

    pub async fn revive(&mut self) {
        for server in &mut self.servers {
            server.restart().await;
        }
        if let Some(server) = &mut self.postgres {
            server.revive().await;
        }
    }
}

impl Running {
    pub async fn start(spec: &Spec, store: &Provisioned) -> Self {
        let kind = spec.kind;
        let spec =
            serde_json::to_string(&Spec { location: store.location.clone(), ..spec.clone() })
                .expect("it is plain data");
        let process = Process::spawn(
            Command::new(std::env::current_exe().expect("this program has a path"))
                .args(["--serve", &spec])
                .current_dir(&store.directory),
        );
        Self { address: process.address().await, process, kind }
    }

    /// Waits until exactly `events` have been handled. `false` if apalis's worker has crashed, as it
    /// does when 8,000 jobs fall due between two of its polls.
    pub async fn handled(&self, events: u64) -> bool {
        let (started, mut connection) =
            (Instant::now(), client::Connection::open(self.address).await.expect("it is up"));
        loop {
            let (_, count) = connection
                .exchange(b"GET /handled HTTP/1.1\r\nhost: test\r\n\r\n")
                .await
                .expect("it is up");
            let count: u64 = count.parse().expect("a count");
            assert!(
                count <= events && started.elapsed() < 5 * PATIENCE,
                "{:?}: {events} events were acked, and {count} handled: {:?}",
                self.kind,
                self.process.stderr.now()
            );
            if count == events
                || self.process.stderr.now().concat().contains("the apalis worker stopped")
            {
                return count == events;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

pub fn cpu_seconds(process: &Process) -> f64 {
    cpu_seconds_of(process.id()).expect("/proc is mounted")
}

pub fn postgres_cpu_seconds(server: &Postgres) -> f64 {
    let children =
        server.children().into_iter().filter_map(|id| cpu_seconds_of(id.cast_unsigned()));
    children.sum::<f64>() + cpu_seconds(&server.process)
}

/// User and system time so far, with that of children that have ended. `/proc` counts in hundredths.
fn cpu_seconds_of(id: u32) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields = stat.rsplit(')').next()?.split_whitespace();
    fields.skip(11).take(4).map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
}

impl Trial {
    pub fn new(kind: Kind, storage: Storage) -> Self {
        Self { storage, spec: Spec { kind, ..Spec::default() }, traffic: Traffic::default() }
    }

    pub async fn run(&self, requests: &[Vec<u8>], time: Duration) -> Option<Figures> {
        let store = self.storage.provision().await;
        let receiver = Running::start(&self.spec, &store).await;
        let cpu = || {
            store
                .servers
                .iter()
                .map(|server| &server.process)
                .chain([&receiver.process])
                .map(cpu_seconds)
                .chain(store.postgres.iter().map(postgres_cpu_seconds))
                .sum::<f64>()
        };

        let connections = self.traffic.connect(receiver.address).await;
        let (cpu_before, started) = (cpu(), Instant::now());
        let sent = self.traffic.send(connections, requests, time).await;
        receiver.handled(sent.accepted).await.then_some(())?;
        let count = (sent.times.len() * self.traffic.batch_size()) as f64;
        let quantile =
            |share: f64| sent.times[(sent.times.len() as f64 * share) as usize].as_secs_f64() * 1e3;
        Some(Figures {
            rate: count / started.elapsed().as_secs_f64(),
            median_ms: quantile(0.5),
            p99_ms: quantile(0.99),
            cpu_us: (cpu() - cpu_before) * 1e6 / count,
            peak_mib: receiver.process.peak_memory(),
        })
    }
}

/// Runs `trials`, which share their traffic, in turn for each round. Returns each one's medians.
pub async fn interleave(args: &Args, trials: &[Trial]) -> Vec<Figures> {
    let mut rounds: Vec<Vec<Figures>> = vec![Vec::new(); trials.len()];
    for _ in 0..args.rounds {
        // Signatures expire.
        let requests = trials[0].traffic.sign(&trials[0].spec);
        for (trial, figures) in trials.iter().zip(&mut rounds) {
            match trial.run(&requests, args.seconds).await {
                Some(round) => figures.push(round),
                None => eprintln!("apalis's worker crashed: this round of it does not count"),
            }
        }
    }
    let medians = rounds.iter().map(|rounds| {
        let of = |field: fn(&Figures) -> f64| median(rounds.iter().map(field).collect());
        Figures {
            rate: of(|round| round.rate),
            median_ms: of(|round| round.median_ms),
            p99_ms: of(|round| round.p99_ms),
            cpu_us: of(|round| round.cpu_us),
            peak_mib: of(|round| round.peak_mib),
        }
    });
    medians.collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
