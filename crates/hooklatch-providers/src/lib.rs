//! Verifies, signs and identifies webhook deliveries, with no I/O and no runtime.
//!
//! A [`Provider`] describes a sender. With a secret it becomes a [`Verifier`].
//!
//! ```
//! use hooklatch_providers::{Provider, Refusal};
//!
//! let verifier = Provider::fanvue().secret("whsec_example")?;
//! let body = br#"{"id":"evt_1","type":"creator.payment.succeeded"}"#;
//! let headers = verifier.sign("evt_1", body)?;
//!
//! let identity = verifier.verify(&headers, body)?.identity();
//! assert_eq!(identity.id(), Some("evt_1"));
//! assert_eq!(verifier.verify(&headers, b"{}").unwrap_err(), Refusal::WrongSignature);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Services use these types through the `hooklatch` crate, which re-exports them.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod delivery;
mod envelope;
mod error;
mod field;
mod identity;
mod json;
mod pointer;
mod protocol;
mod provider;
mod public_url;
mod request;
mod retries;
mod sample;
mod scheme;
mod senders;
mod verifier;

pub use delivery::{Batch, Delivery};
pub use error::{BatchTooLarge, ConfigError, Refusal};
pub use field::Field;
pub use identity::{Identity, Key, ParseKeyError};
pub use pointer::Pointer;
pub use protocol::{Proof, Protocol};
pub use provider::Provider;
pub use request::{Incoming, Outgoing};
pub use retries::{Retries, SwitchOff};
pub use scheme::Scheme;
pub use verifier::{Received, Verifier};
