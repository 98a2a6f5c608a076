//! The soak for `Tx`: replicas and Postgres are killed, and each event must leave exactly one row.

use std::process::Command;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, PostgresStore, Provider, Verifier};
use hooklatch_tests::load::{Load, SECRET};
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::storage;
use sqlx::PgPool;

use crate::fleet::Fleet;
use crate::{Args, receiver};

const REPLICAS: usize = 2;
pub const TABLE: &str = "CREATE TABLE ledger (event_id text)";

pub async fn run(args: &Args) -> bool {
    let mut server = Postgres::start("").await;
    let location = server.url();
    server.run(TABLE).await;
    let program = std::env::current_exe().expect("this program has a path");
    let example = program.with_file_name("examples/ledger");
    assert!(
        args.through_pool || example.is_file(),
        "build the ledger example first, in the same profile"
    );
    let command = |_| {
        let mut command = Command::new(if args.through_pool { &program } else { &example });
        if args.through_pool {
            command.args(["--ledger", "--through-pool", "--receive", &location]);
        }
        command.env("STORE", &location).env("NAMESPACE", "receiver").env("WORK_MS", "0");
        command.env("LISTEN", "127.0.0.1:0").env("STANDARD_WEBHOOK_SECRET", SECRET);
        command
    };

    let mut fleet = Fleet::start(REPLICAS, command, args).await;
    let load = Load::twice(verifier(), fleet.addresses());
    for kill in 0..args.kills {
        fleet.kill_one(&load, kill).await;
        for _ in 0..fleet.crashes_after(kill) {
            server.kill();
            server.revive().await;
        }
    }
    let answers = load.finish(args.events).await;
    let dead: u64 = storage::drained(&location).await.iter().map(|stats| stats.dead).sum();

    println!("kills: {}\ncrashes of Postgres: {}", args.kills, args.crashes);
    println!(
        "answers by status (0 is none): {answers:?}\nacked: {}\ndead letters: {dead}",
        args.events
    );
    report_rows(&server, args.events).await
}

/// Prints how far the table is from one row for each of `0..events`, and returns whether it is that.
pub async fn report_rows(server: &Postgres, events: u64) -> bool {
    let missing = format!(
        "SELECT n::text FROM generate_series(0, {events} - 1) n EXCEPT SELECT event_id FROM ledger"
    );
    let lost = server.number(&format!("SELECT count(*) FROM ({missing}) missing")).await;
    let rows = server.number("SELECT count(*) FROM ledger").await;
    let repeats = rows + lost - events.cast_signed();
    println!("rows: {rows}\nacked and without a row: {lost}\nrepeated rows: {repeats}");
    lost == 0 && repeats == 0
}

/// The ledger example, with a handler that writes outside its event's transaction.
pub async fn serve_through_pool(location: &str) -> ! {
    let store = PostgresStore::connect(location, "receiver").await.expect("Postgres is up");
    let pool = store.pool().clone();
    let (inbox, worker) = Inbox::new(store);
    let handle = async |State(pool): State<PgPool>, event: Event| {
        let insert = sqlx::query("INSERT INTO ledger VALUES ($1)").bind(event.id());
        insert.execute(&pool).await.map(drop).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    };
    let route = post(handle).route_layer(inbox.layer("standard", verifier()));
    let app = Router::new().route("/webhooks/standard", route).with_state(pool);
    worker.spawn(app.clone());
    receiver::serve(app).await
}

fn verifier() -> Verifier {
    Provider::standard().secret(SECRET).expect("the secret is valid")
}
