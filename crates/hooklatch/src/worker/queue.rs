//! What waits for the next commit of one partition.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::dead_letter::DeadLetter;
use crate::store::{Admission, NewEvent, Update};

/// The most that one commit accepts, which keeps a commit well inside its deadline.
const BATCH_EVENTS: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Queue {
    pub(super) mail: Mutex<Mail>,
    /// Wakes the committer.
    pub(super) bell: Notify,
    /// Every lease that the committer holds is good until at least this time.
    pub(super) renewed_until: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub(super) accepts: VecDeque<Accept>,
    pub(super) results: Vec<RunResult>,
    /// Something outside the committer may have left an event waiting.
    pub(super) look_for_work: bool,
    pub(super) refuses_accepts: bool,
    /// Cancel the runs, write what is left, and stop.
    pub(super) is_closed: bool,
}

pub(super) struct Accept {
    pub(super) endpoint: usize,
    pub(super) event: NewEvent,
    pub(super) waiter: Waiter,
}

/// A request that waits for its event to be stored. Dropping it answers 503.
pub(super) struct Waiter {
    pub(super) reply: oneshot::Sender<Admission>,
    _room: OwnedSemaphorePermit,
}

/// How a run ended, still to be written.
pub(super) struct RunResult {
    pub(super) endpoint: usize,
    pub(super) update: Update,
    pub(super) dead_letter: Option<Box<DeadLetter>>,
}

impl Queue {
    /// `None` once the worker has shut down.
    pub(crate) fn accept(
        &self,
        endpoint: usize,
        event: NewEvent,
        room: OwnedSemaphorePermit,
    ) -> Option<oneshot::Receiver<Admission>> {
        let (reply, admission) = oneshot::channel();
        let mut mail = self.mail.lock();
        if mail.refuses_accepts {
            return None;
        }
        mail.accepts.push_back(Accept { endpoint, event, waiter: Waiter { reply, _room: room } });
        let is_first = mail.accepts.len() == 1;
        drop(mail);
        if is_first {
            self.bell.notify_one();
        }
        Some(admission)
    }

    pub(super) fn report(&self, result: RunResult) {
        let mut mail = self.mail.lock();
        mail.results.push(result);
        let is_first = mail.results.len() == 1;
        drop(mail);
        if is_first {
            self.bell.notify_one();
        }
    }

    pub(crate) fn look_for_work(&self) {
        self.mail.lock().look_for_work = true;
        self.bell.notify_one();
    }
}

impl Mail {
    /// As many accepts as fit one commit.
    pub(super) fn take_accepts(&mut self) -> Vec<Accept> {
        let mut bytes = 0;
        let fits = |accept: &&Accept| {
            let has_room = bytes < BATCH_BYTES;
            bytes += accept.event.payload.size();
            has_room
        };
        let count = self.accepts.iter().take(BATCH_EVENTS).take_while(fits).count();
        self.accepts.drain(..count).collect()
    }
}
