use std::time::Duration;

use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::{Mix, Shape, Traffic};
use crate::trial::{Storage, Trial, interleave};

pub async fn run(args: &Args) {
    let (spec, traffic) = (Spec::default, Traffic::default());
    let slow = |concurrency| Spec { work: Duration::from_millis(100), concurrency, ..spec() };
    let loads = [
        ("the usual load", spec(), traffic),
        ("bodies that do not compress", spec(), Traffic { shape: Shape::Random, ..traffic }),
        (
            "batches of 1,000",
            Spec { provider: "gocardless".into(), ..spec() },
            Traffic { shape: Shape::Batch(1000), connections: 4, events: 100_000, ..traffic },
        ),
        ("20 KiB bodies", spec(), Traffic { bytes: 20 << 10, ..traffic }),
        ("1 MiB bodies", spec(), Traffic { bytes: 1 << 20, ..traffic }),
        ("1 connection", spec(), Traffic { connections: 1, ..traffic }),
        // A burst, because acks outrun 128 handlers here, and the memory store would fill.
        ("1,000 connections", spec(), Traffic { connections: 1000, events: 60_000, ..traffic }),
        (
            "1,000 connections, concurrency 2,048",
            Spec { concurrency: Some(2048), ..spec() },
            Traffic { connections: 1000, ..traffic },
        ),
        ("a storm of duplicates", spec(), Traffic { mix: Mix::Duplicates, ..traffic }),
        ("a flood of forgeries", spec(), Traffic { mix: Mix::Forged, ..traffic }),
        ("secrets for 1,000 tenants", Spec { has_tenants: true, ..spec() }, traffic),
        (
            "secrets for 10,000 tenants",
            Spec { has_tenants: true, ..spec() },
            Traffic { tenants: 10_000, ..traffic },
        ),
        (
            "entities, history and the spool",
            Spec { has_entities: true, has_history: true, has_spool: true, ..spec() },
            traffic,
        ),
        ("50 endpoints", Spec { endpoints: 50, ..spec() }, traffic),
        ("a 100 ms handler", slow(None), Traffic { events: 2560, ..traffic }),
        (
            "a 100 ms handler, concurrency 2,048",
            slow(Some(2048)),
            Traffic { events: 40_960, ..traffic },
        ),
    ];
    super::header("Events/s (peak MiB) | SQLite | Redis | Memory | Postgres");
    for (name, spec, traffic) in loads.into_iter().filter(|(name, ..)| args.wants(name)) {
        let trials = [Storage::Sqlite(None), Storage::Redis, Storage::Memory, Storage::Postgres]
            .map(|storage| Trial { storage, spec: spec.clone(), traffic });
        let cells = interleave(args, &trials)
            .await
            .into_iter()
            .map(|figures| format!(" {:.0} ({:.0}) |", figures.rate, figures.peak_mib));
        println!("| {name} |{}", cells.collect::<String>());
    }

    println!();
    super::header("Set-up | Receiver | Events/s | Median ack, ms");
    let far = Storage::PostgresOneMillisecondAway;
    let set_ups = [
        ("a Redis cluster of 3", "hooklatch", Trial::new(Kind::Hooklatch, Storage::RedisCluster)),
        ("Postgres, 1 ms away", "hooklatch", Trial::new(Kind::Hooklatch, far.clone())),
        ("Postgres, 1 ms away", "River", Trial::new(Kind::River, far)),
    ];
    let (names, trials): (Vec<(&str, &str)>, Vec<Trial>) = set_ups
        .into_iter()
        .filter(|(name, ..)| args.wants(name))
        .map(|(name, receiver, trial)| ((name, receiver), trial))
        .unzip();
    if !trials.is_empty() {
        for ((name, receiver), figures) in names.into_iter().zip(interleave(args, &trials).await) {
            println!("| {name} | {receiver} | {:.0} | {:.2} |", figures.rate, figures.median_ms);
        }
    }
}
