//! Tracks Fanvue subscriptions, whatever the order and however often their events arrive.
//!
//! Fanvue gives a second cancellation the id of the first. hooklatch tells them apart by their
//! time, runs one subscription's events one at a time, and says which of them are out of date.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use hooklatch::{ConfigError, Event, Inbox, Provider, SqliteStore, Verifier};
use rusqlite::{Connection, params};
use serde_json::{Value, json};
use tokio::sync::Mutex;

const DEACTIVATED: &str = "creator.subscription.deactivated";
const TOPICS: [&str; 4] = [
    "creator.subscription.activated",
    "creator.subscription.renewed",
    "creator.subscription.cancel_at_period_end_changed",
    DEACTIVATED,
];

type Failure = (StatusCode, String);

/// The service's own database. A handled event never comes again, so its effect must be on disk.
#[derive(Clone, Debug)]
pub struct Subscriptions(Arc<Mutex<Connection>>);

impl Subscriptions {
    pub fn open(path: impl AsRef<Path>) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS subscriptions (
                id TEXT PRIMARY KEY, is_active INTEGER, ends_with_period INTEGER
            )",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// SQLite blocks, so it runs off the runtime's threads. A 500 makes hooklatch try again.
    async fn with<T: Send + 'static>(
        self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let connection = self.0.lock_owned().await;
        let failure = |error: String| (StatusCode::INTERNAL_SERVER_ERROR, error);
        let result = tokio::task::spawn_blocking(move || query(&connection)).await;
        result
            .map_err(|error| failure(error.to_string()))?
            .map_err(|error| failure(error.to_string()))
    }
}

pub fn routes(
    inbox: &Inbox,
    fanvue: Verifier,
    subscriptions: Subscriptions,
) -> Result<Router, ConfigError> {
    let layer = inbox.layer("subscriptions", fanvue).only(TOPICS).one_at_a_time("/data/id")?;
    Ok(Router::new()
        .route("/webhooks/fanvue", post(on_change).route_layer(layer))
        .route("/subscriptions", get(list))
        .with_state(subscriptions))
}

async fn on_change(
    State(subscriptions): State<Subscriptions>,
    event: Event,
    Json(body): Json<Value>,
) -> Result<(), Failure> {
    // Legacy events name no type, so the filter lets them through.
    let Some(topic) = event.event_type().filter(|_| !event.is_stale()) else { return Ok(()) };
    // Another attempt would not help, and a 4xx makes a dead letter at once.
    let id =
        event.entity().ok_or((StatusCode::UNPROCESSABLE_ENTITY, "no data.id".into()))?.to_owned();
    // A fan who cancels keeps access until the period ends, and only then is deactivated.
    let (is_active, ends_with_period) =
        (topic != DEACTIVATED, body["data"]["cancel_at_period_end"] == true);

    let write = move |database: &Connection| {
        let replace = "INSERT OR REPLACE INTO subscriptions VALUES (?, ?, ?)";
        database.execute(replace, params![id, is_active, ends_with_period])
    };
    subscriptions.with(write).await.map(drop)
}

async fn list(
    State(subscriptions): State<Subscriptions>,
) -> Result<Json<BTreeMap<String, Value>>, Failure> {
    let read = |database: &Connection| {
        let mut query =
            database.prepare("SELECT id, is_active, ends_with_period FROM subscriptions")?;
        let rows = query.query_map([], |row| {
            let (id, is_active, ends_with_period): (String, bool, bool) = row.try_into()?;
            Ok((id, json!({"active": is_active, "cancel_at_period_end": ends_with_period})))
        });
        rows?.collect()
    };
    subscriptions.with(read).await.map(Json)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let secret = std::env::var("FANVUE_WEBHOOK_SECRET").or(Err("set FANVUE_WEBHOOK_SECRET"))?;
    let (inbox, worker) = Inbox::new(SqliteStore::open("subscriptions.db").await?);
    let subscriptions = Subscriptions::open("subscribers.db")?;
    let app = routes(&inbox, Provider::fanvue().secret(secret)?, subscriptions)?;
    let worker = worker.spawn(app.clone());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    Ok(worker.shutdown().await?)
}
