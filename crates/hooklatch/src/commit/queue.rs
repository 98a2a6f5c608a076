//! What waits for the committer of one partition.

use hooklatch_providers::Key;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::budget::Reservation;
use crate::store::{Admission, NewEvent, StoreError};

/// Where a worker stands in its life. It only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    NotStarted,
    AcceptOnly,
    Working,
    /// A store that dies with the process is worked through, and takes no new event.
    Emptying,
    /// Running handlers may finish, and no others start.
    Draining,
    /// Runs are cancelled, what is left is written, and the committer ends.
    Closed,
}

/// Why an event was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    NotStarted,
    ShuttingDown,
}

#[derive(Default)]
pub(super) struct Queue {
    inputs: Mutex<Inputs>,
    pub(super) wake: Notify,
    /// Why the last commit failed, if it did.
    pub(super) trouble: Mutex<Option<StoreError>>,
}

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) phase: Phase,
    pub(super) accepts: Vec<Accept>,
    /// The key and the token of each run that has ended.
    pub(super) ended: Vec<(Key, u64)>,
    /// Something outside the committer may have left an event waiting.
    pub(super) may_have_work: bool,
}

pub(super) struct Accept {
    pub(super) endpoint: usize,
    pub(super) event: NewEvent,
    pub(super) waiter: Waiter,
}

/// A request that waits for its event to be stored. Dropping it answers 503.
pub(super) struct Waiter {
    pub(super) reply: oneshot::Sender<Admission>,
    /// The event's bytes count for as long as it is here, even once its client has gone.
    pub(super) _bytes: Option<Reservation>,
}

impl Queue {
    pub(super) fn accept(&self, accept: Accept) -> Result<(), Refused> {
        self.add(|inputs| match inputs.phase {
            Phase::NotStarted => Err(Refused::NotStarted),
            Phase::Emptying | Phase::Closed => Err(Refused::ShuttingDown),
            Phase::AcceptOnly | Phase::Working | Phase::Draining => {
                inputs.accepts.push(accept);
                Ok(())
            }
        })
    }

    pub(super) fn run_ended(&self, key: Key, token: u64) {
        self.add(|inputs| inputs.ended.push((key, token)));
    }

    pub(super) fn look_for_work(&self) {
        self.add(|inputs| inputs.may_have_work = true);
    }

    pub(super) fn phase(&self) -> Phase {
        self.inputs.lock().phase
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.add(|inputs| inputs.phase = inputs.phase.max(phase));
    }

    pub(super) fn take(&self) -> Inputs {
        let mut inputs = self.inputs.lock();
        let empty = Inputs { phase: inputs.phase, ..Inputs::default() };
        std::mem::replace(&mut inputs, empty)
    }

    /// Only the first input wakes the committer, which then takes them all.
    fn add<T>(&self, add: impl FnOnce(&mut Inputs) -> T) -> T {
        let mut inputs = self.inputs.lock();
        let is_first = inputs.accepts.is_empty() && inputs.ended.is_empty();
        let added = add(&mut inputs);
        drop(inputs);
        if is_first {
            self.wake.notify_one();
        }
        added
    }
}
