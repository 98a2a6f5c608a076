//! A service that handles one signed delivery.

use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, Provider, SqliteStore};
use hooklatch_testkit::{idle, signed};
use tower::ServiceExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stripe = Provider::stripe().secret("whsec_test")?;
    let (inbox, worker) = Inbox::new(SqliteStore::open("webhooks.db").await?);
    let app = Router::new()
        .route("/hook", post(async |event: Event| println!("handled {:?}", event.id())))
        .route_layer(inbox.layer("stripe", stripe.clone()));
    let worker = worker.spawn(app.clone());

    let response = app.oneshot(signed(&stripe, "/hook", r#"{"id":"evt_1"}"#)).await?;
    assert_eq!((response.status().as_u16(), idle(&inbox).await.done), (200, 1));
    Ok(worker.shutdown().await?)
}
