//! Simulated senders go on through an outage of the store, in the middle of which the receiver is killed.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use hooklatch::Provider;
use hooklatch_testkit::{Message, Simulator, Target};
use hooklatch_tests::load::SECRET;
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::process::Process;
use hooklatch_tests::redis::{Server, free_port};
use hooklatch_tests::{client, eventually, storage};

use crate::Args;

/// For each sender.
const EVENTS_PER_SECOND: u64 = 20;
/// Seconds of traffic before the outage, and after it.
const MARGIN: u64 = 3;

enum Store {
    Redis(Server),
    Postgres(Postgres),
}

pub async fn run(args: &Args, seconds: u64) -> bool {
    let (mut store, location) = Store::start(&args.store).await;
    let directory = tempfile::tempdir().expect("there is a temporary directory");
    let program = std::env::current_exe().expect("this program has a path");
    let mut command = Command::new(program.with_file_name("examples/receiver"));
    command.env("STORE", &location).env("SPOOL", directory.path().join("spool.db"));
    command.env("LISTEN", format!("127.0.0.1:{}", free_port())).env("WORK_MS", "200");
    command.env("NAMESPACE", "receiver");
    command.envs(["FANVUE", "SYNAPSE"].map(|name| (format!("{name}_WEBHOOK_SECRET"), SECRET)));
    let mut receiver = Process::spawn(&mut command);
    let address = receiver.address().await;

    let mut senders = [Provider::fanvue(), Provider::synapse()].map(|provider| {
        let verifier = provider.clone().secret(SECRET).expect("the secret is valid");
        let target =
            Target::url(&verifier, &format!("http://{address}/webhooks/{}", provider.name()));
        let mut sender = Simulator::new(&provider).duplicates(0.1).seed(args.seed);
        sender.subscribe(target.expect("the URL is valid"));
        (provider, sender)
    });
    let [down, kill, up, end] =
        [0, seconds / 2, seconds, seconds + MARGIN].map(|at| (MARGIN + at) * EVENTS_PER_SECOND);
    let mut lines = Vec::new();
    let (progress, mut sent) = tokio::sync::watch::channel(0);
    let traffic = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(1000 / EVENTS_PER_SECOND));
        for number in 0..end {
            ticks.tick().await;
            for (provider, sender) in &mut senders {
                sender.emit(Message::sample(provider, &number.to_string()));
            }
            progress.send_replace(number);
        }
    };
    let faults = async {
        let mut until = async |number| drop(sent.wait_for(|sent| *sent >= number).await);
        until(down).await;
        store.kill();
        until(kill).await;
        receiver.kill();
        let killed = std::mem::replace(&mut receiver, Process::spawn(&mut command));
        lines.extend(killed.stdout.all().await);
        until(up).await;
        store.revive().await;
    };
    tokio::join!(traffic, faults);

    let mut is_clean = true;
    for (provider, sender) in &senders {
        let (name, report) = (provider.name(), sender.settle().await);
        let log = sender.log(&Default::default());
        let refused = log
            .iter()
            .filter(|attempt| attempt.answer.status().is_some_and(|status| !status.is_success()))
            .count();
        let slowest = log.iter().map(|attempt| attempt.duration).max().unwrap_or_default();
        println!(
            "{name}: {report:?}\n  answers that were not 2xx: {refused}\n  slowest answer: {slowest:?}"
        );
        is_clean &= report.lost == 0 && report.disabled == 0 && refused == 0;
    }
    eventually("the spool is empty", async || {
        let (_, metrics) = client::get(address, "/metrics").await.ok()?;
        let mut depths = metrics.lines().filter(|line| line.starts_with("hooklatch_spooled{"));
        depths.all(|line| line.ends_with(" 0")).then_some(())
    })
    .await;
    storage::drained(&location).await;
    receiver.kill();
    lines.extend(receiver.stdout.all().await);
    is_clean & account(&lines, end, down)
}

/// Each of `events` ran for both senders, and again only if it was running as event `down` was sent.
fn account(lines: &[String], events: u64, down: u64) -> bool {
    let mut runs: BTreeMap<(String, u64), u32> = BTreeMap::new();
    for line in lines {
        let line: serde_json::Value = serde_json::from_str(line).expect("the receiver prints JSON");
        let number = line["id"].as_str().and_then(|id| id.parse().ok()).expect("ids are numbers");
        *runs.entry((line["endpoint"].to_string(), number)).or_default() += 1;
    }
    let repeats = runs.iter().filter(|(_, count)| **count > 1).map(|((_, number), _)| *number);
    let (explained, other): (Vec<u64>, Vec<u64>) =
        repeats.partition(|number| (down - EVENTS_PER_SECOND / 2..=down).contains(number));
    let lost = 2 * events - runs.len() as u64;
    println!(
        "never handled: {lost}\nrepeats of events that ran as the outage began: {}",
        explained.len()
    );
    println!("other repeats: {}", other.len());
    lost == 0 && other.is_empty()
}

impl Store {
    async fn start(name: &str) -> (Self, String) {
        if name == "postgres" {
            let server = Postgres::start("").await;
            let url = server.url();
            return (Self::Postgres(server), url);
        }
        assert_eq!(name, "redis", "an outage needs --store redis or --store postgres");
        let server = Server::start("").await;
        let url = server.url();
        (Self::Redis(server), url)
    }

    fn kill(&mut self) {
        match self {
            Self::Redis(server) => server.process.kill(),
            Self::Postgres(server) => server.kill(),
        }
    }

    async fn revive(&mut self) {
        match self {
            Self::Redis(server) => server.restart().await,
            Self::Postgres(server) => server.revive().await,
        }
    }
}
