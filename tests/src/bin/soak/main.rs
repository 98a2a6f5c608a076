//! The crash soak: real processes, killed at random under load, and an account of every event.
//!
//! `cargo run --release --bin soak -- --store sqlite`

mod ledger;
mod receiver;

use std::process::{Command, ExitCode};
use std::time::SystemTime;

use clap::Parser;
use hooklatch_tests::load::Load;
use hooklatch_tests::process::Process;
use hooklatch_tests::redis::Server;
use hooklatch_tests::storage;

use self::ledger::Ledger;

const RECEIVERS: usize = 3;

/// Kills receivers at random under load. Exits with 1 if an acked event was never handled, or a
/// repeat has no explanation.
#[derive(Parser)]
struct Args {
    /// `redis` starts a `redis-server` of its own
    #[arg(long, default_value = "sqlite", value_parser = ["sqlite", "redis"])]
    store: String,
    #[arg(long, default_value_t = 100)]
    kills: u64,
    #[arg(long, default_value_t = 100_000)]
    events: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Ack before the commit, to show that the soak notices losses
    #[arg(long)]
    ack_early: bool,
    /// Be one of the receivers, on this store
    #[arg(long, hide = true)]
    receive: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(location) = &args.receive {
        receiver::run(location, args.ack_early).await;
    }
    let directory = tempfile::tempdir().expect("there is a temporary directory");
    let redis = if args.store == "redis" { Some(Server::start("").await) } else { None };
    let location = redis
        .as_ref()
        .map_or(format!("sqlite:{}/soak.db", directory.path().display()), Server::url);
    let start = async || {
        let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
        let process = Process::spawn(
            command.args(["--receive", &location]).args(args.ack_early.then_some("--ack-early")),
        );
        let address = process.address().await;
        (process, address)
    };

    let (mut receivers, addresses): (Vec<Process>, _) =
        futures_util::future::join_all((0..RECEIVERS).map(|_| start())).await.into_iter().unzip();
    let (load, mut ledger) = (Load::start(addresses), Ledger::default());
    let mut random = fastrand::Rng::with_seed(args.seed);
    let stride = (args.events / (args.kills + 1)).max(1);
    for kill in 0..args.kills {
        // The senders may run one stride ahead, so that every kill comes under load.
        let at = (kill * stride + random.u64(1..=stride)).min(args.events);
        load.allow((at + stride).min(args.events));
        load.acked(at).await;
        let index = random.usize(..RECEIVERS);
        receivers[index].kill();
        let (killed_at, (process, address)) = (SystemTime::now(), start().await);
        load.replace_receiver(index, address);
        ledger.add(
            &std::mem::replace(&mut receivers[index], process).stdout.all().await,
            Some(killed_at),
        );
    }
    let answers = load.finish(args.events).await;
    storage::drained(&location).await;
    for mut receiver in receivers {
        receiver.kill();
        ledger.add(&receiver.stdout.all().await, None);
    }

    println!(
        "store: {}\nkills: {}\nanswers by status (0 is none): {answers:?}",
        args.store, args.kills
    );
    if ledger.report(args.events) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
