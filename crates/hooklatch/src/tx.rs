//! A handler's transaction, in which its event is also marked as done.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use http::Extensions;
use sqlx::PgConnection;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::call::{Call, Failure};
use crate::event::log_event;
use crate::store::postgres::{PostgresStore, Transaction};
use crate::store::{Cause, Store, StoreError};

const OPEN: &str = "a `Tx` is made only around an open transaction";

/// A Postgres transaction whose writes take effect exactly once for each event.
///
/// After a 2xx it commits, together with the event's completion. It rolls back after any other
/// outcome, or if another replica has taken the event over. It needs a [`PostgresStore`].
///
/// ```
/// use axum::http::StatusCode;
/// use hooklatch::{Event, Tx};
///
/// async fn on_payment(event: Event, mut tx: Tx) -> StatusCode {
///     let insert = sqlx::query("INSERT INTO payments (event_id) VALUES ($1)").bind(event.id());
///     match insert.execute(&mut *tx).await {
///         Ok(_) => StatusCode::OK,
///         Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
///     }
/// }
/// ```
pub struct Tx(OwnedMutexGuard<Option<Transaction>>);

/// The extension from which a handler takes its transaction.
#[derive(Clone)]
pub(crate) struct Offer {
    store: PostgresStore,
    call: Call,
    /// Locked while the handler has it.
    transaction: Arc<Mutex<Option<Transaction>>>,
}

impl Tx {
    /// Begins the transaction of the request that has these extensions, as axum's extractor does.
    ///
    /// It waits for a free connection. The handler's timeout starts again once it has one.
    pub async fn begin(extensions: &Extensions) -> Result<Self, StoreError> {
        let misuse = |fault: &'static str| {
            tracing::error!("{fault}");
            StoreError::Config(fault.into())
        };
        let Some(Offer { store, call, transaction }) = extensions.get() else {
            return Err(misuse(
                "this route takes a hooklatch `Tx`, which needs the layer of an inbox on a `PostgresStore`",
            ));
        };
        let mut transaction = transaction.clone().try_lock_owned().map_err(|_| {
            misuse("this route takes a hooklatch `Tx` twice, and an event has only one")
        })?;
        if transaction.is_none() {
            let on_wait = || {
                const WAITING: &str =
                    "handlers are waiting for the pool, which has no connection for them";
                if call.endpoint().monitor.throttle.allows(WAITING) {
                    log_event!(warn, call.event(), "{WAITING}");
                }
            };
            let begun = call.untimed(store.transactions().begin(on_wait)).await;
            *transaction = Some(begun.map_err(|error| {
                StoreError::Unavailable(Cause::new(
                    format!("no transaction could begin: {error}"),
                    error,
                ))
            })?);
        }
        Ok(Self(transaction))
    }
}

impl Offer {
    /// `None` on any other store.
    pub(crate) fn new(store: &dyn Store, call: &Call) -> Option<Self> {
        let store = store.as_any()?.downcast_ref::<PostgresStore>()?.clone();
        Some(Self { store, call: call.clone(), transaction: Arc::default() })
    }

    /// Commits the transaction of a handler that has succeeded, if it took one.
    ///
    /// An error may hide a commit whose reply was lost. The store then refuses the retry.
    pub(crate) async fn finish(self) -> Result<(), Failure> {
        let taken = self.transaction.try_lock().map(|mut transaction| transaction.take());
        let Some(transaction) = taken.map_err(|_| Failure {
            advice: Some("Do not move a `Tx` into a task that outlives its handler"),
            ..Failure::new("the handler answered while its transaction was still in use")
        })?
        else {
            return Ok(());
        };
        self.call.note_transaction();
        let lease = self.call.event().lease();
        // Boxed, so that a handler without a transaction does not pay for its size.
        Box::pin(self.store.transactions().finish(transaction, &lease)).await.map_err(|error| {
            let code = error.as_database_error().and_then(|error| error.code());
            let summary = match code.as_deref() {
                Some("HL004") => {
                    "the handler's transaction was rolled back, because its lease was lost"
                }
                Some("25P02") => {
                    "the handler answered 2xx, though a statement in its transaction had failed"
                }
                Some("40001") => {
                    "the handler's transaction met a concurrent write, such as its lease's renewal"
                }
                Some(_) => "the handler's transaction could not commit",
                None => "the handler's transaction got no answer to its commit",
            };
            Failure::new(summary).with_detail(&error.to_string())
        })
    }
}

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.0.as_ref().expect(OPEN).connection()
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.0.as_mut().expect(OPEN).connection_mut()
    }
}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").finish_non_exhaustive()
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for Tx {
    type Rejection = (http::StatusCode, String);

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        let begun = Self::begin(&parts.extensions).await;
        begun.map_err(|error| (http::StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}
