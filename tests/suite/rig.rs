//! An inbox in this process, on a store that fails on demand.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};

use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use axum::{Router, body::Body};
use bytes::Bytes;
use hooklatch::store::{
    Batch, Change, Position, Receipt, Row, Search, Store, Update, Verdict, Work, async_trait,
};
use hooklatch::{
    Event, Filter, Inbox, InboxLayer, Key, MemoryStore, Record, State, Stats, StoreError,
    WorkerHandle,
};
use hooklatch_tests::load::{fanvue, message};
use http::Request;
use http_body_util::{BodyExt, Full};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

pub use crate::batches::SECOND;

pub const PATH: &str = "/webhooks/fanvue";

pub fn delivery(number: u64) -> Request<Full<Bytes>> {
    message(number).request(&fanvue(), PATH)
}

/// The status and the body, as in `200 accepted`.
pub async fn call<B>(app: &Router, request: Request<B>) -> String
where
    B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
{
    let (parts, body) = app.clone().oneshot(request.map(Body::new)).await.unwrap().into_parts();
    format!(
        "{} {}",
        parts.status.as_u16(),
        String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes())
    )
}

pub async fn listed(inbox: &Inbox, state: State) -> Vec<Record> {
    inbox.list(&Filter::default().state(state)).await.unwrap().records
}

/// The starts of a handler's runs.
#[derive(Clone, Default)]
pub struct Runs(watch::Sender<Vec<(Event, Instant)>>);

impl Runs {
    pub fn route<F>(
        &self,
        handler: impl Fn(Event) -> F + Clone + Send + Sync + 'static,
    ) -> MethodRouter
    where
        F: Future<Output = StatusCode> + Send,
    {
        let runs = self.clone();
        post(async move |event: Event| {
            runs.0.send_modify(|all| all.push((event.clone(), Instant::now())));
            handler(event).await
        })
    }

    pub async fn wait_for(&self, count: usize) -> Vec<Event> {
        timeout(120 * SECOND, self.0.subscribe().wait_for(|all| all.len() >= count))
            .await
            .expect("too few runs")
            .unwrap();
        self.events()
    }

    pub fn events(&self) -> Vec<Event> {
        self.0.borrow().iter().map(|(event, _)| event.clone()).collect()
    }

    pub fn attempts(&self) -> Vec<u32> {
        self.events().iter().map(Event::attempt).collect()
    }

    pub fn times(&self) -> Vec<Instant> {
        self.0.borrow().iter().map(|(_, time)| *time).collect()
    }
}

pub async fn succeed(_: Event) -> StatusCode {
    StatusCode::OK
}

pub async fn hang(_: Event) -> StatusCode {
    std::future::pending().await
}

