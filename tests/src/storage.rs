//! Stores by name, as the receiver example's `STORE` gives them.

use hooklatch::store::{Location, Store};
use hooklatch::{Inbox, MemoryStore, PostgresStore, RedisStore, SqliteStore, Stats};

use crate::eventually;

/// Opens `sqlite:PATH`, `memory` or a Redis or Postgres URL.
pub async fn open(location: &str) -> Box<dyn Store> {
    match location.parse().expect("it names a store") {
        Location::Memory => Box::new(MemoryStore::new()),
        Location::Sqlite(path) => Box::new(SqliteStore::open(path).await.expect("the file opens")),
        Location::Postgres(url) => {
            Box::new(PostgresStore::connect(&url, "receiver").await.expect("Postgres is up"))
        }
        Location::Redis(url) => {
            Box::new(RedisStore::connect(&url, "receiver").await.expect("Redis is up"))
        }
    }
}

/// Waits until other processes have finished every event, and returns the counts.
pub async fn drained(location: &str) -> Vec<Stats> {
    let (inbox, _) = Inbox::new(open(location).await);
    let is_drained = |all: &Vec<Stats>| all.iter().all(|stats| stats.backlog() == 0);
    eventually("the backlog is empty", async || inbox.stats().await.ok().filter(is_drained)).await
}
