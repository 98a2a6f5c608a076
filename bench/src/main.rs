//! `cargo run --release --manifest-path bench/Cargo.toml`
//!
//! It needs Linux, `redis-server` and Postgres, and prints Markdown tables.

mod chart;
mod delay;
mod fill;
mod peers;
mod peers_postgres;
mod receiver;
mod sections;
mod service;
mod traffic;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
pub struct Args {
    /// Which parts to run
    #[arg(value_enum, default_values_t = [Section::Verify, Section::Peers])]
    sections: Vec<Section>,
    /// Interleaved rounds, of which the median counts
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each receiver is loaded in a round
    #[arg(long, default_value = "2", value_parser = |text: &str| text.parse().map(Duration::from_secs_f64))]
    seconds: Duration,
    /// How long each steady load lasts
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    /// Only the rows whose name holds this text, or is this text if it ends in $
    #[arg(long, default_value = "")]
    only: String,
    /// Draw the comparison with the peers into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Be the receiver that this JSON describes
    #[arg(long, hide = true)]
    serve: Option<String>,
}

impl Args {
    pub fn wants(&self, row: &str) -> bool {
        self.only.strip_suffix('$').map_or(row.contains(&self.only), |whole| row == whole)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// Verification alone
    Verify,
    /// The whole path, beside the peers
    Peers,
    /// hooklatch alone, on the store and with the options that --only names
    One,
    /// Every sender
    Senders,
    /// Other sizes, loads and set-ups
    Wide,
    /// Memory, start-up, idling, and stores with millions of entries
    Scale,
    /// Entities, and the tenants' shares
    Order,
    /// Keeping finished events, and finding them
    History,
    /// The spool, with a store that is healthy, down, and back
    Spool,
    /// A long, fixed load on Postgres
    Steady,
}

fn main() {
    let args = Args::parse();
    if let Some(spec) = &args.serve {
        let spec = serde_json::from_str(spec).expect("the parent wrote the JSON");
        return tokio::runtime::Runtime::new()
            .expect("a runtime starts")
            .block_on(receiver::serve(spec));
    }
    // One thread for the load, which shares the cores with the receiver.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime starts");
    for section in &args.sections {
        match section {
            Section::Verify => sections::verify::run(&args),
            Section::Peers => runtime.block_on(sections::peers::run(&args)),
            Section::One => runtime.block_on(sections::one::run(&args)),
            Section::Senders => runtime.block_on(sections::senders::run(&args)),
            Section::Wide => runtime.block_on(sections::wide::run(&args)),
            Section::Scale => runtime.block_on(sections::scale::run(&args)),
            Section::Order => runtime.block_on(sections::order::run(&args)),
            Section::History => runtime.block_on(sections::history::run(&args)),
            Section::Spool => runtime.block_on(sections::spool::run(&args)),
            Section::Steady => runtime.block_on(sections::steady::run(&args)),
        }
        println!();
    }
}
