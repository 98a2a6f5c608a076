//! One route for many Fanvue creators, each with secrets of their own.
//!
//! A creator's secrets are the lines of the file `secrets/CREATOR`. Add a creator, or rotate a
//! secret, while it runs. In a real service the lookup is a query. Its answers are cached.

use std::io::{self, ErrorKind};

use axum::{Router, routing::post};
use hooklatch::{Event, Inbox, Provider, RequestHead, Secrets, SqliteStore, Tenant};

async fn find_creator(name: &str) -> io::Result<Option<Tenant>> {
    // The name comes from a request that is not verified yet.
    if name.len() > 64
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    {
        return Ok(None);
    }
    match tokio::fs::read_to_string(format!("secrets/{name}")).await {
        Ok(secrets) => {
            Ok(Some(Tenant::new(name, secrets.lines().filter(|line| !line.trim().is_empty()))))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

async fn on_fanvue(event: Event) {
    println!("{:?} for the creator {:?}", event.event_type(), event.tenant());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let (inbox, worker) = Inbox::new(SqliteStore::open("tenants.db").await?);
    let secrets = Secrets::per_tenant(Provider::fanvue(), async |head: RequestHead| {
        Ok(find_creator(head.param("creator").unwrap_or_default()).await?)
    });
    let webhooks = Router::new()
        .route("/webhooks/fanvue/{creator}", post(on_fanvue))
        .route_layer(inbox.layer("fanvue", secrets));
    let worker = worker.spawn(webhooks.clone());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, webhooks)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    Ok(worker.shutdown().await?)
}
