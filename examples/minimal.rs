use axum::{Router, body::Bytes, routing::post};
use hooklatch::{Event, Inbox, Provider, SqliteStore};

// An ordinary handler. It runs after Fanvue has its 200, and is retried if it fails.
async fn on_fanvue(event: Event, body: Bytes) {
    println!("{:?}: {} bytes, key {}", event.event_type(), body.len(), event.key());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let secret = std::env::var("FANVUE_WEBHOOK_SECRET").or(Err("set FANVUE_WEBHOOK_SECRET"))?;
    let (inbox, worker) = Inbox::new(SqliteStore::open("webhooks.db").await?);

    let webhooks = Router::new()
        .route("/webhooks/fanvue", post(on_fanvue))
        .route_layer(inbox.layer("fanvue", Provider::fanvue().secret(secret)?));
    let worker = worker.spawn(webhooks.clone());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    let ctrl_c = async { _ = tokio::signal::ctrl_c().await };
    axum::serve(listener, webhooks).with_graceful_shutdown(ctrl_c).await?;
    Ok(worker.shutdown().await?)
}
