//! Telling the user that an event has become a dead letter.

use std::sync::Arc;
use std::time::Duration;

use super::Context;
use crate::endpoint::Endpoint;
use crate::event::log_event;
use crate::{Record, State};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);

/// It keeps its run's slot until it is dropped, which bounds the callbacks and the bodies that they hold.
pub(super) struct DeadLetter {
    pub(super) context: Arc<Context>,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) record: Record,
}

impl DeadLetter {
    /// `is_applied` is what the store said of the update that buried it.
    pub(super) async fn announce(self: Box<Self>, is_applied: bool) {
        let (worker, key) = (&self.context.worker, self.record.event.key());
        // An earlier commit may have applied it, and lost its answer.
        if !is_applied
            && !matches!(worker.inbox.show(key).await, Ok(Some(Record { state: State::Dead, .. })))
        {
            return;
        }
        self.endpoint.monitor.meters.dead_letters.add(1);
        if let Some(callback) = &worker.on_dead_letter
            && tokio::time::timeout(CALLBACK_TIMEOUT, callback(self.record.clone())).await.is_err()
        {
            log_event!(
                warn,
                &self.record.event,
                "the dead letter callback was cancelled after {CALLBACK_TIMEOUT:?}"
            );
        }
    }
}

impl Drop for DeadLetter {
    fn drop(&mut self) {
        self.context.give_back(&self.endpoint, 1);
        self.context.worker.inbox.0.progress.notify_waiters();
    }
}
