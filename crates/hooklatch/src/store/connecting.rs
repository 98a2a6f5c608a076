//! A store on a server that has not answered yet.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};

use super::error::StoreError;

/// A store that connects by itself when it is used, and the checks of its first connection.
type Parts<S> = (S, BoxFuture<'static, Result<(), StoreError>>);

/// A store that is being connected. Await it for the store, or give it to `Inbox::with_spool`,
/// which can start while the server is down.
#[must_use = "await it, or give it to `Inbox::with_spool`"]
pub struct Connecting<S> {
    /// Which store on its server this is, so that a spool serves no other.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    pub(crate) name: String,
    /// Put off, since a pool can be made only inside a runtime.
    make: Option<Make<S>>,
    checked: Option<BoxFuture<'static, Result<S, StoreError>>>,
}

type Make<S> = Box<dyn FnOnce() -> Result<Parts<S>, StoreError> + Send>;

impl<S> Connecting<S> {
    pub(super) fn new(
        name: String,
        make: impl FnOnce() -> Result<Parts<S>, StoreError> + Send + 'static,
    ) -> Self {
        Self { name, make: Some(Box::new(make)), checked: None }
    }

    pub(crate) fn take_parts(&mut self) -> Result<Parts<S>, StoreError> {
        let misuse =
            || StoreError::Config("the call that connects has been awaited already".into());
        self.make.take().ok_or_else(misuse)?()
    }
}

impl<S: Send + 'static> Future for Connecting<S> {
    type Output = Result<S, StoreError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let checked = match self.checked.take() {
            Some(checked) => checked,
            None => {
                let (store, checks) = self.take_parts()?;
                checks.map(|checked| checked.map(|()| store)).boxed()
            }
        };
        self.checked.insert(checked).poll_unpin(context)
    }
}

/// For a store that is open already, such as one of your own.
impl<S: Send + 'static> From<S> for Connecting<S> {
    fn from(store: S) -> Self {
        Self::new("a store that was open already".into(), || Ok((store, async { Ok(()) }.boxed())))
    }
}

impl<S> fmt::Debug for Connecting<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting").finish_non_exhaustive()
    }
}
