//! The process that gets killed. Its handler is slow, fails and panics at random.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::{Router, routing::post};
use hooklatch::store::{
    Admission, Batch, Claim, Location, Position, Receipt, Row, Search, Store, Work, async_trait,
};
use hooklatch::{
    Delivery, Event, Inbox, Key, PostgresStore, RedisStore, State, Stats, StoreError, Tx,
};
use hooklatch_tests::{load, storage};

use crate::Args;

pub async fn run(location: &str, args: &Args) -> ! {
    let (inbox, worker) = match (location.parse(), &args.spool) {
        (Ok(Location::Postgres(url)), Some(spool)) => {
            Inbox::with_spool(PostgresStore::connect(&url, "receiver"), spool)
                .await
                .expect("it opens")
        }
        (Ok(Location::Redis(url)), Some(spool)) => {
            Inbox::with_spool(RedisStore::connect(&url, "receiver"), spool).await.expect("it opens")
        }
        _ if args.ack_early => Inbox::new(AckEarly(storage::open(location).await.into())),
        _ => Inbox::new(storage::open(location).await),
    };
    let verifier = if args.everything { load::gocardless() } else { load::fanvue() };
    let name = verifier.provider().name();
    let layer = (inbox.layer(name, verifier))
        .backoff(Duration::from_millis(20), Duration::from_millis(200))
        .keep(Duration::from_secs(if args.everything { 86_400 } else { 0 }));
    let entities = args.entities;
    let entity = move |delivery: &Delivery<'_>| {
        let (count, [id]) = (entities?, delivery.fields(["id"]));
        Some((id?.as_str()?.parse::<u64>().ok()? % count).to_string())
    };
    let layer = layer.one_at_a_time(entity).expect("a closure needs no parsing");
    let has_tx = args.everything && location.starts_with("postgres");
    let route = if has_tx { post(write_row) } else { post(handle) };
    let app = Router::new().route(&format!("/webhooks/{name}"), route).route_layer(layer);
    worker.lease(Duration::from_secs(3)).spawn(app.clone());

    std::panic::set_hook(Box::new(|_| {}));
    serve(app).await
}

pub async fn serve(app: Router) -> ! {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port is free");
    eprintln!("listening on http://{}", listener.local_addr().expect("it is bound"));
    let _ = axum::serve(listener, app).await;
    std::process::exit(1)
}

async fn write_row(event: Event, mut tx: Tx) -> StatusCode {
    let insert = sqlx::query("INSERT INTO ledger VALUES ($1)").bind(event.id());
    match insert.execute(&mut *tx).await {
        Ok(_) => handle(event).await,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

async fn handle(event: Event) -> StatusCode {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let started = now();
    let note = |what: &str| {
        let line = format!("{} {started} {what} {}\n", event.id().unwrap_or_default(), now());
        std::io::stdout().write_all(line.as_bytes()).expect("the soak is reading");
    };
    note("start");
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
    let roll = fastrand::u8(..100);
    note(if roll < 3 { "fail" } else { "done" });
    match roll {
        0 => panic!("on purpose"),
        1 | 2 => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::OK,
    }
}

/// A broken store, which reports accepts as stored and only then starts to store them.
struct AckEarly(Arc<dyn Store>);

#[async_trait]
impl Store for AckEarly {
    async fn commit(
        &self,
        partition: usize,
        batch: Arc<Batch>,
    ) -> Result<Vec<Receipt>, StoreError> {
        let only = |part: fn(Work) -> Work| {
            Arc::new(Batch { work: batch.work.iter().cloned().map(part).collect(), ..*batch })
        };
        let mut receipts =
            self.0.commit(partition, only(|work| Work { accepts: Vec::new(), ..work })).await?;
        for (receipt, work) in receipts.iter_mut().zip(&batch.work) {
            receipt.admissions = vec![Admission::New; work.accepts.len()];
        }
        let (store, accepts) = (
            self.0.clone(),
            only(|work| Work { updates: Vec::new(), claim: Claim::default(), ..work }),
        );
        tokio::spawn(async move { store.commit(partition, accepts).await });
        Ok(receipts)
    }

    async fn probe(&self, partition: usize) -> Result<(), StoreError> {
        self.0.probe(partition).await
    }

    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError> {
        self.0.stats(partition).await
    }

    async fn list(
        &self,
        partition: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        self.0.list(partition, endpoint, state, after, limit).await
    }

    async fn search(
        &self,
        partition: usize,
        endpoint: &str,
        search: Search,
    ) -> Result<Vec<Row>, StoreError> {
        self.0.search(partition, endpoint, search).await
    }

    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError> {
        self.0.get(partition, endpoint, key).await
    }
}
