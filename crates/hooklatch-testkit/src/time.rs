//! Waiting, without sleeping.

use std::time::{Duration, SystemTime};

use hooklatch::{Filter, Inbox, State, Stats};
use tokio::time::{Instant, timeout};

/// Longer than the default retry schedule, which a paused clock runs through in moments.
const PATIENCE: Duration = Duration::from_secs(3 * 24 * 3600);

/// Waits until every stored event is done or dead, and returns the counts over all endpoints.
///
/// A failing handler is retried for about a day, so pause tokio's clock or lower `max_attempts`.
/// If `dead` is not what you expected, [`Inbox::list`] has the reasons.
///
/// # Panics
///
/// If the worker has not been started, the store fails, or an event is unfinished after three days.
pub async fn idle(inbox: &Inbox) -> Stats {
    if let Err(error @ hooklatch::NotReady::NoWorker) = inbox.ready().await {
        panic!("{error}");
    }
    let Ok(idle) = timeout(PATIENCE, inbox.idle()).await else {
        let waiting = inbox.list(&Filter::default().state(State::Waiting).limit(3)).await;
        panic!(
            "the inbox did not become idle. These events need a worker, and a SQLite store needs `tokio_clock` while time is paused: {waiting:?}"
        );
    };
    idle.expect("the store failed");
    let all = inbox.stats().await.expect("the store failed");
    let mut total = Stats::default();
    total.done = all.iter().map(|stats| stats.done).sum();
    total.dead = all.iter().map(|stats| stats.dead).sum();
    total
}

/// A wall clock that follows tokio's, for the `with_clock` of a store or provider while time is paused.
pub fn tokio_clock() -> impl Fn() -> SystemTime + Clone + Send + Sync + 'static {
    let (wall, started) = (SystemTime::now(), Instant::now());
    move || wall + started.elapsed()
}
