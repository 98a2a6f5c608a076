//! The store's own connections, which handlers cannot use up.
//!
//! Every statement is unnamed and runs inside a transaction. sqlx prepares and runs it in two
//! steps, and a pooler in transaction mode could otherwise send those to two servers.

use parking_lot::Mutex;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool, Postgres};

/// The timeouts end what a frozen or cut-off process leaves behind, whose locks would stall others.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '4s'; \
    SET LOCAL idle_in_transaction_session_timeout = '4s'";

pub(super) type Statement = Query<'static, Postgres, PgArguments>;

pub(super) struct Connections {
    /// Only its options are used, which the application may change at any time.
    pool: PgPool,
    /// One is taken out while in use, so a call that fails or is cancelled closes it. Connecting
    /// again is how the store finds a new primary.
    idle: Mutex<Vec<PgConnection>>,
}

/// An open transaction. Dropping it closes its connection.
pub(super) struct Transaction<'a> {
    connections: &'a Connections,
    connection: PgConnection,
}

/// `sql` must hold no text from outside, other than the quoted schema.
pub(super) fn statement(sql: String) -> Statement {
    sqlx::query(AssertSqlSafe(sql)).persistent(false)
}

impl Connections {
    pub(super) fn new(pool: PgPool) -> Self {
        Self { pool, idle: Mutex::default() }
    }

    /// The server and the database, for messages.
    pub(super) fn place(&self) -> String {
        let options = self.pool.connect_options();
        let host =
            options.get_socket().map_or(options.get_host().into(), |path| path.to_string_lossy());
        format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or_default())
    }

    pub(super) async fn begin(&self) -> sqlx::Result<Transaction<'_>> {
        let idle = self.idle.lock().pop();
        if let Some(connection) = idle {
            match self.begin_on(connection).await {
                Ok(transaction) => return Ok(transaction),
                // The server may only have restarted since the last call.
                Err(_) => self.idle.lock().clear(),
            }
        }
        // PgBouncer refuses this parameter, and the store reads no floats.
        let options = (*self.pool.connect_options()).clone().extra_float_digits(None);
        self.begin_on(options.disable_statement_logging().connect().await?).await
    }

    /// One statement in a transaction of its own.
    pub(super) async fn run(&self, statement: Statement) -> sqlx::Result<Vec<PgRow>> {
        let mut transaction = self.begin().await?;
        let rows = transaction.fetch(statement).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    async fn begin_on(&self, connection: PgConnection) -> sqlx::Result<Transaction<'_>> {
        let mut transaction = Transaction { connections: self, connection };
        transaction.execute(BEGIN.into()).await?;
        Ok(transaction)
    }
}

impl Transaction<'_> {
    pub(super) async fn fetch(&mut self, statement: Statement) -> sqlx::Result<Vec<PgRow>> {
        statement.fetch_all(&mut self.connection).await
    }

    /// Runs statements that have no parameters.
    pub(super) async fn execute(&mut self, sql: String) -> sqlx::Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await.map(drop)
    }

    pub(super) async fn commit(mut self) -> sqlx::Result<()> {
        self.execute("COMMIT".into()).await?;
        self.connections.idle.lock().push(self.connection);
        Ok(())
    }
}
