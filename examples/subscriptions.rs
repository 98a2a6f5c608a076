//! Tracks Fanvue subscriptions, whatever the order and however often their events arrive.
//!
//! Fanvue gives a second cancellation the id of the first. hooklatch tells them apart by their
//! time, and the handler uses the same time to let the latest transition win. The event names and
//! `subscriptionId` are illustrative: take the real ones from Fanvue's event catalogue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use hooklatch::{Event, Inbox, Provider, SqliteStore, Verifier};
use serde_json::Value;
use tokio::sync::Mutex;

/// When each subscription last changed, and whether it is active. In your database, this is an
/// `UPDATE … WHERE changed_at < $1`.
pub type Subscriptions = Arc<Mutex<HashMap<String, (SystemTime, bool)>>>;

pub fn webhooks(inbox: &Inbox, fanvue: Verifier, subscriptions: Subscriptions) -> Router {
    let layer = inbox.layer("subscriptions", fanvue);
    Router::new()
        .route("/webhooks/fanvue", post(on_transition))
        .route_layer(
            layer.only(["creator.subscription.cancelled", "creator.subscription.reactivated"]),
        )
        .with_state(subscriptions)
}

async fn on_transition(
    State(subscriptions): State<Subscriptions>,
    event: Event,
    Json(body): Json<Value>,
) -> Result<(), (StatusCode, &'static str)> {
    let is_active = match event.event_type() {
        Some("creator.subscription.cancelled") => false,
        Some("creator.subscription.reactivated") => true,
        // Legacy events name no type, so the filter lets them through.
        _ => return Ok(()),
    };
    // Another attempt would not help, and a 4xx makes a dead letter at once.
    let incomplete = (StatusCode::UNPROCESSABLE_ENTITY, "no subscriptionId or no timestamp");
    let (id, changed_at) =
        body["data"]["subscriptionId"].as_str().zip(event.occurred_at()).ok_or(incomplete)?;

    let mut subscriptions = subscriptions.lock().await;
    let known = subscriptions.entry(id.to_owned()).or_insert((changed_at, is_active));
    *known = (changed_at, is_active).max(*known);
    Ok(())
}

async fn list(State(subscriptions): State<Subscriptions>) -> Json<HashMap<String, bool>> {
    Json(
        subscriptions
            .lock()
            .await
            .iter()
            .map(|(id, (_, is_active))| (id.clone(), *is_active))
            .collect(),
    )
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let secret = std::env::var("FANVUE_WEBHOOK_SECRET").or(Err("set FANVUE_WEBHOOK_SECRET"))?;
    let (inbox, worker) = Inbox::new(SqliteStore::open("subscriptions.db").await?);
    let subscriptions = Subscriptions::default();
    let webhooks = webhooks(&inbox, Provider::fanvue().secret(secret)?, subscriptions.clone());
    let worker = worker.spawn(webhooks.clone());

    let app =
        Router::new().route("/subscriptions", get(list)).with_state(subscriptions).merge(webhooks);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    Ok(worker.shutdown().await?)
}