/// One Fanvue route with a running worker.
pub struct Rig {
    pub inbox: Inbox,
    pub app: Router,
    pub runs: Runs,
    pub worker: WorkerHandle,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(MemoryStore::new(), |layer| layer, succeed)
    }

    pub fn on<F>(
        store: impl Store,
        tune: impl FnOnce(InboxLayer) -> InboxLayer,
        handler: impl Fn(Event) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = StatusCode> + Send,
    {
        Self::of(Inbox::new(store), tune, handler)
    }

    pub fn of<F>(
        (inbox, worker): (Inbox, hooklatch::Worker),
        tune: impl FnOnce(InboxLayer) -> InboxLayer,
        handler: impl Fn(Event) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = StatusCode> + Send,
    {
        let runs = Runs::default();
        let app = Router::new()
            .route(PATH, runs.route(handler))
            .route_layer(tune(inbox.layer("fanvue", fanvue())));
        Self { worker: worker.spawn(app.clone()), inbox, app, runs }
    }

    pub async fn send(&self, number: u64) -> String {
        call(&self.app, delivery(number)).await
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Down,
    /// Commits wait until the fault changes.
    Hung,
    /// The next commit that accepts an event is applied, and reported as failed.
    LoseReply,
    /// Every commit that leases an event or makes a dead letter is applied, and reported as failed.
    LoseClaims,
    Panic,
    /// Every commit with a body of 100 KB or more fails.
    NoLargeBodies,
}

/// One process's view of a store, which passes for durable.
#[derive(Clone)]
pub struct Flaky {
    inner: Arc<dyn Store>,
    fault: watch::Sender<Fault>,
    is_wiped: Arc<AtomicBool>,
    /// How many events each commit accepted.
    pub batches: Arc<Mutex<Vec<usize>>>,
}

impl Flaky {
    pub fn new(inner: impl Store) -> Self {
        let (fault, is_wiped, batches) = Default::default();
        Self { inner: Arc::new(inner), fault, is_wiped, batches }
    }

    /// From now on its counts are those of an empty store.
    pub fn wipe(&self) {
        self.is_wiped.store(true, Ordering::Relaxed);
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }
}

#[async_trait]
impl Store for Flaky {
    async fn commit(
        &self,
        partition: usize,
        batch: Arc<Batch>,
    ) -> Result<Vec<Receipt>, StoreError> {
        let fault = *self.fault.subscribe().wait_for(|fault| *fault != Fault::Hung).await.unwrap();
        let accepts: usize = batch.work.iter().map(|work| work.accepts.len()).sum();
        assert!(fault != Fault::Panic, "on purpose");
        let mut events = batch.work.iter().flat_map(|work| &work.accepts);
        let has_large_body = events.any(|event| event.payload.body.len() >= 100_000);
        if fault == Fault::Down || fault == Fault::NoLargeBodies && has_large_body {
            return Err(StoreError::Unavailable("down on purpose".into()));
        }
        let receipts = self.inner.commit(partition, batch.clone()).await;
        self.batches.lock().unwrap().extend((accepts > 0).then_some(accepts));
        if fault == Fault::LoseReply && accepts > 0 {
            self.set(Fault::None);
            return Err(StoreError::Unavailable("the reply was lost".into()));
        }
        let makes_dead =
            |update: &Update| matches!(update.change, Change::Set { state: State::Dead, .. });
        let is_lost = |(work, receipt): (&Work, &Receipt)| {
            !receipt.claimed.is_empty()
                || work
                    .updates
                    .iter()
                    .zip(&receipt.verdicts)
                    .any(|(update, verdict)| *verdict == Verdict::Applied && makes_dead(update))
        };
        if fault == Fault::LoseClaims
            && batch.work.iter().zip(receipts.iter().flatten()).any(is_lost)
        {
            return Err(StoreError::Unavailable("the reply was lost".into()));
        }
        receipts
    }

    async fn probe(&self, partition: usize) -> Result<(), StoreError> {
        self.commit(partition, Arc::default()).await?;
        self.inner.probe(partition).await
    }

    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError> {
        if self.is_wiped.load(Ordering::Relaxed) {
            Ok(Vec::new())
        } else {
            self.inner.stats(partition).await
        }
    }

    async fn list(
        &self,
        partition: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        self.inner.list(partition, endpoint, state, after, limit).await
    }

    async fn search(
        &self,
        partition: usize,
        endpoint: &str,
        search: Search,
    ) -> Result<Vec<Row>, StoreError> {
        self.inner.search(partition, endpoint, search).await
    }

    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError> {
        self.inner.get(partition, endpoint, key).await
    }

    fn partitions(&self) -> usize {
        self.inner.partitions()
    }
}

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What this thread has logged since the last call, at every level. The first call starts the capture.
pub fn take_log() -> String {
    struct ThreadLog;
    impl std::io::Write for ThreadLog {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.with_borrow_mut(|log| log.write(bytes))
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    static START: Once = Once::new();
    START.call_once(|| {
        tracing_subscriber::fmt()
            .with_env_filter("hooklatch=trace")
            .with_ansi(false)
            .with_writer(|| ThreadLog)
            .init()
    });
    String::from_utf8(LOG.take()).unwrap()
}

/// A test for each store, which calls `$check` with the store's location.
macro_rules! on_every_store {
    ($check:ident) => {
        mod $check {
            use hooklatch_tests::postgres::Postgres;
            use hooklatch_tests::redis::{Cluster, Server};

            #[tokio::test]
            async fn memory() {
                super::$check("memory").await;
            }

            #[tokio::test]
            async fn sqlite() {
                super::$check(&crate::programs::sqlite(&tempfile::tempdir().unwrap())).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn redis() {
                super::$check(&Server::start("").await.url()).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn redis_cluster() {
                super::$check(&Cluster::start(false).await.url()).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres"]
            async fn postgres() {
                super::$check(&Postgres::start("").await.url()).await;
            }
        }
    };
}
pub(crate) use on_every_store;
