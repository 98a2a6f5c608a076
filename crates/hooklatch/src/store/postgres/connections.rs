//! The store's own connections, which handlers cannot use up.
//!
//! On a session that is the store's alone, a statement is prepared once and is its own transaction,
//! which takes one round trip. Behind a pooler it is unnamed and inside `BEGIN` and `COMMIT`, which
//! takes four: sqlx prepares and runs it in two steps, and those could otherwise reach two servers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres, Row};

use crate::store::distance::Sounding;

/// The timeouts end what a frozen or cut-off process leaves behind, whose locks would stall others.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '4s'; \
    SET LOCAL idle_in_transaction_session_timeout = '4s'";

/// The same for a whole session, given as it starts.
const SESSION: [(&str, &str); 2] =
    [("default_transaction_isolation", "read committed"), ("statement_timeout", "4s")];
/// A pooler refuses those, drops them, or applies them with `SET`. Only its absence leaves this source.
const IS_DIRECT: &str = "SELECT count(*) = 2 FROM pg_settings WHERE source = 'client' AND (name, setting) \
    IN (('default_transaction_isolation', 'read committed'), ('statement_timeout', '4000'))";
/// A connection that has been idle for longer may be dead, and is tried before it gets a commit.
const FRESH_FOR: Duration = Duration::from_millis(100);

pub(super) type Statement = Query<'static, Postgres, PgArguments>;

pub(super) struct Connections {
    /// Only its options are used, which the application may change at any time.
    pool: PgPool,
    /// One is taken out while in use, so a call that fails or is cancelled closes it. Connecting
    /// again is how the store finds a new primary.
    idle: Mutex<Vec<Session>>,
    /// The settings of [`SESSION`] were refused, so they are not sent again.
    is_refused: AtomicBool,
    is_near: AtomicBool,
}

struct Session {
    connection: PgConnection,
    is_direct: bool,
    used_at: Instant,
}

/// An open transaction. Dropping it closes its connection.
pub(super) struct Transaction<'a> {
    connections: &'a Connections,
    session: Session,
}

/// `sql` must hold no text from outside, other than the quoted schema.
pub(super) fn statement(sql: String) -> Statement {
    sqlx::query(AssertSqlSafe(sql)).persistent(false)
}

impl Connections {
    pub(super) fn new(pool: PgPool) -> Self {
        Self { pool, idle: Mutex::default(), is_refused: false.into(), is_near: false.into() }
    }

    /// The server and the database, for messages.
    pub(super) fn place(&self) -> String {
        let options = self.pool.connect_options();
        let host =
            options.get_socket().map_or(options.get_host().into(), |path| path.to_string_lossy());
        format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or_default())
    }

    /// Whether a commit spends next to no time on the network.
    pub(super) fn is_near(&self) -> bool {
        self.is_near.load(Ordering::Relaxed)
    }

    pub(super) async fn begin(&self) -> sqlx::Result<Transaction<'_>> {
        self.begin_on(self.session().await?).await
    }

    /// One statement in a transaction of its own.
    pub(super) async fn run(&self, statement: Statement) -> sqlx::Result<Vec<PgRow>> {
        let mut session = self.session().await?;
        if session.is_direct {
            let rows = statement.persistent(true).fetch_all(&mut session.connection).await?;
            self.put_back(session);
            return Ok(rows);
        }
        let mut transaction = self.begin_on(session).await?;
        let rows = transaction.fetch(statement).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    async fn begin_on(&self, session: Session) -> sqlx::Result<Transaction<'_>> {
        let mut transaction = Transaction { connections: self, session };
        transaction.execute(BEGIN.into()).await?;
        Ok(transaction)
    }

    async fn session(&self) -> sqlx::Result<Session> {
        let idle = self.idle.lock().pop();
        if let Some(mut session) = idle {
            if session.used_at.elapsed() < FRESH_FOR || session.connection.ping().await.is_ok() {
                return Ok(session);
            }
            // The server may only have restarted since the last call.
            self.idle.lock().clear();
        }
        // PgBouncer refuses this parameter, and the store reads no floats.
        let options = (*self.pool.connect_options()).clone().extra_float_digits(None);
        self.connect(options.disable_statement_logging()).await
    }

    async fn connect(&self, options: PgConnectOptions) -> sqlx::Result<Session> {
        let session =
            |connection, is_direct| Session { connection, is_direct, used_at: Instant::now() };
        if self.is_refused.load(Ordering::Relaxed) {
            return Ok(session(options.connect().await?, false));
        }
        match options.clone().options(SESSION).connect().await {
            Ok(mut connection) => {
                let is_direct =
                    sqlx::raw_sql(IS_DIRECT).fetch_one(&mut connection).await?.try_get(0)?;
                let mut sounding = Sounding::default();
                while is_direct && !sounding.is_done() {
                    connection.ping().await?;
                }
                self.is_near.store(sounding.is_near, Ordering::Relaxed);
                Ok(session(connection, is_direct))
            }
            Err(sqlx::Error::Database(error)) if !is_passing(error.code().as_deref()) => {
                let connection = options.connect().await?;
                self.is_refused.store(true, Ordering::Relaxed);
                Ok(session(connection, false))
            }
            Err(error) => Err(error),
        }
    }

    fn put_back(&self, session: Session) {
        self.idle.lock().push(Session { used_at: Instant::now(), ..session });
    }
}

impl Transaction<'_> {
    pub(super) async fn fetch(&mut self, statement: Statement) -> sqlx::Result<Vec<PgRow>> {
        statement.fetch_all(&mut self.session.connection).await
    }

    /// Runs statements that have no parameters.
    pub(super) async fn execute(&mut self, sql: String) -> sqlx::Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.session.connection).await.map(drop)
    }

    pub(super) async fn commit(mut self) -> sqlx::Result<()> {
        self.execute("COMMIT".into()).await?;
        self.connections.put_back(self.session);
        Ok(())
    }
}

/// Whether a refusal to connect is about the login, the server's load or its state, and so not the settings.
fn is_passing(code: Option<&str>) -> bool {
    code.is_some_and(|code| ["28", "3D", "53", "57"].iter().any(|class| code.starts_with(class)))
}
