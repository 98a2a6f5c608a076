//! The inbox, which wires the layers and the worker to one write path.

use std::fmt;
use std::sync::Arc;

use crate::commit::{Phase, Writer};
use crate::layer::{InboxLayer, IntoSecrets, Rejection, Uploads};
use crate::monitor::Health;
use crate::spool::Spool;
use crate::store::{Store, StoreError};
use crate::worker::Worker;

/// Accepts webhook deliveries into one store. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct Inbox {
    pub(crate) writer: Arc<Writer>,
    pub(crate) spool: Option<Arc<Spool>>,
    uploads: Arc<Uploads>,
}

/// Why an inbox cannot accept events now.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// The worker was never started.
    #[error("{}", Rejection::NoWorker)]
    NoWorker,
    /// The worker is shutting down, or has.
    #[error("the worker is shutting down")]
    ShuttingDown,
    /// The store cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Inbox {
    /// An inbox on `store`, and its worker. Deliveries get a 503 until the worker is started.
    #[must_use = "deliveries get a 503 until the worker is started"]
    pub fn new(store: impl Store) -> (Self, Worker) {
        let consequence = "Senders get a 503 if this outlasts their timeout";
        Self::of(Arc::new(Writer::new(Box::new(store), consequence)), None)
    }

    /// An inbox that keeps acking while its store is down, slow, full or unsafe. Those events wait in
    /// the SQLite file at `path`, which is created if it is missing, and are forwarded later.
    ///
    /// `store` is the call that connects, **not awaited**, so that the process can start during an
    /// outage. A wrong password or URL is still an error. A spooled event is as safe as that file's
    /// disk, so put it on a volume that outlives the process.
    ///
    /// ```no_run
    /// # #[cfg(feature = "postgres")]
    /// # async fn run(pool: sqlx::PgPool) -> Result<(), hooklatch::StoreError> {
    /// use hooklatch::{Inbox, PostgresStore};
    ///
    /// let store = PostgresStore::from_pool(pool, "hooklatch");
    /// let (inbox, worker) = Inbox::with_spool(store, "/var/lib/billing/spool.db").await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "sqlite")]
    pub async fn with_spool(
        store: crate::store::Connecting<impl Store>,
        path: impl AsRef<std::path::Path>,
    ) -> Result<(Self, Worker), StoreError> {
        let name = store.name.clone();
        let store = crate::spool::connect(store, !path.as_ref().exists()).await?;
        let writer = Arc::new(Writer::new(Box::new(store), "New events go to the spool"));
        let file = crate::store::sqlite::SqliteStore::open_spool(path.as_ref(), name).await?;
        let spool = Spool::new(Box::new(file), writer.clone()).await?;
        Ok(Self::of(writer, Some(Arc::new(spool))))
    }

    fn of(writer: Arc<Writer>, spool: Option<Arc<Spool>>) -> (Self, Worker) {
        let worker = Worker::new(writer.clone(), spool.clone());
        (Self { writer, spool, uploads: Arc::default() }, worker)
    }

    /// A layer for the routes of one sender. `secrets` is a [`Verifier`](crate::Verifier), or
    /// [`Secrets::per_tenant`](crate::Secrets::per_tenant).
    ///
    /// `endpoint` names it in keys, the store, metrics and the command line. Keep the name
    /// stable: under a new one, stored events wait and old keys are not recognised. Layers that
    /// are given the same name share their limits.
    pub fn layer(&self, endpoint: &str, secrets: impl IntoSecrets) -> InboxLayer {
        let secrets = secrets.into_secrets();
        let endpoint = self.writer.endpoint(endpoint, secrets.provider().failure_limit());
        InboxLayer::new(
            self.writer.clone(),
            self.spool.clone(),
            self.uploads.clone(),
            endpoint,
            secrets,
        )
    }

    /// A readiness check: the worker is started, and the store or the spool can be written.
    ///
    /// A partitioned store counts as ready while any partition is, since every replica would
    /// report the same partial outage and leave no one to serve the rest.
    pub async fn ready(&self) -> Result<(), NotReady> {
        match self.writer.phase() {
            Phase::NotStarted => Err(NotReady::NoWorker),
            Phase::AcceptOnly | Phase::Working => match &self.spool {
                // The spool goes first, since a store that hangs would outlast the prober's patience.
                Some(spool) if spool.probe().await.is_ok() => Ok(()),
                _ => Ok(self.writer.probe().await?),
            },
            Phase::Emptying | Phase::Draining | Phase::Closed => Err(NotReady::ShuttingDown),
        }
    }

    /// How each endpoint has been answering its sender, as this process has seen it.
    pub fn health(&self) -> Vec<Health> {
        self.writer.endpoints().iter().map(|endpoint| endpoint.monitor.health()).collect()
    }

    /// Waits until every stored or spooled event is done or dead. It is woken by this inbox's worker.
    pub async fn idle(&self) -> Result<(), StoreError> {
        if let Some(spool) = &self.spool {
            spool.until_empty().await?;
        }
        self.writer.until_empty().await
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("phase", &self.writer.phase()).finish_non_exhaustive()
    }
}
