//! What the layers and the worker of one endpoint share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::queue::Queue;
use super::slots::Slots;
use crate::monitor::Monitor;

pub(crate) struct Endpoint {
    pub(crate) monitor: Monitor,
    /// Its place among the writer's endpoints.
    pub(super) index: usize,
    pub(super) slots: Arc<Slots>,
    /// Whether this process has a layer for it, and so may claim its events.
    pub(super) is_served: AtomicBool,
    #[cfg(feature = "test-util")]
    pub(crate) watched: crate::watch::Watched,
    /// `None` until one of its layers wraps a service.
    settings: Mutex<Option<Settings>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) backlog_limit: u64,
    pub(crate) dead_letter_limit: u64,
    pub(crate) keep: Duration,
    pub(crate) history_limit: u64,
    pub(crate) handler_timeout: Duration,
    pub(crate) max_attempts: u32,
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
}

impl Endpoint {
    pub(super) fn new(monitor: Monitor, index: usize, queues: Arc<[Queue]>) -> Self {
        let slots = Arc::new(Slots::new(queues));
        Self {
            monitor,
            index,
            slots,
            is_served: false.into(),
            #[cfg(feature = "test-util")]
            watched: Default::default(),
            settings: Mutex::default(),
        }
    }

    pub(super) fn is_served(&self) -> bool {
        self.is_served.load(Ordering::Relaxed)
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.monitor.name
    }

    /// Some routers apply a layer only at the first request. Until then, one handler runs at a time.
    pub(crate) fn settings(&self) -> Settings {
        self.settings.lock().unwrap_or(Settings { concurrency: 1, ..Settings::default() })
    }

    pub(crate) fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(self.settings.lock().get_or_insert_default());
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 128,
            backlog_limit: 2_000_000,
            dead_letter_limit: 2_000_000,
            keep: Duration::ZERO,
            history_limit: 2 << 30,
            handler_timeout: Duration::from_secs(5 * 60),
            max_attempts: 36,
            first_backoff: Duration::from_secs(1),
            longest_backoff: Duration::from_secs(60 * 60),
        }
    }
}
