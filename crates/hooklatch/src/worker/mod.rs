//! The background side: it runs each claimed event's handler, and says what the result means.

mod attempt;
mod builder;
mod context;
mod dead_letter;
mod isolation;
mod outcome;
mod pool;
mod routes;
mod runs;
mod shutdown;
#[cfg(feature = "test-util")]
mod watching;

pub use self::builder::Worker;
pub use self::routes::Routes;
pub use self::shutdown::{ShutdownError, WorkerHandle};
