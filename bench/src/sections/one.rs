//! hooklatch alone on one store, to profile it or to compare two builds.

use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::Traffic;
use crate::trial::{Storage, Trial, interleave};

/// `--only` is a store, and then any options, as in `postgres tx connections=1`.
pub async fn run(args: &Args) {
    let mut trial = Trial::new(Kind::Hooklatch, Storage::Memory);
    let Trial { storage, spec, traffic } = &mut trial;
    let Spec { has_entities, has_history, has_spool, writes_row, endpoints, .. } = spec;
    let Traffic { connections, bytes, .. } = traffic;
    for word in args.only.split_whitespace() {
        let (name, value) = word.split_once('=').unwrap_or((word, "0"));
        let number = value.parse().expect("a value is a number");
        match name {
            "memory" => *storage = Storage::Memory,
            "sqlite" => *storage = Storage::Sqlite(None),
            "redis" => *storage = Storage::Redis,
            "far-redis" => *storage = Storage::RedisOneMillisecondAway,
            "cluster" => *storage = Storage::RedisCluster,
            "postgres" => *storage = Storage::Postgres,
            "far-postgres" => *storage = Storage::PostgresOneMillisecondAway,
            "entities" => *has_entities = true,
            "history" => *has_history = true,
            "spool" => *has_spool = true,
            "tx" => *writes_row = true,
            "endpoints" => *endpoints = number,
            "connections" => *connections = number,
            "bytes" => *bytes = number,
            _ => panic!("{name} is no store and no option"),
        }
    }
    let figures = interleave(args, &[trial]).await[0];
    let (rate, cpu_us, median_ms) = (figures.rate, figures.cpu_us, figures.median_ms);
    print!(
        "{}: {rate:.0} events/s, {cpu_us:.1} µs of CPU each, median ack {median_ms:.3} ms",
        args.only
    );
}
