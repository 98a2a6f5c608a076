//! Tests for services that use hooklatch, with no account at the sender.
//!
//! ```
//! use axum::{Router, routing::post};
//! use hooklatch::{Inbox, MemoryStore, Provider};
//! use hooklatch_testkit::{idle, signed};
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let fanvue = Provider::fanvue().secret("test secret")?;
//! let (inbox, worker) = Inbox::new(MemoryStore::new());
//! let app = Router::new().route("/hook", post(async || ())).route_layer(inbox.layer("fanvue", fanvue.clone()));
//! worker.spawn(app.clone());
//!
//! let response = app.oneshot(signed(&fanvue, "/hook", r#"{"id":"evt_1"}"#)).await?;
//! assert_eq!(response.status(), 200);
//! assert_eq!(idle(&inbox).await.done, 1);
//! # Ok(()) }
//! ```
//!
//! [`Simulator`] plays a whole sender, and [`check_store`] tests a store of your own.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod conformance;
mod message;
mod secret;
mod simulator;
mod time;

pub use conformance::check_store;
pub use message::{Message, signed};
pub use secret::test_secret;
pub use simulator::{Answer, Attempt, LogFilter, Report, Simulator, Target};
pub use time::{idle, tokio_clock};
