//! What a spool costs while the store is healthy, and how it does in an outage and after one.

use std::time::{Duration, Instant};

use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::Traffic;
use crate::trial::{Running, Storage, Trial, interleave};

const MILLION: usize = 1_000_000;

pub async fn run(args: &Args) {
    super::header("Store | Measure | Result");
    for (name, storage) in [("Redis", Storage::Redis), ("Postgres", Storage::Postgres)] {
        if format!("{name} healthy").contains(&args.only) {
            let plain = Trial::new(Kind::Hooklatch, storage.clone());
            let figures =
                interleave(args, &[Trial { spec: spooled(), ..plain.clone() }, plain]).await;
            let [with, without] = [figures[0], figures[1]];
            println!(
                "| {name} | healthy | {:.0} events/s with a spool and {:.0} without, at {:.1} and {:.1} CPU µs each |",
                with.rate, without.rate, with.cpu_us, without.cpu_us
            );
        }
        if format!("{name} outage").contains(&args.only) {
            outage(name, &storage).await;
        }
    }
}

fn spooled() -> Spec {
    Spec { has_spool: true, ..Spec::default() }
}

async fn outage(name: &str, storage: &Storage) {
    let mut store = storage.provision().await;
    let receiver = Running::start(&spooled(), &store).await;
    let mut accepted = 0;
    // Returns how long it took, and the times of the acks.
    let mut send = async |traffic: Traffic, time| {
        let (requests, connections) =
            (traffic.sign(&spooled()), traffic.connect(receiver.address).await);
        let started = Instant::now();
        let sent = traffic.send(connections, &requests, time).await;
        accepted += sent.accepted;
        (started.elapsed(), sent.times)
    };
    let live = Traffic { connections: 16, events: 100_000, ..Traffic::default() };
    let describe = |times: &[Duration]| {
        let [median, p99] = [50, 99].map(|share| times[times.len() * share / 100]);
        format!("median {median:.1?}, p99 {p99:.1?}, longest {:.0?}", times[times.len() - 1])
    };
    println!(
        "| {name} | acks before the outage | {} |",
        describe(&send(live, Duration::from_secs(3)).await.1)
    );

    // An event that runs as the store goes down may run again, which would upset the count.
    tokio::time::sleep(Duration::from_secs(2)).await;
    store.kill();
    let (mut time, mut acks) = (Duration::ZERO, Vec::new());
    for _ in 0..4 {
        let (took, times) =
            send(Traffic { events: MILLION / 4, ..Traffic::default() }, Duration::MAX).await;
        time += took;
        acks.extend(times);
    }
    acks.sort();
    let rate = MILLION as f64 / time.as_secs_f64();
    println!("| {name} | a million acks during it | {rate:.0}/s; {} |", describe(&acks));

    store.revive().await;
    let started = Instant::now();
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!(
        "| {name} | acks while those are forwarded | {} |",
        describe(&send(live, Duration::from_secs(3)).await.1)
    );
    receiver.handled(accepted).await;
    let (took, peak) = (started.elapsed(), receiver.process.peak_memory());
    println!(
        "| {name} | until all are handled | {took:.0?}, and a peak of {peak:.0} MiB throughout |"
    );
}
