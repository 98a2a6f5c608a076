//! Remembered keys.
//!
//! Keys are random, so putting each straight into a B-tree would write a page for each event. New
//! keys are appended to `key_log` instead, and indexed in memory. The key space has 1,024 buckets,
//! and each *step* moves the next bucket into the `keys` table in order, and sweeps the expired
//! keys from that range. A log row is deleted once every bucket has had a step since it was written.
//!
//! Memory holds at most one round of keys, however many are remembered. Each process rebuilds it
//! from the log, so several can share the file.
//!
//! An entity's latest time is remembered in the same way, under the entity's hash. In the table it
//! stands in place of the event's id, as its complement, which no event has. In the log it takes
//! two entries: the hash with the complement of the expiry, and then zeros with the time.

use foldhash::HashMap;
use hooklatch_providers::Key;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::meta::Meta;

const BUCKET_BITS: u32 = 10;
const BUCKETS: i64 = 1 << BUCKET_BITS;
const ENTRY_BYTES: usize = 24;
/// New keys for each step: an eighth of a bucket, within these bounds. The upper one bounds memory.
const KEYS_PER_STEP: (i64, i64) = (32, 256);
/// With little traffic, this many steps run each minute, for a round in about an hour.
const STEPS_PER_MINUTE: i64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) expires: i64,
    pub(super) event: i64,
}

#[derive(Default)]
pub(super) struct KeyIndex {
    /// What is in the log and not yet in the table, by bucket. Empty until first needed.
    recent: Vec<HashMap<Key, Entry>>,
    /// How far `recent` has followed the file.
    next_event: i64,
    step: i64,
    /// Entries of this transaction, not yet in the log.
    unlogged: Vec<u8>,
}

impl KeyIndex {
    /// Takes in what other processes have done since this one last looked.
    pub(super) fn catch_up(&mut self, connection: &Connection, meta: &Meta) -> Result<()> {
        // A backup has been restored into the open file.
        if meta.next_event < self.next_event || meta.step < self.step {
            *self = Self::default();
        }
        self.recent.resize_with(BUCKETS as usize, HashMap::default);
        for step in self.step.max(meta.step - BUCKETS)..meta.step {
            self.recent[step.rem_euclid(BUCKETS) as usize] = HashMap::default();
        }
        if self.next_event < meta.next_event {
            let query = "SELECT first_event, step, entries FROM key_log WHERE first_event >= ? ORDER BY first_event";
            let mut query = connection.prepare_cached(query)?;
            let mut rows = query.query([self.next_event])?;
            while let Some(row) = rows.next()? {
                let (first_event, logged_at): (i64, i64) = (row.get(0)?, row.get(1)?);
                let entries = row.get_ref(2)?.as_bytes().unwrap_or_default().as_chunks().0;
                let mut entries = (first_event..).zip(entries.iter().map(split_entry));
                while let Some((event, (key, expires))) = entries.next() {
                    let entry = match expires {
                        0.. => Entry { expires, event },
                        _ => Entry {
                            expires: !expires,
                            event: !entries.next().map_or(0, |(_, (_, time))| time),
                        },
                    };
                    let merged_at =
                        logged_at + (bucket(key) as i64 - logged_at).rem_euclid(BUCKETS);
                    if merged_at >= meta.step {
                        self.recent[bucket(key)].insert(key, entry);
                    }
                }
            }
        }
        (self.next_event, self.step) = (meta.next_event, meta.step);
        Ok(())
    }

    /// The key's latest entry, expired or not. An entry is kept for as long as its event is.
    pub(super) fn find(&self, connection: &Connection, key: Key) -> Result<Option<Entry>> {
        if let Some(entry) = self.recent[bucket(key)].get(&key) {
            return Ok(Some(*entry));
        }
        let mut query =
            connection.prepare_cached("SELECT expires, event FROM keys WHERE key = ?")?;
        query
            .query_row([key.0], |row| Ok(Entry { expires: row.get(0)?, event: row.get(1)? }))
            .optional()
    }

    /// Remembers `key`, and returns the id for its event.
    pub(super) fn insert(&mut self, meta: &mut Meta, key: Key, expires: i64) -> i64 {
        let event = meta.next_event;
        self.remember(meta, key, Entry { expires, event });
        self.append(meta, key, expires);
        event
    }

    /// An entity's latest time, and its expiry.
    pub(super) fn latest(
        &self,
        connection: &Connection,
        entity: Key,
    ) -> Result<Option<(i64, i64)>> {
        Ok(self.find(connection, entity)?.map(|entry| (!entry.event, entry.expires)))
    }

