//! The `hooklatch` command.

mod failure;
mod input;
mod output;
mod send;
mod simulate;
mod store;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Output;

/// Send, simulate and debug webhooks, and see and repair what a hooklatch service has stored.
#[derive(Parser)]
#[command(name = "hooklatch", version, after_help = AFTER_HELP)]
struct Cli {
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  export HOOKLATCH_SECRET=…
  hooklatch send fanvue http://127.0.0.1:3000/webhooks/fanvue
  hooklatch verify synapse delivery.http
  hooklatch events list --store sqlite:webhooks.db

Exit codes:
  0  success
  1  the answer is no: not a 2xx, not verified, events lost, no such event, not confirmed
  2  wrong arguments, secret, file or store
  3  the store is unavailable or damaged";

#[derive(Subcommand)]
enum Command {
    Send(send::Args),
    Simulate(simulate::Args),
    Verify(verify::Args),
    Stats(store::stats::Args),
    Events(store::events::Args),
    /// Start no more of an endpoint's handlers, on any replica. Events are still acked and stored
    Pause(store::pause::Args),
    /// End an endpoint's pause
    Resume(store::pause::Args),
    Dashboard(store::dashboard::Args),
    Submit(store::submit::Args),
    Forward(store::forward::Args),
    Schema(store::schema::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let output = Output { json };
    let result = match command {
        Command::Send(args) => args.run(output).await,
        Command::Simulate(args) => args.run(output).await,
        Command::Verify(args) => args.run(output),
        Command::Stats(args) => args.run(output).await,
        Command::Events(args) => args.run(output).await,
        Command::Pause(args) => args.run(output, true).await,
        Command::Resume(args) => args.run(output, false).await,
        Command::Dashboard(args) => args.run(output).await,
        Command::Submit(args) => args.run(output).await,
        Command::Forward(args) => args.run(output).await,
        Command::Schema(args) => args.run(output),
    };
    result.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
