//! The crash soak: real processes, killed at random under load, and an account of every event.
//!
//! `cargo run --release --bin soak -- --store sqlite`

mod account;
mod fleet;
mod ledger;
mod outage;
mod receiver;

use std::process::{Command, ExitCode};

use clap::Parser;
use hooklatch_tests::load::Load;
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::redis::Server;
use hooklatch_tests::storage;

use self::account::Account;
use self::fleet::Fleet;

const RECEIVERS: usize = 3;

/// Kills receivers at random under load. Exits with 1 if an acked event was never handled, or a
/// repeat has no explanation.
#[derive(Parser)]
struct Args {
    /// `redis` and `postgres` start a server of their own
    #[arg(long, default_value = "sqlite", value_parser = ["sqlite", "redis", "postgres"])]
    store: String,
    #[arg(long, default_value_t = 100)]
    kills: u64,
    #[arg(long, default_value_t = 100_000)]
    events: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Spread the events over this many entities, whose runs must not overlap
    #[arg(long)]
    entities: Option<u64>,
    /// Ack before the commit, to show that the soak notices losses
    #[arg(long)]
    ack_early: bool,
    /// Kill two replicas of the ledger example, crash Postgres, and expect one row for each event
    #[arg(long, conflicts_with_all = ["store", "ack_early"])]
    ledger: bool,
    /// How often to crash Postgres
    #[arg(long, default_value_t = 5, requires = "ledger")]
    crashes: u64,
    /// Write through the pool in place of `Tx`, to show that the soak notices repeats
    #[arg(long, requires = "ledger")]
    through_pool: bool,
    /// Stop the store for this many seconds under simulated senders, and kill the receiver example meanwhile
    #[arg(long, conflicts_with_all = ["ledger", "ack_early"], requires = "store")]
    outage: Option<u64>,
    /// Be one of the receivers, on this store
    #[arg(long, hide = true)]
    receive: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let is_clean = match (&args.receive, args.ledger) {
        (Some(location), true) => ledger::serve_through_pool(location).await,
        (Some(location), false) => receiver::run(location, &args).await,
        (None, true) => ledger::run(&args).await,
        (None, false) if let Some(seconds) = args.outage => outage::run(&args, seconds).await,
        (None, false) => run(&args).await,
    };
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(args: &Args) -> bool {
    let directory = tempfile::tempdir().expect("there is a temporary directory");
    let redis = if args.store == "redis" { Some(Server::start("").await) } else { None };
    let postgres = if args.store == "postgres" { Some(Postgres::start("").await) } else { None };
    let location = (redis.as_ref().map(Server::url))
        .or(postgres.as_ref().map(Postgres::url))
        .unwrap_or(format!("sqlite:{}/soak.db", directory.path().display()));
    let command = || {
        let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
        command.args(["--receive", &location]).args(args.ack_early.then_some("--ack-early"));
        command.args(args.entities.map(|count| format!("--entities={count}")));
        command
    };

    let mut fleet = Fleet::start(RECEIVERS, command, args).await;
    let (load, mut account) = (Load::start(fleet.addresses()), Account::default());
    for kill in 0..args.kills {
        let (killed, killed_at) = fleet.kill_one(&load, kill).await;
        account.add(&killed.stdout.all().await, Some(killed_at));
    }
    let answers = load.finish(args.events).await;
    storage::drained(&location).await;
    for (mut receiver, _) in fleet.receivers {
        receiver.kill();
        account.add(&receiver.stdout.all().await, None);
    }

    println!(
        "store: {}\nkills: {}\nanswers by status (0 is none): {answers:?}",
        args.store, args.kills
    );
    account.report(args.events) & args.entities.is_none_or(|count| account.report_overlaps(count))
}
