//! What a sender's dashboard would show.

use std::time::{Duration, SystemTime};

use super::Answer;

/// One entry of the delivery log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Its place in the log, from 1.
    pub id: usize,
    /// The endpoint, as [`subscribe`](super::Simulator::subscribe) numbered it.
    pub endpoint: usize,
    /// The event's id.
    pub event_id: String,
    /// The event's type.
    pub event_type: String,
    /// Which attempt it was, from 1. A test delivery has 0.
    pub number: u32,
    /// The status and the start of the body, or the error.
    pub answer: Answer,
    /// When it was sent, on the sender's clock.
    pub time: SystemTime,
    /// How long the answer took.
    pub duration: Duration,
}

/// Which entries of the log to return. The default is all.
#[derive(Clone, Debug, Default)]
pub struct LogFilter {
    /// Only this endpoint's.
    pub endpoint: Option<usize>,
    /// Only this event type's.
    pub event_type: Option<String>,
    /// Only successes, or only failures.
    pub success: Option<bool>,
    /// How many matching entries to skip.
    pub offset: usize,
    /// The most entries to return.
    pub limit: Option<usize>,
}

/// The totals so far. An event counts once for each endpoint that is subscribed to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Events emitted.
    pub events: u64,
    /// Events that got a 2xx.
    pub delivered: u64,
    /// Events that the sender gave up on, or never sent because the endpoint was off.
    pub lost: u64,
    /// Attempts after a failed one.
    pub retries: u64,
    /// Extra copies of events that had been delivered.
    pub duplicates: u64,
    /// Endpoints that are switched off now.
    pub disabled: usize,
}

impl LogFilter {
    pub(super) fn select(&self, log: &[Attempt]) -> Vec<Attempt> {
        let matches = |attempt: &&Attempt| {
            self.endpoint.is_none_or(|endpoint| endpoint == attempt.endpoint)
                && self
                    .event_type
                    .as_ref()
                    .is_none_or(|event_type| *event_type == attempt.event_type)
                && self.success.is_none_or(|success| success == attempt.answer.is_success())
        };
        log.iter()
            .rev()
            .filter(matches)
            .skip(self.offset)
            .take(self.limit.unwrap_or(usize::MAX))
            .cloned()
            .collect()
    }
}
