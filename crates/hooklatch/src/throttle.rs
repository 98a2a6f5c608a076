//! Keeps a flood of one kind of trouble out of the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(60);

/// When each cause was last logged.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Vec<(&'static str, Instant)>>);

impl Throttle {
    /// True at most once a minute for each `cause`.
    pub(crate) fn allows(&self, cause: &'static str) -> bool {
        let (mut logged, now) = (self.0.lock(), Instant::now());
        logged.retain(|(_, at)| now < *at + INTERVAL);
        let is_new = logged.iter().all(|(known, _)| *known != cause);
        if is_new {
            logged.push((cause, now));
        }
        is_new
    }
}
