//! The receivers that people write on Postgres. Each has a pool of 16, as hooklatch does.
//!
//! With `writes_row`, the handler inserts a row in the transaction that finishes its event.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{BoxError, Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};

use crate::peers::{Answer, verify};
use crate::service::handle;

#[derive(Clone, Deserialize, JobArgs, Serialize)]
#[river(kind = "webhook", unique(by_args))]
struct Webhook {
    #[river(unique)]
    id: String,
    body: String,
}

pub async fn pool(url: &str) -> PgPool {
    let options = PgPoolOptions::new().max_connections(16).test_before_acquire(false);
    let pool = options.connect(url).await.expect("Postgres is up");
    let tables = "CREATE TABLE ledger (event_id text);
        CREATE TABLE seen (id text PRIMARY KEY, done boolean NOT NULL DEFAULT false, body bytea)";
    sqlx::raw_sql(tables).execute(&pool).await.expect("the schema is valid");
    pool
}

pub async fn write_row(connection: &mut PgConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO ledger VALUES ($1)").bind(id).execute(connection).await.map(drop)
}

pub async fn river(url: &str, writes_row: bool) -> MethodRouter {
    let pool = pool(url).await;
    PostgresMigrator::new(pool.clone()).migrate_up().await.expect("River migrates");
    let (mut workers, handlers_pool) = (Workers::new(), pool.clone());
    let work = move |context: WorkContext, job: Job<Webhook>| {
        let pool = handlers_pool.clone();
        async move {
            if writes_row {
                let mut transaction = pool.begin().await?;
                write_row(&mut transaction, &job.args.id).await?;
                context.job_complete_tx(&mut transaction).await?;
                transaction.commit().await?;
            }
            handle(&job.args.id, job.args.body.as_bytes()).await;
            Ok::<_, BoxError>(WorkOutcome::Complete)
        }
    };
    workers.add_fn(work).expect("the kind is valid");
    let queue = QueueConfig::new(2048).with_fetch_cooldown(Duration::from_millis(20));
    let client = Client::builder(pool).workers(workers).queue("default", queue).build();
    let client = client.expect("the settings are valid");
    client.start().expect("River starts").detach();
    post(async move |headers: HeaderMap, body: String| -> Answer {
        let id = verify(&headers, body.as_bytes())?;
        client.insert(Webhook { id, body }).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        Ok("accepted")
    })
}

pub async fn table_by_hand(url: &str, writes_row: bool) -> MethodRouter {
    let pool = pool(url).await;
    post(async move |headers: HeaderMap, body: Bytes| -> Answer {
        let id = verify(&headers, &body)?;
        let insert =
            sqlx::query("INSERT INTO seen (id, body) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        let inserted = insert.bind(&id).bind(&body[..]).execute(&pool).await;
        if inserted.or(Err(StatusCode::SERVICE_UNAVAILABLE))?.rows_affected() == 0 {
            return Ok("duplicate");
        }
        tokio::spawn(async move {
            let finish =
                sqlx::query("UPDATE seen SET done = true, body = NULL WHERE id = $1").bind(&id);
            if writes_row {
                let mut transaction = pool.begin().await?;
                write_row(&mut transaction, &id).await?;
                finish.execute(&mut *transaction).await?;
                transaction.commit().await?;
            } else {
                finish.execute(&pool).await?;
            }
            handle(&id, &body).await;
            Ok::<(), sqlx::Error>(())
        });
        Ok("accepted")
    })
}
