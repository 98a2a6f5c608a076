//! One endpoint's lanes and entities.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use foldhash::HashMap;
use hooklatch_providers::Key;

#[derive(Default)]
pub(super) struct Order {
    /// Each lane's last turn, which is also what it expires by.
    pub(super) turns: Expiring<u64, ()>,
    /// Each entity that is held, with its parked events by arrival.
    pub(super) held: HashMap<Key, BTreeMap<u64, Key>>,
    /// The latest time among each entity's events that are done.
    pub(super) latest: Expiring<Key, i64>,
}

/// A map whose entries each have a limit, and are dropped in that order.
pub(super) struct Expiring<K, V> {
    entries: HashMap<K, (V, i64)>,
    by_limit: BTreeSet<(i64, K)>,
}

impl<K: Copy + Hash + Ord, V: Copy> Expiring<K, V> {
    pub(super) fn get(&self, key: K) -> Option<(V, i64)> {
        self.entries.get(&key).copied()
    }

    pub(super) fn insert(&mut self, key: K, value: V, limit: i64) {
        if let Some((_, earlier)) = self.entries.insert(key, (value, limit)) {
            self.by_limit.remove(&(earlier, key));
        }
        self.by_limit.insert((limit, key));
    }

    /// Drops the entries whose limit is at most `reached`, and then the first past `most`.
    pub(super) fn trim(&mut self, reached: i64, most: usize) {
        while let Some(&(limit, key)) = self.by_limit.first()
            && (limit <= reached || self.entries.len() > most)
        {
            self.by_limit.pop_first();
            self.entries.remove(&key);
        }
    }
}

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), by_limit: BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn entries_go_by_their_latest_limit() {
        let mut map = super::Expiring::default();
        [("a", 1), ("b", 2), ("c", 3), ("a", 4)]
            .into_iter()
            .for_each(|(key, at)| map.insert(key, (), at));
        map.trim(2, 9);
        assert_eq!(["a", "b", "c"].map(|key| map.get(key).is_some()), [true, false, true]);
        map.trim(0, 1);
        assert_eq!((map.get("c"), map.by_limit.len()), (None, 1));
    }
}
