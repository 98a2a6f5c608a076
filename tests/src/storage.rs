//! Stores by name, as the receiver example's `STORE` gives them.

use hooklatch::store::Store;
use hooklatch::{Inbox, MemoryStore, PostgresStore, RedisStore, SqliteStore, Stats};

use crate::eventually;

/// Opens `sqlite:PATH`, `memory` or a Redis or Postgres URL.
pub async fn open(location: &str) -> Box<dyn Store> {
    match location.strip_prefix("sqlite:") {
        Some(path) => Box::new(SqliteStore::open(path).await.expect("the file opens")),
        None if location == "memory" => Box::new(MemoryStore::new()),
        None if location.starts_with("postgres") => {
            Box::new(PostgresStore::connect(location, "receiver").await.expect("Postgres is up"))
        }
        None => Box::new(RedisStore::connect(location, "receiver").await.expect("Redis is up")),
    }
}

/// Waits until other processes have finished every event, and returns the counts.
pub async fn drained(location: &str) -> Vec<Stats> {
    let (inbox, _) = Inbox::new(open(location).await);
    let is_drained = |all: &Vec<Stats>| all.iter().all(|stats| stats.backlog() == 0);
    eventually("the backlog is empty", async || inbox.stats().await.ok().filter(is_drained)).await
}
