//! A fixed load on Postgres with stock autovacuum, to see whether cost and size level off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::{Router, routing::post};
use hooklatch::{Inbox, Provider, Verifier};
use hooklatch_testkit::Message;
use hooklatch_tests::load::SECRET;
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::storage;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::Args;
use crate::trial::postgres_cpu_seconds;

const PERIODS: u32 = 10;
const TICK: Duration = Duration::from_millis(10);
const EVENTS_PER_TICK: u64 = 20;
/// So short that keys expire as fast as they come, for most of the run.
const RETENTION: Duration = Duration::from_secs(180);

pub async fn run(args: &Args) {
    super::header(
        "Postgres | Minute | Handled/s | p99 ack, ms | Longest ack, ms | Its CPU µs/event | events, MB | tallies, MB | keys, MB",
    );
    for (name, holds_transaction) in [("alone", false), ("old transaction", true)] {
        if name.contains(&args.only) {
            measure(name, holds_transaction, Duration::from_mins(args.minutes) / PERIODS).await;
        }
    }
}

async fn measure(name: &str, holds_transaction: bool, period: Duration) {
    let server = Postgres::start("").await;
    let (inbox, worker) = Inbox::new(storage::open(&server.url()).await);
    let provider = Provider::standard().with_tolerance(RETENTION / 4).with_retention(RETENTION);
    let verifier = provider.secret(SECRET).expect("the secret is valid");
    let handled = Arc::new(AtomicU64::new(0));
    let counter = handled.clone();
    let route = post(async move || _ = counter.fetch_add(1, Ordering::Relaxed));
    let app = Router::new().route("/", route).route_layer(inbox.layer("steady", verifier.clone()));
    worker.spawn(app.clone());

    let mut old = server.connect().await;
    if holds_transaction {
        let begin = sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()");
        begin.execute(&mut old).await.expect("Postgres is up");
    }
    for number in 1..=PERIODS {
        let (cpu_before, started) = (postgres_cpu_seconds(&server), Instant::now());
        let acks = offer(&app, &verifier, number, period).await;
        let events = handled.swap(0, Ordering::Relaxed) as f64;
        let millis = |index: usize| acks[index].as_secs_f64() * 1e3;
        print!(
            "| {name} | {:.0} | {:.0} | {:.0} | {:.0} | {:.0} |",
            (period * number).as_secs_f64() / 60.0,
            events / started.elapsed().as_secs_f64(),
            millis(acks.len() * 99 / 100),
            millis(acks.len() - 1),
            (postgres_cpu_seconds(&server) - cpu_before) * 1e6 / events
        );
        for table in ["events", "tallies", "keys"] {
            let bytes =
                server.number(&format!("SELECT pg_total_relation_size('receiver.{table}')")).await;
            print!(" {:.1} |", bytes as f64 / 1e6);
        }
        println!();
    }
}

/// Returns how long each ack took, in rising order.
async fn offer(app: &Router, verifier: &Verifier, number: u32, period: Duration) -> Vec<Duration> {
    let (mut ticks, mut sends, mut acks) =
        (tokio::time::interval(TICK), JoinSet::new(), Vec::new());
    for tick in 0..period.div_duration_f64(TICK) as u64 {
        ticks.tick().await;
        for event in 0..EVENTS_PER_TICK {
            let message = Message::sample(verifier.provider(), &format!("{number}-{tick}-{event}"));
            let (answer, sent) =
                (app.clone().oneshot(message.request(verifier, "/")), Instant::now());
            sends.spawn(async move {
                assert_eq!(answer.await.map(|response| response.status().as_u16()), Ok(200));
                sent.elapsed()
            });
        }
        acks.extend(
            std::iter::from_fn(|| sends.try_join_next()).map(|ack| ack.expect("it was acked")),
        );
    }
    acks.extend(sends.join_all().await);
    acks.sort();
    acks
}
