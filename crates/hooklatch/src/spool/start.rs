//! Telling an outage at the start from a mistake.

use std::time::Duration;

use tokio::time::timeout;

use crate::store::{Connecting, StoreError};

/// How long a store that does not answer holds up the start.
const START_TIME: Duration = Duration::from_secs(3);

/// The store, connected or not. `is_first` says that the spool's file does not exist yet.
pub(crate) async fn connect<S>(mut store: Connecting<S>, is_first: bool) -> Result<S, StoreError> {
    let (store, checks) = store.take_parts()?;
    let late = || StoreError::Unavailable(format!("no answer within {START_TIME:?}").into());
    match timeout(START_TIME, checks).await.unwrap_or_else(|_| Err(late())) {
        Ok(()) => Ok(store),
        // A container's name stops resolving while it is down, but one that never has is a typo.
        // These words are all that the standard library gives to go by.
        Err(StoreError::Unavailable(cause))
            if is_first && cause.contains("failed to lookup address") =>
        {
            Err(StoreError::Config(cause))
        }
        // Later on, it may only be between a failover and its next replica.
        Err(error @ StoreError::Unsafe(_)) if is_first => Err(error),
        Err(error @ (StoreError::Unavailable(_) | StoreError::Unsafe(_))) => {
            tracing::error!("{error}. Starting without it: new events go to the spool");
            Ok(store)
        }
        Err(error) => Err(error),
    }
}
