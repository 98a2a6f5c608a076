//! Exactly one row in Postgres for each event, with no unique index and no table of seen events.
//!
//! `STORE=postgres://… STANDARD_WEBHOOK_SECRET=whsec_… cargo run --release --example ledger`
//!
//! It serves `POST /webhooks/standard` on `LISTEN`. Any number of copies can share the database.
//! `WORK_MS` is simulated work for each event, and `NAMESPACE` is hooklatch's schema.

mod stop;

use std::env;
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, PostgresStore, Provider, Tx};
use serde_json::json;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

/// The lock is for copies that start at the same moment.
const SCHEMA: &str = "SELECT pg_advisory_xact_lock(hashtext('ledger'));
    CREATE TABLE IF NOT EXISTS ledger (event_id text)";

async fn handle(
    State(work): State<Duration>,
    event: Event,
    mut tx: Tx,
    body: Bytes,
) -> Result<(), (StatusCode, String)> {
    // PgBouncer before 1.21 cannot keep a prepared statement.
    let insert = sqlx::query("INSERT INTO ledger (event_id) VALUES ($1)").persistent(false);
    insert.bind(event.id()).execute(&mut *tx).await.map_err(retry)?;
    if !work.is_zero() {
        tokio::time::sleep(work).await;
    }
    // Unlike the row, this line can repeat after a crash.
    let line = json!({
        "endpoint": event.endpoint(),
        "id": event.id(),
        "type": event.event_type(),
        "key": event.key().to_string(),
        "attempt": event.attempt(),
        "bytes": body.len(),
    });
    io::stdout().write_all(format!("{line}\n").as_bytes()).map_err(retry)
}

fn retry(error: impl Error) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

async fn run() -> Result<(), Box<dyn Error>> {
    let required = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
    let optional = |name, default: &str| env::var(name).unwrap_or(default.into()).trim().to_owned();
    let verifier = Provider::standard().secret(required("STANDARD_WEBHOOK_SECRET")?)?;
    let work = optional("WORK_MS", "0").parse().or(Err("WORK_MS must be a whole number"))?;
    let listener = TcpListener::bind(optional("LISTEN", "127.0.0.1:3000")).await?;

    let store =
        PostgresStore::connect(&required("STORE")?, &optional("NAMESPACE", "receiver")).await?;
    sqlx::raw_sql(SCHEMA).execute(store.pool()).await?;
    let (inbox, worker) = Inbox::new(store);
    let app = Router::new()
        .route("/webhooks/standard", post(handle))
        .route_layer(inbox.layer("standard", verifier))
        .with_state(Duration::from_millis(work));
    let worker = worker.spawn(app.clone());

    let stop = stop::signal()?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    tokio::select! {
        served = axum::serve(listener, app) => served?,
        () = stop => {}
    }
    Ok(worker.shutdown().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    let ran = run().await.inspect_err(|error| eprintln!("error: {error}"));
    ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
