//! The contract between an inbox and its storage. Only authors of a store need this module.
//!
//! A store keeps rows and applies batches. Batching, backoff, renewal and what an outcome means
//! are decided above it. `hooklatch_testkit::check_store` tests an implementation.

mod batch;
mod error;
#[cfg(feature = "memory")]
pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod row;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::sync::Arc;
use std::time::Duration;

pub use async_trait::async_trait;

pub use self::batch::{Admission, Batch, CLAIM_BYTES, Change, NewEvent, Receipt, Update, Work};
use self::error::FORMAT;
pub use self::error::{Cause, StoreError};
pub use self::row::{Payload, Position, Row, State, Stats};
use crate::Key;

/// Where events are kept.
///
/// A store has one clock of its own, which never runs backwards and times all leases, delays and
/// retention. A key is a uniform hash, and belongs to one endpoint. Any call may be cancelled.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Applies a batch atomically, and returns one receipt for each of its [`Work`]s.
    ///
    /// `Ok` means that all it reports is durable, including the first copy of each duplicate.
    /// After an error the batch may or may not have been applied. A batch with no work is a
    /// probe: it succeeds only if the store can be written and has room for an event.
    async fn commit(&self, partition: usize, batch: Arc<Batch>)
    -> Result<Vec<Receipt>, StoreError>;

    /// Counts for each endpoint that has ever stored an event here, without visiting the events.
    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError>;

    /// Up to `limit` rows that follow `after`, in order of position, with their bodies left empty.
    async fn list(
        &self,
        partition: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError>;

    /// One whole row, unless its event is finished or unknown.
    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError>;

    /// Resolves when another process may have left an event waiting. Workers also look once a second.
    async fn changed(&self, _partition: usize) {
        std::future::pending().await
    }

    /// Into how many parts the store is split, each of which commits and fails alone.
    fn partitions(&self) -> usize {
        1
    }

    /// Whether events outlive the process. If not, a shutdown works through the backlog first.
    fn is_durable(&self) -> bool {
        true
    }
}

/// For a store that is chosen at run time.
#[async_trait]
impl Store for Box<dyn Store> {
    async fn commit(
        &self,
        partition: usize,
        batch: Arc<Batch>,
    ) -> Result<Vec<Receipt>, StoreError> {
        (**self).commit(partition, batch).await
    }

    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError> {
        (**self).stats(partition).await
    }

    async fn list(
        &self,
        partition: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        (**self).list(partition, endpoint, state, after, limit).await
    }

    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError> {
        (**self).get(partition, endpoint, key).await
    }

    async fn changed(&self, partition: usize) {
        (**self).changed(partition).await;
    }

    fn partitions(&self) -> usize {
        (**self).partitions()
    }

    fn is_durable(&self) -> bool {
        (**self).is_durable()
    }
}

/// The partition that holds `key`.
pub fn partition_of(key: Key, partitions: usize) -> usize {
    usize::from(key.0[15]) % partitions
}

/// Runs a store call under the one deadline that all have. It is shorter than a third of the
/// default lease, so a hung call cannot use up the time for a renewal.
pub(crate) async fn in_time<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    const DEADLINE: Duration = Duration::from_secs(4);
    tokio::time::timeout(DEADLINE, call).await.unwrap_or_else(|_| {
        Err(StoreError::Unavailable(format!("no answer within {DEADLINE:?}").into()))
    })
}

/// A duration on a store's clock. The cap of a century keeps sums exact, in Lua's floats too.
#[cfg(any(feature = "memory", feature = "redis", feature = "sqlite"))]
fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(100 * 365 * 24 * 3600 * 1000) as i64
}

/// The time from `earlier` to `later` on a store's clock, or zero.
#[cfg(any(feature = "memory", feature = "redis", feature = "sqlite"))]
fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}