    pub(super) fn set_latest(&mut self, meta: &mut Meta, entity: Key, time: i64, expires: i64) {
        self.remember(meta, entity, Entry { expires, event: !time });
        self.append(meta, entity, !expires);
        self.append(meta, Key([0; 16]), time);
    }

    fn remember(&mut self, meta: &mut Meta, key: Key, entry: Entry) {
        meta.step_credit -= 1;
        self.recent[bucket(key)].insert(key, entry);
    }

    /// Each entry of the log uses up an id.
    fn append(&mut self, meta: &mut Meta, key: Key, number: i64) {
        meta.next_event += 1;
        self.next_event = meta.next_event;
        self.unlogged.extend(key.0.into_iter().chain(number.to_be_bytes()));
    }

    /// Links `key` to its event again, for as long as that exists.
    pub(super) fn restore(&self, connection: &Connection, key: Key, event: i64) -> Result<()> {
        connection.execute("INSERT INTO keys VALUES (?, 0, ?)", params![key.0, event]).map(drop)
    }

    /// Writes this transaction's keys to the log.
    pub(super) fn log(&mut self, connection: &Connection, meta: &Meta) -> Result<()> {
        if !self.unlogged.is_empty() {
            let first_event = meta.next_event - (self.unlogged.len() / ENTRY_BYTES) as i64;
            let mut insert = connection.prepare_cached("INSERT INTO key_log VALUES (?, ?, ?)")?;
            insert.execute(params![first_event, meta.step, self.unlogged])?;
            self.unlogged.clear();
        }
        Ok(())
    }

    /// Runs the steps that are due.
    pub(super) fn merge(&mut self, connection: &Connection, meta: &mut Meta) -> Result<()> {
        let before = meta.step;
        while meta.step_credit < 0 {
            let bucket_size = self.step(connection, meta)?;
            meta.step_credit += (bucket_size / 8).clamp(KEYS_PER_STEP.0, KEYS_PER_STEP.1);
        }
        if meta.clock.now - meta.stepped_at >= 60_000 {
            meta.stepped_at = meta.clock.now;
            (0..STEPS_PER_MINUTE).try_for_each(|_| self.step(connection, meta).map(drop))?;
        }
        if meta.step > before {
            let trim = "DELETE FROM key_log WHERE first_event <
                coalesce((SELECT first_event FROM key_log WHERE step > ? ORDER BY first_event LIMIT 1), ?)";
            connection.prepare_cached(trim)?.execute([meta.step - BUCKETS, meta.next_event])?;
        }
        Ok(())
    }

    /// Merges and sweeps the next bucket, and returns how many keys it holds.
    fn step(&mut self, connection: &Connection, meta: &mut Meta) -> Result<i64> {
        let bucket = meta.step.rem_euclid(BUCKETS) as usize;
        meta.step += 1;
        self.step = meta.step;

        let mut entries: Vec<(Key, Entry)> =
            std::mem::take(&mut self.recent[bucket]).into_iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO keys VALUES (?, ?, ?)")?;
        for (key, entry) in entries {
            insert.execute(params![key.0, entry.expires, entry.event])?;
        }

        let first = (bucket as u128) << (128 - BUCKET_BITS);
        let (first, last) = (first.to_be_bytes(), (first | u128::MAX >> BUCKET_BITS).to_be_bytes());
        let survey = "SELECT count(*), min(expires) FROM keys WHERE key BETWEEN ? AND ?";
        let (count, earliest): (i64, Option<i64>) =
            connection.prepare_cached(survey)?.query_row([first, last], |row| row.try_into())?;
        if earliest.is_none_or(|earliest| earliest > meta.clock.now) {
            return Ok(count);
        }
        let sweep = "DELETE FROM keys WHERE key BETWEEN ? AND ? AND expires <= ?
            AND NOT EXISTS (SELECT 1 FROM events WHERE id = keys.event)";
        Ok(count
            - connection.prepare_cached(sweep)?.execute(params![first, last, meta.clock.now])?
                as i64)
    }
}

fn split_entry(entry: &[u8; ENTRY_BYTES]) -> (Key, i64) {
    let number = i64::from_be_bytes(std::array::from_fn(|index| entry[16 + index]));
    (Key(std::array::from_fn(|index| entry[index])), number)
}

fn bucket(key: Key) -> usize {
    (u128::from_be_bytes(key.0) >> (128 - BUCKET_BITS)) as usize
}
