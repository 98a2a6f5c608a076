//! Tests for services that use hooklatch, with no account at the sender.
//!
//! | To | Use |
//! |---|---|
//! | Call a handler by itself | [`EventBuilder`] |
//! | Run an event through your router, on any store | [`deliver`] and [`signed`] |
//! | Play a whole sender | [`Simulator`] and [`idle`] |
//! | Test a store of your own | [`check_store`] |
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod conformance;
mod deliver;
mod message;
mod secret;
mod simulator;
mod time;

pub use conformance::check_store;
pub use deliver::{Delivered, deliver};
pub use hooklatch::test_util::{EventBuilder, Outcome};
pub use message::{Message, signed};
pub use secret::test_secret;
pub use simulator::{Answer, Attempt, LogFilter, Report, Simulator, Target};
pub use time::{idle, tokio_clock};
