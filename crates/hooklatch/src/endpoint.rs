//! What the layers and the worker of one endpoint share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::monitor::Monitor;
use crate::worker::Slots;

pub(crate) struct Endpoint {
    pub(crate) name: Arc<str>,
    /// Its place among the inbox's endpoints.
    pub(crate) index: usize,
    pub(crate) settings: Mutex<Settings>,
    pub(crate) slots: Slots,
    pub(crate) monitor: Monitor,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) backlog_limit: u64,
    pub(crate) handler_timeout: Duration,
    pub(crate) max_attempts: u32,
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
}

impl Endpoint {
    pub(crate) fn new(name: &str, index: usize, failure_limit: Option<u32>) -> Self {
        let name: Arc<str> = name.into();
        let monitor = Monitor::new(name.clone(), failure_limit);
        Self { name, index, settings: Mutex::default(), slots: Slots::default(), monitor }
    }

    pub(crate) fn settings(&self) -> Settings {
        *self.settings.lock()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 128,
            backlog_limit: 2_000_000,
            handler_timeout: Duration::from_secs(5 * 60),
            max_attempts: 36,
            first_backoff: Duration::from_secs(1),
            longest_backoff: Duration::from_secs(60 * 60),
        }
    }
}

impl Settings {
    /// The wait after `attempt` has failed: doubling, and a quarter more or less at random.
    pub(crate) fn backoff(&self, attempt: u32) -> Duration {
        let doubled =
            self.first_backoff.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)));
        (doubled.min(self.longest_backoff) / 1000).saturating_mul(fastrand::u32(750..=1250))
    }
}
