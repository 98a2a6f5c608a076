//! A started worker, as its runs see it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::isolation::Isolation;
use super::pool::Pool;
use super::routes::Caller;
use crate::commit::Writer;
use crate::record::Record;

pub(super) type Callback = Box<dyn Fn(Record) -> BoxFuture<'static, ()> + Send + Sync>;

/// The router's layers hold the writer, so the writer cannot hold this.
pub(super) struct Context {
    pub(super) writer: Arc<Writer>,
    pub(super) router: Caller,
    pub(super) on_dead_letter: Option<Callback>,
    pub(super) pool: Arc<Pool>,
    pub(super) isolation: Isolation,
    /// Cancelled once the worker has shut down.
    pub(super) ended: CancellationToken,
}
