//! Stores that already remember millions of keys.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hooklatch::Key;
use hooklatch::store::{Batch, Change, Claim, Fence, NewEvent, Payload, Store, Update, Work};
use hooklatch_tests::storage;

use crate::peers::SQLITE_SCHEMA;
use crate::traffic::random_id;

const BATCH: usize = 1000;

/// Accepts and finishes `keys` events.
pub async fn hooklatch(location: &str, keys: usize) {
    let (store, mut random) = (storage::open(location).await, fastrand::Rng::new());
    let (retention, mut updates) = (Duration::from_secs(7 * 24 * 3600), Vec::new());
    for count in std::iter::repeat_n(BATCH, keys / BATCH).chain([0]) {
        let event =
            |_| NewEvent::new(Key(random.u128(..).to_be_bytes()), retention, Payload::default());
        let work = Work {
            endpoint: "0".into(),
            updates,
            accepts: (0..count).map(event).collect(),
            backlog_limit: u64::MAX,
            claim: Claim::of(BATCH),
            ..Work::default()
        };
        let receipts = store
            .commit(0, Arc::new(Batch { lease: 1, lease_time: retention, work: vec![work] }))
            .await;
        let claimed = receipts.expect("the store has room").remove(0).claimed;
        updates = claimed
            .iter()
            .map(|row| Update { key: row.key, fence: Fence::Leased(1), change: Change::Remove })
            .collect();
    }
}

pub fn sqlite_peer(path: &Path, keys: usize) -> rusqlite::Result<()> {
    let (connection, mut random) = (rusqlite::Connection::open(path)?, fastrand::Rng::new());
    connection.execute_batch(&format!("{SQLITE_SCHEMA}; PRAGMA cache_size = -500000; BEGIN"))?;
    let mut insert = connection.prepare("INSERT INTO events VALUES (?, 1, NULL)")?;
    (0..keys).try_for_each(|_| insert.execute([random_id(&mut random)]).map(drop))?;
    connection.execute_batch("COMMIT")
}
