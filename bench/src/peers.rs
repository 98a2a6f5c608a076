//! The receivers that people write today, each as fast as its design allows.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use apalis::prelude::*;
use apalis_redis::RedisStorage;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use hooklatch_tests::load::SECRET;
use redis::aio::ConnectionManager;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo};
use rusqlite::{Connection, params};
use serde_json::Value;
use standardwebhooks::Webhook;

use crate::service::handle;

const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
pub const SQLITE_SCHEMA: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -8192;
    CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY, done INTEGER NOT NULL, body BLOB)";

pub type Answer = Result<&'static str, StatusCode>;

/// Verifies a delivery, and returns its id.
pub fn verify(headers: &HeaderMap, body: &[u8]) -> Result<String, StatusCode> {
    static WEBHOOK: LazyLock<Webhook> =
        LazyLock::new(|| Webhook::new(SECRET).expect("the secret is valid"));
    WEBHOOK.verify(body, headers).or(Err(StatusCode::UNAUTHORIZED))?;
    Ok(headers["webhook-id"].to_str().or(Err(StatusCode::UNAUTHORIZED))?.to_owned())
}

/// Verifies a delivery, and reads its id from the parsed body, as Fanvue and Synapse need.
fn verify_and_parse(headers: &HeaderMap, body: &[u8]) -> Result<String, StatusCode> {
    verify(headers, body)?;
    let json: Value = serde_json::from_slice(body).or(Err(StatusCode::BAD_REQUEST))?;
    Ok(json["id"].as_str().ok_or(StatusCode::BAD_REQUEST)?.to_owned())
}

fn spawn_if_new(is_new: bool, id: String, body: Bytes) -> Answer {
    if is_new {
        tokio::spawn(async move { handle(&id, &body).await });
    }
    Ok(if is_new { "accepted" } else { "duplicate" })
}

async fn connect(url: &str) -> ConnectionManager {
    let info = url
        .into_connection_info()
        .expect("the URL is valid")
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None);
    ConnectionManager::new_with_config(Client::open(info).expect("the URL is valid"), config)
        .await
        .expect("Redis is up")
}

pub fn moka_and_spawn() -> MethodRouter {
    let seen = moka::sync::Cache::<String, ()>::builder()
        .max_capacity(1_000_000)
        .time_to_live(RETENTION)
        .build();
    post(async move |headers: HeaderMap, body: Bytes| {
        let id = verify_and_parse(&headers, &body)?;
        spawn_if_new(seen.entry_by_ref(&id).or_insert(()).is_fresh(), id, body)
    })
}

pub async fn set_nx_and_spawn(url: &str) -> MethodRouter {
    let redis = connect(url).await;
    post(async move |headers: HeaderMap, body: Bytes| {
        let (id, mut set) = (verify_and_parse(&headers, &body)?, redis::cmd("SET"));
        set.arg(&id).arg(1).arg("NX").arg("EX").arg(RETENTION.as_secs());
        spawn_if_new(
            set.query_async(&mut redis.clone()).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))?,
            id,
            body,
        )
    })
}

pub async fn apalis(url: &str) -> MethodRouter {
    let config = apalis_redis::Config::default().batch_size(1000).idempotency_ttl(Some(RETENTION));
    let config = config.lock_tasks(false).emit_events(false).persist_results(false);
    let jobs =
        RedisStorage::<(String, String), _>::new(connect(url).await).with_config(config.clone());
    let worker = WorkerBuilder::new("bench")
        .backend(jobs.poll_with_interval(Duration::from_millis(50)))
        .concurrency(2048);
    let worker =
        worker.build(async |(id, body): (String, String)| handle(&id, body.as_bytes()).await);
    tokio::spawn(async { eprintln!("the apalis worker stopped: {:?}", worker.run().await) });

    let redis = connect(url).await;
    post(async move |headers: HeaderMap, body: String| -> Answer {
        let id = verify(&headers, body.as_bytes())?;
        let mut queue = RedisStorage::<(String, String), _>::new(redis).with_config(config);
        queue
            .push_task(TaskBuilder::new((id.clone(), body)).idempotency_key(id).build())
            .await
            .or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        Ok("accepted")
    })
}

pub fn sqlite_per_event(location: &str) -> MethodRouter {
    let connection =
        Connection::open(location.trim_start_matches("sqlite:")).expect("the file opens");
    connection.execute_batch(SQLITE_SCHEMA).expect("the schema is valid");
    let database = Arc::new(Mutex::new(connection));
    let execute = move |sql: &'static str, id: String, body: Option<Bytes>| {
        let database = database.clone();
        tokio::task::spawn_blocking(move || {
            let connection = database.lock().expect("no thread panicked");
            connection.prepare_cached(sql)?.execute(params![id, body.as_deref()])
        })
    };
    post(async move |headers: HeaderMap, body: Bytes| -> Answer {
        let id = verify(&headers, &body)?;
        let inserted = execute(
            "INSERT OR IGNORE INTO events VALUES (?1, 0, ?2)",
            id.clone(),
            Some(body.clone()),
        )
        .await;
        if inserted.ok().and_then(Result::ok).ok_or(StatusCode::SERVICE_UNAVAILABLE)? == 0 {
            return Ok("duplicate");
        }
        tokio::spawn(async move {
            handle(&id, &body).await;
            execute("UPDATE events SET done = 1, body = ?2 WHERE id = ?1", id, None).await
        });
        Ok("accepted")
    })
}
