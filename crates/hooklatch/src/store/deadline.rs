//! The guard around every store call.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use super::error::StoreError;

/// Shorter than a third of the default lease, so a hung call cannot use up the time for a renewal.
const DEADLINE: Duration = Duration::from_secs(4);

/// Runs a store call, and makes an error of a call that hangs or panics.
pub(crate) async fn in_time<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(DEADLINE, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        // The panic's message may quote a payload, and the panic hook has shown it.
        Ok(Err(_)) => Err(StoreError::Unavailable("it panicked".into())),
        Err(_) => Err(StoreError::Unavailable(format!("no answer within {DEADLINE:?}").into())),
    }
}
