//! One endpoint's finished events.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use hooklatch_providers::Key;

use crate::store::{Position, Row, Search};

#[derive(Default)]
pub(super) struct History {
    by_position: BTreeMap<Position, Kept>,
    finished_at: HashMap<Key, i64>,
    by_label: BTreeSet<(u64, Position)>,
    pub(super) bytes: usize,
}

pub(super) struct Kept {
    pub(super) row: Row,
    pub(super) labels: [u64; 2],
    pub(super) expires: i64,
    pub(super) size: usize,
}

impl History {
    pub(super) fn insert(&mut self, kept: Kept) {
        let position = (kept.row.due, kept.row.key);
        self.remove(kept.row.key);
        self.bytes += kept.size;
        self.by_label.extend(
            kept.labels.into_iter().filter(|label| *label != 0).map(|label| (label, position)),
        );
        self.finished_at.insert(kept.row.key, kept.row.due);
        self.by_position.insert(position, kept);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Kept> {
        let position = (self.finished_at.remove(&key)?, key);
        let kept = self.by_position.remove(&position)?;
        self.bytes -= kept.size;
        kept.labels.iter().for_each(|label| _ = self.by_label.remove(&(*label, position)));
        Some(kept)
    }

    pub(super) fn get(&self, key: Key) -> Option<&Row> {
        self.by_position.get(&(*self.finished_at.get(&key)?, key)).map(|kept| &kept.row)
    }

    pub(super) fn oldest(&self) -> Option<&Kept> {
        self.by_position.values().next()
    }

    /// The latest first.
    pub(super) fn search(&self, search: &Search, now: i64) -> Vec<&Row> {
        let (start, end) = ((i64::MIN, Key([0; 16])), search.end(now));
        let kept: Box<dyn Iterator<Item = &Kept>> = match search.label {
            Some(label) => {
                let found = self.by_label.range((label, start)..(label, end)).rev();
                Box::new(found.map(|(_, position)| &self.by_position[position]))
            }
            None => Box::new(self.by_position.range(..end).rev().map(|(_, kept)| kept)),
        };
        kept.take(search.limit).map(|kept| &kept.row).collect()
    }
}
