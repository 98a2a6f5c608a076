//! The one write path. Each partition of the store has a queue that requests and runs add to,
//! and a committer that turns it into batches, answers the requests and starts the runs.

mod committer;
mod driver;
mod endpoint;
mod queue;
mod runner;
mod slots;
mod writer;

pub(crate) use self::driver::drive;
pub(crate) use self::endpoint::{Endpoint, Settings};
pub(crate) use self::queue::{Phase, Refused};
pub(crate) use self::runner::{Conclusion, Lease, Runner, Stop};
pub(crate) use self::slots::Slot;
pub(crate) use self::writer::{Offer, Writer};
