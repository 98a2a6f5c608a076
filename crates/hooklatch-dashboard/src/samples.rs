//! The store's counts over the last hours, as this process has read them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use hooklatch::{Inbox, Stats};
use tokio::task::AbortHandle;

const INTERVAL: Duration = Duration::from_secs(60);
const MOST: usize = 6 * 60;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) at: SystemTime,
    pub(crate) done: u64,
    pub(crate) backlog: u64,
    pub(crate) dead: u64,
}

#[derive(Default)]
pub(crate) struct Samples {
    all: Arc<Mutex<VecDeque<Sample>>>,
    task: OnceLock<AbortHandle>,
}

impl Sample {
    pub(crate) fn of(all: &[Stats]) -> Self {
        let sum = |count: fn(&Stats) -> u64| all.iter().map(count).sum();
        Self {
            at: SystemTime::now(),
            done: sum(|stats| stats.done),
            backlog: sum(Stats::backlog),
            dead: sum(|stats| stats.dead),
        }
    }
}

impl Samples {
    pub(crate) fn start(&self, inbox: &Inbox) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.task.get_or_init(|| {
                runtime.spawn(record(inbox.clone(), self.all.clone())).abort_handle()
            });
        }
    }

    pub(crate) fn read(&self) -> Vec<Sample> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect()
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

async fn record(inbox: Inbox, all: Arc<Mutex<VecDeque<Sample>>>) {
    loop {
        if let Ok(stats) = inbox.stats().await {
            let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
            if all.len() == MOST {
                all.pop_front();
            }
            all.push_back(Sample::of(&stats));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
