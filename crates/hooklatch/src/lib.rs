//! A durable inbox for webhooks, as a tower layer.
//!
//! The layer verifies a delivery, drops duplicates, stores the event and answers 200. A worker
//! then calls the wrapped route's handler until it succeeds or the event becomes a dead letter.
//!
//! ```
//! # #[cfg(all(feature = "axum", feature = "sqlite"))]
//! # async fn run(secret: String) -> Result<(), Box<dyn std::error::Error>> {
//! use axum::{Router, routing::post};
//! use hooklatch::{Event, Inbox, Provider, SqliteStore};
//!
//! async fn on_fanvue(event: Event) {
//!     println!("{:?} has the idempotency key {}", event.event_type(), event.key());
//! }
//!
//! let (inbox, worker) = Inbox::new(SqliteStore::open("webhooks.db").await?);
//! let webhooks = Router::new()
//!     .route("/webhooks/fanvue", post(on_fanvue))
//!     .route_layer(inbox.layer("fanvue", Provider::fanvue().secret(secret)?));
//! let worker = worker.spawn(webhooks.clone());
//! // Serve `webhooks`. Once the server has stopped:
//! worker.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Receive events | [`Inbox`], [`InboxLayer`], [`Worker`], [`Event`] |
//! | Write to Postgres exactly once | `PostgresStore` and `Tx`, with the `postgres` feature |
//! | Keep acking while the store is down | `Inbox::with_spool`, with the `sqlite` feature |
//! | Describe a sender | [`Provider`], [`Scheme`], [`Identity`], [`Protocol`] |
//! | Look secrets up at run time | [`Secrets::per_tenant`] |
//! | Verify without storing | [`VerifyLayer`], or [`Verifier::verify`] without tower |
//! | Inspect and repair | [`Inbox::stats`], [`Inbox::list`], [`Inbox::replay`], [`Inbox::health`] |
//! | Write a store | [`store`] |
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod admin;
mod budget;
mod call;
mod commit;
mod event;
mod filter;
mod gauges;
mod inbox;
mod layer;
mod meters;
mod monitor;
mod overflow;
mod pattern;
mod record;
mod retry_after;
#[cfg_attr(not(feature = "sqlite"), allow(dead_code, unused_imports))]
mod spool;
pub mod store;
mod threads;
mod throttle;
#[cfg(feature = "postgres")]
mod tx;
#[cfg(feature = "test-util")]
mod watch;
mod worker;

pub use hooklatch_providers::{
    Batch, BatchTooLarge, ConfigError, Delivery, Field, Identity, Incoming, Key, Outgoing,
    ParseKeyError, Pointer, Proof, Protocol, Provider, Received, Refusal, Retries, Scheme,
    SwitchOff, Verifier,
};

pub use admin::{Selected, Submitted};
pub use event::{Attempt, Event};
pub use filter::{Cursor, Filter, Page, ParseCursorError};
pub use inbox::{Inbox, NotReady};
pub use layer::{
    InboxLayer, InboxService, IntoEntity, IntoSecrets, Rejection, RequestHead, Secrets,
    SubmitError, Tenant, VerifyLayer, VerifyService,
};
pub use monitor::Health;
pub use record::Record;
#[cfg(feature = "memory")]
pub use store::memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use store::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use store::redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use store::sqlite::SqliteStore;
pub use store::{State, Stats, StoreError};
#[cfg(feature = "postgres")]
pub use tx::Tx;
pub use worker::{Routes, ShutdownError, Worker, WorkerHandle};

/// What `hooklatch-testkit` is built on. Use that crate.
#[cfg(feature = "test-util")]
pub mod test_util {
    pub use crate::event::builder::EventBuilder;
    pub use crate::watch::Outcome;
    #[doc(hidden)]
    pub use crate::watch::{Step, Watch};
}
