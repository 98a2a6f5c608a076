//! Which tenants' secrets are kept, and for how long. It has no I/O and no clock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hooklatch_providers::Verifier;
use tokio::time::Instant;

/// How long secrets are used without a lookup.
const FRESH_TIME: Duration = Duration::from_secs(10);
/// How long after the last good lookup they are used while lookups fail.
const STALE_TIME: Duration = Duration::from_secs(24 * 3600);
/// The least time between a tenant's lookups that fail, or that wrong signatures cause.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How many wrong signatures may each cause one before that applies.
const RETRY_BURST: u32 = 5;
/// A resolver may answer for any name. So only this many are kept until they prove their secret.
const MOST_UNPROVEN: usize = 1024;
const MOST_ENTRIES: usize = 100_000;

/// A tenant's id and secrets.
pub(super) struct Known {
    pub(super) id: Arc<str>,
    pub(super) verifier: Verifier,
    /// A delivery has been verified under its name.
    pub(super) is_proven: AtomicBool,
}

#[derive(Default)]
pub(super) struct Cache {
    entries: HashMap<Arc<[u8]>, Entry>,
    newest: VecDeque<Arc<[u8]>>,
    swept_at: Option<Instant>,
}

pub(super) struct Entry {
    pub(super) known: Arc<Known>,
    found_at: Instant,
    /// When a lookup last failed or was slow, if none has succeeded since.
    pub(super) failed_at: Option<Instant>,
    /// When the lookups that wrong signatures have caused are paid off.
    owes_until: Instant,
}

impl Entry {
    pub(super) fn needs_lookup(&self, now: Instant) -> bool {
        now >= self.found_at + FRESH_TIME
            && self.failed_at.is_none_or(|at| now >= at + RETRY_INTERVAL)
    }

    pub(super) fn is_failing(&self, now: Instant) -> bool {
        self.failed_at.is_some_and(|at| now < at + FRESH_TIME)
    }

    /// Whether a wrong signature may cause a lookup now, which is then counted.
    pub(super) fn take_retry(&mut self, now: Instant) -> bool {
        let owes_until = self.owes_until.max(now) + RETRY_INTERVAL;
        let is_allowed = owes_until <= now + RETRY_BURST * RETRY_INTERVAL;
        self.owes_until = if is_allowed { owes_until } else { self.owes_until };
        is_allowed
    }

    fn is_usable(&self, now: Instant) -> bool {
        now < self.found_at + STALE_TIME
    }
}

impl Cache {
    pub(super) fn get(&mut self, name: &[u8], now: Instant) -> Option<&mut Entry> {
        self.entries.get_mut(name).filter(|entry| entry.is_usable(now))
    }

    pub(super) fn insert(&mut self, name: &[u8], known: Arc<Known>, now: Instant) {
        if let Some(entry) = self.entries.get_mut(name) {
            known
                .is_proven
                .fetch_or(entry.known.is_proven.load(Ordering::Relaxed), Ordering::Relaxed);
            (entry.known, entry.found_at, entry.failed_at) = (known, now, None);
            return;
        }
        if self.swept_at.is_none_or(|at| now >= at + STALE_TIME / 24) {
            self.swept_at = Some(now);
            self.entries.retain(|_, entry| entry.is_usable(now));
        }
        let name: Arc<[u8]> = name.into();
        self.entries
            .insert(name.clone(), Entry { known, found_at: now, failed_at: None, owes_until: now });
        self.newest.push_back(name);
        if self.newest.len() > MOST_UNPROVEN
            && let Some(oldest) = self.newest.pop_front()
        {
            let is_proven = |entry: &Entry| entry.known.is_proven.load(Ordering::Relaxed);
            if self.entries.len() > MOST_ENTRIES
                || !self.entries.get(&oldest).is_some_and(is_proven)
            {
                self.entries.remove(&oldest);
            }
        }
    }

    pub(super) fn remove(&mut self, name: &[u8]) {
        self.entries.remove(name);
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.entries.retain(|_, entry| *entry.known.id != *id);
    }
}

#[cfg(test)]
mod tests {
    use hooklatch_providers::Provider;

    use super::*;

    fn known(is_proven: bool) -> Arc<Known> {
        let verifier = Provider::github().secret("secret").unwrap();
        Arc::new(Known { id: "a".into(), verifier, is_proven: is_proven.into() })
    }

    #[test]
    fn made_up_names_neither_grow_it_nor_push_a_real_tenant_out() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        cache.insert(b"real", known(true), now);
        cache.insert(b"real", known(false), now);
        (0..5000_u32).for_each(|name| cache.insert(&name.to_be_bytes(), known(false), now));
        assert_eq!(cache.entries.len(), MOST_UNPROVEN + 1);
        assert!(
            cache.get(b"real", now).is_some() && cache.get(b"real", now + STALE_TIME).is_none()
        );
    }

    #[test]
    fn wrong_signatures_get_a_burst_of_lookups_and_then_one_a_second() {
        let (mut cache, now) = (Cache::default(), Instant::now());
        cache.insert(b"a", known(true), now);
        let entry = cache.get(b"a", now).unwrap();
        let mut allowed = |at| (0..100).filter(|_| entry.take_retry(at)).count();
        assert_eq!(
            [allowed(now), allowed(now + RETRY_INTERVAL), allowed(now + STALE_TIME)],
            [5, 1, 5]
        );
    }
}
