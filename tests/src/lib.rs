//! Real servers, processes and senders on loopback, for the tests, the soak and the benchmark.

pub mod browser;
pub mod client;
pub mod link;
pub mod load;
pub mod postgres;
pub mod process;
pub mod redis;
pub mod storage;

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long anything may take before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls another process, which has no signal to wait on, until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

/// The manual, so that its Rust blocks are compiled.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }
    pages! {
    readme: "../../README.md",
    configuration: "../../docs/configuration.md",
    history: "../../docs/history.md",
    ordering: "../../docs/ordering.md",
    own_provider: "../../docs/own-provider.md",
    postgres: "../../docs/postgres.md",
    providers: "../../docs/providers.md",
    spool: "../../docs/spool.md",
    testing: "../../docs/testing.md",}
}
