//! What waits for the committer of one partition.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hooklatch_providers::Key;
use parking_lot::{Mutex, MutexGuard};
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
    /// Running handlers may finish, and no more events are claimed.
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
    /// The same as a flag, which a request that has waited too long also sets.
    pub(super) is_failing: AtomicBool,
}

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) phase: Phase,
    pub(super) accepts: Vec<Accept>,
    /// The key and the token of each run that has ended.
    pub(super) ended: Vec<(Key, u64)>,
    /// Something outside the committer may have left an event waiting.
    pub(super) may_have_work: bool,
    /// The committer will look for ended runs by itself in a moment.
    pub(super) expects_runs: bool,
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
    pub(super) _bytes: Option<Arc<Reservation>>,
}

impl Queue {
    pub(super) fn accept(&self, accept: Accept) -> Result<(), Refused> {
        let mut inputs = self.inputs.lock();
        match inputs.phase {
            Phase::NotStarted => return Err(Refused::NotStarted),
            Phase::Emptying | Phase::Closed => return Err(Refused::ShuttingDown),
            Phase::AcceptOnly | Phase::Working | Phase::Draining => inputs.accepts.push(accept),
        }
        // Only the first wakes the committer, which then takes them all.
        let is_first = inputs.accepts.len() == 1;
        self.wake_if(is_first, inputs);
        Ok(())
    }

    pub(super) fn run_ended(&self, key: Key, token: u64) {
        let mut inputs = self.inputs.lock();
        inputs.ended.push((key, token));
        self.wake_if(inputs.ended.len() == 1 && !inputs.expects_runs, inputs);
    }

    /// Runs end on other threads, from which a wake-up is dear. While they are expected, they send none.
    pub(super) fn expect_runs(&self, expects_runs: bool) {
        let mut inputs = self.inputs.lock();
        let was_expecting = std::mem::replace(&mut inputs.expects_runs, expects_runs);
        self.wake_if(was_expecting && !expects_runs && !inputs.ended.is_empty(), inputs);
    }

    pub(super) fn look_for_work(&self) {
        self.inputs.lock().may_have_work = true;
        self.wake.notify_one();
    }

    pub(super) fn phase(&self) -> Phase {
        self.inputs.lock().phase
    }

    pub(super) fn enter(&self, phase: Phase) {
        let mut inputs = self.inputs.lock();
        inputs.phase = inputs.phase.max(phase);
        self.wake_if(true, inputs);
    }

    pub(super) fn take(&self) -> Inputs {
        let mut inputs = self.inputs.lock();
        let empty =
            Inputs { phase: inputs.phase, expects_runs: inputs.expects_runs, ..Inputs::default() };
        std::mem::replace(&mut inputs, empty)
    }

    fn wake_if(&self, is_needed: bool, inputs: MutexGuard<'_, Inputs>) {
        drop(inputs);
        if is_needed {
            self.wake.notify_one();
        }
    }
}
