//! Threads for work that may block, apart from the application's, which handlers could use up.

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// A runtime of which only the blocking pool is used. Threads start on demand, and end when idle.
pub(crate) struct Threads(Option<Runtime>);

impl Threads {
    pub(crate) fn new() -> Self {
        let mut builder = Builder::new_current_thread();
        builder.thread_name("hooklatch").max_blocking_threads(1 << 16);
        Self(Some(builder.build().expect("a runtime without drivers makes no system call")))
    }

    /// Runs `job` for a task of the `application`'s runtime.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        application: &Handle,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        // A test's paused clock jumps ahead unless it sees a job in its own runtime's pool.
        match self.0.as_ref().filter(|_| !is_paused(application)) {
            Some(own) => own.spawn_blocking(job),
            None => application.spawn_blocking(job),
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop would wait for the threads, which async code may not do.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// tokio has no call for this. A coarse clock can seem paused, which does no harm.
pub(crate) fn is_paused(runtime: &Handle) -> bool {
    runtime.runtime_flavor() == RuntimeFlavor::CurrentThread && {
        let _entered = runtime.enter();
        let earlier = Instant::now();
        Instant::now() == earlier
    }
}
