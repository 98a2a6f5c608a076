//! What entities cost, and how tenants share the slots.

use std::time::{Duration, Instant};

use super::compare;
use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::{Mix, Traffic};
use crate::trial::{Provisioned, Running, Storage, Trial, interleave, median};

pub async fn run(args: &Args) {
    super::header("Store | Measure | Result");
    for (name, storage) in [
        ("Memory", Storage::Memory),
        ("SQLite", Storage::Sqlite(None)),
        ("Redis", Storage::Redis),
        ("Postgres", Storage::Postgres),
    ] {
        let is_wanted = |row: &str| format!("{name} {row}").contains(&args.only);
        if is_wanted("distinct") {
            let plain = Trial::new(Kind::Hooklatch, storage.clone());
            let figures =
                interleave(args, &[Trial { spec: entities(), ..plain.clone() }, plain]).await;
            println!(
                "| {name} | all entities distinct, and none | {} |",
                compare(figures[0].rate, figures[1].rate)
            );
        }
        // The memory store holds too few for these.
        if name == "Memory" {
            continue;
        }
        if is_wanted("crowded") {
            let [with, without] = crowded(args, &storage).await;
            println!(
                "| {name} | other entities beside 100,000 events about one, and after as many that are done | {} |",
                compare(with, without)
            );
        }
        if is_wanted("tenants") {
            let [many, few] = [drain(&storage, 100_000).await, drain(&storage, 10).await];
            println!(
                "| {name} | a backlog of 100,000 tenants drains, and one of 10 | {} |",
                compare(many, few)
            );
        }
        if is_wanted("quiet") {
            println!(
                "| {name} | a tenant's event behind another's million of 50 ms | {} |",
                quiet(&storage).await
            );
        }
    }
}

fn entities() -> Spec {
    Spec { has_entities: true, ..Spec::default() }
}

fn tenants() -> Spec {
    Spec { has_tenants: true, ..Spec::default() }
}

/// A store in which `traffic` waits.
async fn filled(storage: &Storage, spec: &Spec, traffic: Traffic) -> Provisioned {
    let store = storage.provision().await;
    let acceptor = Running::start(&Spec { kind: Kind::AcceptOnly, ..spec.clone() }, &store).await;
    let part = Traffic { events: traffic.events.min(200_000), ..traffic };
    for _ in 0..traffic.events.checked_div(part.events).unwrap_or(0) {
        part.send(part.connect(acceptor.address).await, &part.sign(spec), Duration::MAX).await;
    }
    store
}

async fn crowded(args: &Args, storage: &Storage) -> [f64; 2] {
    let (mut sides, traffic) = (Vec::new(), Traffic::default());
    for events in [100_000, 0] {
        let store =
            filled(storage, &entities(), Traffic { mix: Mix::Slow, events, ..traffic }).await;
        // A store that has seen more keys is slower, whether or not their events still wait.
        crate::fill::hooklatch(&store.location, 100_000 - events).await;
        sides.push((Running::start(&entities(), &store).await, store, 0, Vec::new()));
    }
    for _ in 0..args.rounds {
        let requests = traffic.sign(&entities());
        for (receiver, _, accepted, rates) in &mut sides {
            let (connections, started) = (traffic.connect(receiver.address).await, Instant::now());
            let sent = traffic.send(connections, &requests, args.seconds).await.accepted;
            *accepted += sent;
            receiver.handled(*accepted).await;
            rates.push(sent as f64 / started.elapsed().as_secs_f64());
        }
    }
    [0, 1].map(|side| median(sides[side].3.clone()))
}

async fn drain(storage: &Storage, count: usize) -> f64 {
    let traffic = Traffic { tenants: count, events: 200_000, ..Traffic::default() };
    let store = filled(storage, &tenants(), traffic).await;
    let (worker, started) = (Running::start(&tenants(), &store).await, Instant::now());
    worker.handled(traffic.events as u64).await;
    traffic.events as f64 / started.elapsed().as_secs_f64()
}

async fn quiet(storage: &Storage) -> String {
    let busy = Traffic { mix: Mix::Slow, events: 1_000_000, ..Traffic::default() };
    let store = filled(storage, &tenants(), busy).await;
    let (receiver, one) = (
        Running::start(&tenants(), &store).await,
        Traffic { connections: 1, events: 1, ..Traffic::default() },
    );
    let mut waits = Vec::new();
    for handled in 1..=21 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        let started = Instant::now();
        one.send(one.connect(receiver.address).await, &one.sign(&tenants()), Duration::MAX).await;
        receiver.handled(handled).await;
        waits.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let longest = waits.iter().copied().fold(0.0, f64::max);
    format!("handled in {:.0} ms, and at worst {longest:.0} ms", median(waits))
}
