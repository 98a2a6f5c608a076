//! Handlers' transactions, which come from the application's pool.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::schema::Schema;

pub(crate) struct Transactions {
    pub(super) pool: PgPool,
    turns: Arc<Semaphore>,
    finish: String,
}

/// Dropping it rolls it back.
pub(crate) struct Transaction {
    inner: sqlx::Transaction<'static, Postgres>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Transactions {
    pub(super) fn new(pool: PgPool, schema: &Schema) -> Self {
        let turns = Arc::new(Semaphore::new(share(pool.options().get_max_connections()) as usize));
        Self { pool, turns, finish: format!("{schema}.finish") }
    }

    /// Waits for a connection for as long as it takes. `on_wait` hears of each timeout of the pool.
    pub(crate) async fn begin(&self, on_wait: impl Fn()) -> sqlx::Result<Transaction> {
        let turn = self.turns.clone().acquire_owned().await.ok();
        loop {
            match self.pool.begin().await {
                Err(sqlx::Error::PoolTimedOut) => on_wait(),
                begun => return begun.map(|inner| Transaction { inner, _turn: turn }),
            }
        }
    }

    /// Commits, unless the lease is lost. `lease` is our own text: hex digits and a dot.
    pub(crate) async fn finish(
        &self,
        mut transaction: Transaction,
        lease: &str,
    ) -> sqlx::Result<()> {
        // One message, so that a process that freezes cannot keep the event's row locked. The chain
        // leaves an empty transaction for sqlx to end.
        let sql = format!("SELECT {}('{lease}'); COMMIT AND CHAIN", self.finish);
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(transaction.connection_mut()).await.map(drop)
    }
}

impl Transaction {
    pub(crate) fn connection(&self) -> &PgConnection {
        &self.inner
    }

    pub(crate) fn connection_mut(&mut self) -> &mut PgConnection {
        &mut self.inner
    }
}

/// A fifth of the pool stays free, for the service's other routes and for handlers that use the
/// pool while they hold a transaction. Those would otherwise all wait for each other.
fn share(connections: u32) -> u32 {
    (connections - connections.div_ceil(5)).max(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn transactions_never_take_a_whole_pool_of_two_or_more() {
        assert_eq!([1, 2, 3, 10, 11, 100].map(super::share), [1, 1, 2, 8, 8, 80]);
    }
}
