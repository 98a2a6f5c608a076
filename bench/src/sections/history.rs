//! What it costs to keep finished events, and how long it takes to find one.

use std::time::{Duration, Instant};

use hooklatch::{Filter, Inbox};
use hooklatch_tests::storage;

use super::compare;
use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::Traffic;
use crate::trial::{Running, Storage, Trial, interleave};

const PART: usize = 100_000;

pub async fn run(args: &Args) {
    super::header("Store | Measure | Result");
    for (name, storage, kept) in [
        ("Memory", Storage::Memory, 0),
        ("SQLite", Storage::Sqlite(None), 5_000_000),
        ("Redis", Storage::Redis, 1_000_000),
        ("Postgres", Storage::Postgres, 5_000_000),
    ] {
        let is_wanted = |row: &str| format!("{name} {row}").contains(&args.only);
        if is_wanted("cost") {
            let plain = Trial::new(Kind::Hooklatch, storage.clone());
            let spec = Spec { has_history: true, ..Spec::default() };
            let figures = interleave(args, &[Trial { spec, ..plain.clone() }, plain]).await;
            println!(
                "| {name} | with `keep`, and without | {} |",
                compare(figures[0].rate, figures[1].rate)
            );
        }
        if is_wanted("search") && kept > 0 {
            search(name, &storage, kept).await;
        }
    }
}

async fn search(name: &str, storage: &Storage, kept: usize) {
    let spec = Spec { has_history: true, has_entities: true, ..Spec::default() };
    let store = storage.provision().await;
    let receiver = Running::start(&spec, &store).await;
    let inbox = Inbox::new(storage::open(&store.location).await).0;
    let (traffic, mut ids) =
        (Traffic { bytes: 256, events: PART, ..Traffic::default() }, Vec::new());
    for part in 1..=kept / PART {
        traffic
            .send(traffic.connect(receiver.address).await, &traffic.sign(&spec), Duration::MAX)
            .await;
        assert!(receiver.handled((part * PART) as u64).await, "the receiver has stalled");
        let latest = inbox.list(&Filter::all().limit(1)).await.expect("the store is up").records;
        ids.push(latest[0].event.id().expect("each has an id").to_owned());
    }
    let acks = async || {
        let light = Traffic { connections: 4, events: 20_000, ..traffic };
        let (connections, requests) = (light.connect(receiver.address).await, light.sign(&spec));
        let times = light.send(connections, &requests, Duration::from_secs(3)).await.times;
        format!("{:.1?} and {:.1?}", times[times.len() / 2], times[times.len() * 99 / 100])
    };
    let time = async |what: &str, filters: Vec<Filter>, expected: usize| {
        let mut longest = Duration::ZERO;
        for filter in filters {
            let started = Instant::now();
            let page = inbox.list(&filter.limit(50)).await.expect("the store is up");
            longest = longest.max(started.elapsed());
            assert_eq!(page.records.len(), expected, "{what}");
        }
        println!("| {name} | {what} among {kept} kept events | at worst {longest:.1?} |");
    };
    time("a search by id", ids.iter().map(|id| Filter::all().id(id)).collect(), 1).await;
    time("a search by entity", ids.iter().map(|id| Filter::all().entity(id)).collect(), 1).await;
    time("a page of one type", vec![Filter::all().event_type("invoice.*"); 10], 50).await;
    time("a type that none has", vec![Filter::all().event_type("none")], 0).await;

    // Far more searches than people make.
    let searching = async {
        for id in ids.iter().cycle() {
            inbox.list(&Filter::all().id(id)).await.expect("the store is up");
            inbox.list(&Filter::all().limit(50)).await.expect("the store is up");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let alone = acks().await;
    tokio::select! {
        beside = acks() => println!("| {name} | the median and p99 ack, alone; beside searches | {alone}; {beside} |"),
        () = searching => unreachable!("the searches never end"),
    }
}
