//! The rules of the write path, as a state machine with no I/O and no clock.
//!
//! Accepts, ended runs, receipts and the time go in. Batches, acks and runs come out. Whatever
//! arrives while a commit is in flight goes into the next, and no accept waits for a timer.

mod batch_size;
mod leases;
mod outage;
mod pace;
mod plan;
mod settle;
mod state;
#[cfg(test)]
mod tests;

pub(super) use self::plan::Plan;
pub(super) use self::state::{Committer, Config};
