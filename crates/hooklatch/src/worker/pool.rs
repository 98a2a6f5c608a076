//! Polls handlers away from the runtime's threads, so that one that blocks holds up no ack and no
//! renewal.
//!
//! Handlers still use the runtime's timers and sockets. A thread takes ready tasks until none is
//! left, so a batch of quick handlers costs one wake-up. When tasks wait too long, threads are added.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_task::Runnable;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::threads::Threads;

/// How long a ready task may wait for a thread.
const PATIENCE: Duration = Duration::from_millis(5);
/// With this many ready tasks for each thread, another starts at once, if there are cores for it.
const TASKS_PER_THREAD: usize = 16;

pub(super) struct Pool {
    runtime: Handle,
    threads: Threads,
    /// Half of the runtime's, since the server needs the others.
    cores: usize,
    state: Mutex<State>,
    /// Notified when a task has to wait for a thread that is busy.
    has_queue: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Runnable>,
    /// How many tasks have ever been taken from `ready`.
    taken: usize,
    threads: usize,
}

impl Pool {
    pub(super) fn new() -> Arc<Self> {
        let runtime = Handle::current();
        let cores = runtime.metrics().num_workers() / 2;
        Arc::new(Self {
            runtime,
            threads: Threads::new(),
            cores,
            state: Mutex::default(),
            has_queue: Notify::new(),
        })
    }

    /// `task` must not panic, nor panic as it is dropped.
    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let pool = Arc::downgrade(self);
        let schedule = move |runnable| {
            if let Some(pool) = pool.upgrade() {
                pool.schedule(runnable);
            }
        };
        let (runnable, handle) = async_task::spawn(task, schedule);
        handle.detach();
        self.schedule(runnable);
    }

    /// Adds threads while the present ones are stuck. It runs on the runtime, for the pool's life.
    pub(super) async fn supervise(self: Arc<Self>) {
        loop {
            self.has_queue.notified().await;
            let last_in_line = {
                let state = self.state.lock();
                state.taken + state.ready.len()
            };
            tokio::time::sleep(PATIENCE).await;

            let mut state = self.state.lock();
            // Doubling soon meets hundreds of handlers that block, and wastes little on one.
            let added = last_in_line.saturating_sub(state.taken).min(state.threads);
            state.threads += added;
            if !state.ready.is_empty() {
                self.has_queue.notify_one();
            }
            drop(state);
            (0..added).for_each(|_| self.start_thread());
        }
    }

    fn schedule(self: &Arc<Self>, runnable: Runnable) {
        let mut state = self.state.lock();
        state.ready.push_back(runnable);
        let (ready, threads) = (state.ready.len(), state.threads);
        let needs_thread =
            threads == 0 || threads < self.cores && ready > threads * TASKS_PER_THREAD;
        state.threads += usize::from(needs_thread);
        drop(state);
        if needs_thread {
            self.start_thread();
        } else if ready <= 2 {
            // The first may be the one that a new thread is about to take.
            self.has_queue.notify_one();
        }
    }

    fn start_thread(self: &Arc<Self>) {
        let pool = self.clone();
        self.threads.spawn(&self.runtime, move || {
            while let Some(runnable) = pool.next() {
                // This gives the task the runtime, and a budget that makes a busy one yield.
                pool.runtime.block_on(async { runnable.run() });
            }
        });
    }

    /// `None` ends the calling thread's turn.
    fn next(&self) -> Option<Runnable> {
        let mut state = self.state.lock();
        let next = state.ready.pop_front();
        match next {
            Some(_) => state.taken += 1,
            None => state.threads -= 1,
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn tasks_that_block_each_get_a_thread() {
        let (pool, barrier) = (Pool::new(), Arc::new(Barrier::new(100)));
        let (passed, mut passes) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(pool.clone().supervise());
        for _ in 0..100 {
            let (barrier, passed) = (barrier.clone(), passed.clone());
            pool.spawn(async move { passed.send(barrier.wait().is_leader()).unwrap() });
        }
        let mut leaders = 0;
        for _ in 0..100 {
            leaders += usize::from(passes.recv().await.unwrap());
        }
        assert_eq!(leaders, 1);
    }
}
