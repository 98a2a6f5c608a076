//! How the testkit follows one delivery's events to the end of each attempt.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use hooklatch_providers::Key;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

/// What has become of a delivered event, as of its latest attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler succeeded, and that is stored.
    Done,
    /// The handler failed, and has attempts left.
    Retry {
        /// Its status and its answer, or its panic.
        reason: String,
        /// How long the event would wait outside a test.
        after: Duration,
    },
    /// It is a dead letter, for this reason.
    Dead(String),
    /// It had come before, so no handler ran.
    Duplicate,
    /// It is a handshake, an empty batch, or of a type outside `only`.
    Ignored,
    /// The sender got this status and this body, and no 2xx.
    Refused(u16, String),
}

/// What a [`Watch`] is told.
#[derive(Debug)]
pub enum Step {
    /// An event is stored, and its first attempt will follow.
    Stored(Key),
    /// An event is not, since it had come before.
    Duplicate,
    /// An attempt has ended, and its result is stored.
    Ran(Key, Outcome),
}

/// An extension for a request. Its events are retried only when they are run by hand.
#[derive(Clone, Debug)]
pub struct Watch(pub UnboundedSender<Step>);

/// The watched events of one endpoint.
#[derive(Default)]
pub(crate) struct Watched(Mutex<HashMap<Key, Watch>>);

impl Watch {
    pub(crate) fn tell(&self, step: Step) {
        // A test need not wait for the end.
        let _ = self.0.send(step);
    }
}

impl Watched {
    /// `false` if an earlier copy's watch has it.
    pub(crate) fn add(&self, key: Key, watch: &Watch) -> bool {
        match self.0.lock().entry(key) {
            Entry::Vacant(entry) => _ = entry.insert(watch.clone()),
            Entry::Occupied(_) => return false,
        }
        true
    }

    pub(crate) fn remove(&self, key: Key) -> Option<Watch> {
        self.0.lock().remove(&key)
    }

    pub(crate) fn get(&self, key: Key) -> Option<Watch> {
        self.0.lock().get(&key).cloned()
    }
}
