//! The store in Postgres. Its rules are the functions in `sql/`.

mod columns;
mod commit;
mod connections;
mod error;
mod handlers;
mod schema;
mod url;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hooklatch_providers::Key;
use sqlx::PgPool;
use sqlx::postgres::PgRow;
use tokio::sync::Semaphore;

use self::connections::{Connections, Statement, statement};
use self::error::Error;
pub(crate) use self::handlers::Transaction;
use self::handlers::Transactions;
use self::schema::Schema;
use super::{
    Batch, NewEvent, Position, Receipt, Row, State, Stats, Store, StoreError, Work, async_trait,
};

/// Long enough to wait for another replica that is creating the schema.
const START_TIME: Duration = Duration::from_secs(15);

/// Keeps events in Postgres, for any number of processes.
///
/// Its tables live in a schema of their own, which it creates. It commits over a few connections of
/// its own, so handlers cannot starve it. Clones share those.
///
/// ```no_run
/// # async fn run(pool: sqlx::PgPool) -> Result<(), hooklatch::StoreError> {
/// use hooklatch::{Inbox, PostgresStore};
///
/// let (inbox, worker) = Inbox::new(PostgresStore::from_pool(pool, "hooklatch").await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresStore(Arc<Shared>);

struct Shared {
    transactions: Transactions,
    schema: Schema,
    connections: Connections,
    /// Bounds the connections that probes and reads open.
    reads: Semaphore,
}

impl PostgresStore {
    /// Connects to `postgres://user:password@host/database`, with a pool of 10 for handlers.
    ///
    /// The URL takes sqlx's options, such as `?sslmode=verify-full&sslrootcert=PATH`.
    pub async fn connect(url: &str, schema: &str) -> Result<Self, StoreError> {
        Self::start(url::pool(url)?, schema, true).await
    }

    /// Uses the server of `pool`, from which handlers' transactions also come.
    ///
    /// The store's own connections have the pool's options, and do not run its hooks.
    pub async fn from_pool(pool: PgPool, schema: &str) -> Result<Self, StoreError> {
        Self::start(pool, schema, true).await
    }

    /// Connects to a schema that a service has already created, to inspect or repair it.
    pub async fn connect_existing(url: &str, schema: &str) -> Result<Self, StoreError> {
        Self::start(url::pool(url)?, schema, false).await
    }

    /// The SQL that creates the store, for a service that may not. It also lets `role` use it.
    pub fn schema_sql(schema: &str, role: Option<&str>) -> Result<String, StoreError> {
        Schema::new(schema)?.script(role)
    }

    /// The pool that handlers' transactions come from.
    pub fn pool(&self) -> &PgPool {
        &self.0.transactions.pool
    }

    pub(crate) fn transactions(&self) -> &Transactions {
        &self.0.transactions
    }

    async fn start(pool: PgPool, schema: &str, is_service: bool) -> Result<Self, StoreError> {
        let (schema, connections) = (Schema::new(schema)?, Connections::new(pool.clone()));
        let transactions = Transactions::new(pool, &schema);
        let store =
            Self(Arc::new(Shared { transactions, schema, connections, reads: Semaphore::new(2) }));
        let opening = async {
            let opened = store.0.schema.open(&store.0.connections, is_service).await;
            opened.map_err(|error| store.explain(error))?;
            if is_service { store.probe(0).await } else { Ok(()) }
        };
        tokio::time::timeout(START_TIME, opening).await.unwrap_or_else(|_| {
            let fault = format!(
                "Postgres at {}: no answer within {START_TIME:?}",
                store.0.connections.place()
            );
            Err(StoreError::Unavailable(fault.into()))
        })?;
        Ok(store)
    }

    async fn read<T>(
        &self,
        query: Statement,
        read: fn(&PgRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let _turn = self.0.reads.acquire().await;
        let rows = self.0.connections.run(query).await;
        rows.and_then(|rows| rows.iter().map(read).collect()).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: impl Into<Error>) -> StoreError {
        error.into().at(&self.0.connections.place())
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn commit(&self, _: usize, batch: Arc<Batch>) -> Result<Vec<Receipt>, StoreError> {
        let receipts = commit::commit(&self.0.connections, &self.0.schema, &batch).await;
        receipts.map_err(|error| self.explain(error))
    }

    async fn probe(&self, partition: usize) -> Result<(), StoreError> {
        // A lookup passes all the checks that an accept does, and writes as a duplicate does.
        let work = vec![Work { accepts: vec![NewEvent::lookup(Key([0; 16]))], ..Work::default() }];
        let _turn = self.0.reads.acquire().await;
        self.commit(partition, Arc::new(Batch { work, ..Batch::default() })).await.map(drop)
    }

    async fn stats(&self, _: usize) -> Result<Vec<Stats>, StoreError> {
        self.read(statement(format!("SELECT * FROM {}.stats()", self.0.schema)), columns::stats)
            .await
    }

    async fn list(
        &self,
        _: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let (due, key) = after.unwrap_or((i64::MIN, Key([0; 16])));
        let query =
            statement(format!("SELECT * FROM {}.list_events($1, $2, $3, $4, $5)", self.0.schema));
        let query = query.bind(endpoint.as_bytes()).bind(state as i16).bind(due).bind(key.0);
        self.read(query.bind(i64::try_from(limit).unwrap_or(i64::MAX)), columns::row).await
    }

    async fn get(&self, _: usize, endpoint: &str, key: Key) -> Result<Option<Row>, StoreError> {
        let query = statement(format!("SELECT * FROM {}.get_event($1, $2)", self.0.schema));
        Ok(self.read(query.bind(endpoint.as_bytes()).bind(key.0), columns::row).await?.pop())
    }

    /// A commit waits for the disk and for four round trips, and another can use that time.
    fn commits_in_flight(&self) -> usize {
        2
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { connections, schema, .. } = &*self.0;
        f.debug_struct("PostgresStore")
            .field("at", &connections.place())
            .field("schema", &schema.name())
            .finish()
    }
}
