//! Polls handlers away from the runtime's threads, so that one that blocks holds up no ack and no
//! renewal.
//!
//! Handlers still use the runtime's timers and sockets. A thread takes ready tasks until none is
//! left, so a batch of quick handlers costs one wake-up. When tasks wait too long, threads are added.
//!
//! Waking a thread costs as much as a quick handler. So one that finds nothing lingers for a moment,
//! and under steady traffic picks new runs up without being woken.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_task::Runnable;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::threads::{self, Threads};

/// How long a ready task may wait for a thread.
const PATIENCE: Duration = Duration::from_millis(5);
const LINGER: Duration = Duration::from_millis(2);
/// This many ready tasks are worth a wake-up and, if there are cores for it, a thread of their own.
const TASKS_PER_THREAD: usize = 16;

pub(super) struct Pool {
    runtime: Handle,
    threads: Threads,
    /// Half of the runtime's, since the server needs the others.
    cores: usize,
    state: Mutex<State>,
    /// Wakes a thread that lingers.
    has_task: Condvar,
    /// Notified when a task has to wait for a thread that is busy.
    has_queue: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Runnable>,
    /// How many tasks have ever been taken from `ready`.
    taken: usize,
    threads: usize,
    /// Those of the threads that have no task.
    lingering: usize,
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
            has_task: Condvar::new(),
            has_queue: Notify::new(),
        })
    }

    /// Queues `task` for the next [`dispatch`](Self::dispatch). It must not panic, even as it is dropped.
    pub(super) fn add(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let pool = Arc::downgrade(self);
        let schedule = move |runnable| {
            if let Some(pool) = pool.upgrade() {
                pool.state.lock().ready.push_back(runnable);
                pool.dispatch(true);
            }
        };
        let (runnable, handle) = async_task::spawn(task, schedule);
        handle.detach();
        self.state.lock().ready.push_back(runnable);
    }

    /// Makes sure that a thread comes for the ready tasks: at once, or else after it has lingered.
    pub(super) fn dispatch(self: &Arc<Self>, is_urgent: bool) {
        let mut state = self.state.lock();
        let State { threads, lingering, .. } = *state;
        let ready = state.ready.len();
        if ready == 0 {
            return;
        }
        let wanted = (ready / TASKS_PER_THREAD).min(self.cores).max(1);
        let added = wanted.saturating_sub(threads);
        state.threads += added;
        drop(state);

        (0..added).for_each(|_| self.start_thread());
        if is_urgent || ready >= TASKS_PER_THREAD {
            (0..wanted.min(lingering)).for_each(|_| _ = self.has_task.notify_one());
        }
        if ready > added + lingering {
            self.has_queue.notify_one();
        }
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
        // A test's paused clock would stand still for all that time.
        if state.ready.is_empty() && !threads::is_paused(&self.runtime) {
            state.lingering += 1;
            self.has_task.wait_for(&mut state, LINGER);
            state.lingering -= 1;
        }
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
            pool.add(async move { passed.send(barrier.wait().is_leader()).unwrap() });
        }
        pool.dispatch(false);
        let mut leaders = 0;
        for _ in 0..100 {
            leaders += usize::from(passes.recv().await.unwrap());
        }
        assert_eq!(leaders, 1);
    }
}
