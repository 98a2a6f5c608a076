//! One endpoint's limits on what runs at once, shared between the partitions of a store.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::Queue;
use crate::store::{Claim, Row};

/// The cap on the payloads of running handlers. It is what 128 bodies of 2 MiB take.
const RUNNING_BYTES: usize = 256 << 20;

pub(super) struct Slots {
    usage: Mutex<Usage>,
    queues: Arc<[Queue]>,
    idle: Notify,
}

/// What running handlers hold, with the claims that are on their way to the store.
#[derive(Default)]
struct Usage {
    events: usize,
    bytes: usize,
    /// Partitions that got nothing, oldest first.
    in_line: Vec<usize>,
}

/// One run's part of the limits, returned on drop.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    bytes: usize,
}

impl Slots {
    pub(super) fn new(queues: Arc<[Queue]>) -> Self {
        Self { usage: Mutex::default(), queues, idle: Notify::new() }
    }

    pub(super) fn free(&self, concurrency: usize) -> usize {
        concurrency.saturating_sub(self.usage.lock().events)
    }

    /// Reserves up to `wanted`. A partition that gets nothing is woken when something is returned.
    ///
    /// One slot is left for each partition that has waited longer, so a busy one starves no other.
    pub(super) fn reserve(&self, partition: usize, wanted: Claim, concurrency: usize) -> Claim {
        let mut usage = self.usage.lock();
        let place = usage.in_line.iter().position(|waiting| *waiting == partition);
        let ahead = place.unwrap_or(usage.in_line.len());
        let granted = Claim {
            events: concurrency.saturating_sub(usage.events + ahead).min(wanted.events),
            bytes: RUNNING_BYTES.saturating_sub(usage.bytes).min(wanted.bytes),
            ..wanted
        };
        if !granted.is_open() {
            usage.in_line.extend(place.is_none().then_some(partition));
            return Claim::default();
        }
        usage.in_line.retain(|waiting| *waiting != partition);
        usage.events += granted.events;
        usage.bytes += granted.bytes;
        granted
    }

    /// Exchanges a reservation for a slot for each row that it brought.
    pub(super) fn fill(self: &Arc<Self>, reserved: Claim, rows: &[Row]) -> Vec<Slot> {
        let slot = |row: &Row| Slot { slots: self.clone(), bytes: row.payload.size() };
        let slots: Vec<Slot> = rows.iter().map(slot).collect();
        if reserved.is_open() || !slots.is_empty() {
            let bytes: usize = slots.iter().map(|slot| slot.bytes).sum();
            self.change(|usage| {
                usage.events = usage.events + slots.len() - reserved.events;
                usage.bytes = usage.bytes + bytes - reserved.bytes;
            });
        }
        slots
    }

    /// Gives up the partition's place in the line.
    pub(super) fn leave(&self, partition: usize) {
        self.change(|usage| usage.in_line.retain(|waiting| *waiting != partition));
    }

    pub(super) async fn until_idle(&self) {
        loop {
            let idle = self.idle.notified();
            if self.usage.lock().events == 0 {
                return;
            }
            idle.await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usage.lock();
        change(&mut usage);
        usage.in_line.iter().for_each(|partition| self.queues[*partition].wake.notify_one());
        if usage.events == 0 {
            self.idle.notify_waiters();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.change(|usage| {
            usage.events -= 1;
            usage.bytes -= self.bytes;
        });
    }
}

#[cfg(test)]
mod tests {
    use hooklatch_providers::Key;

    use super::*;
    use crate::store::Payload;

    fn slots() -> Arc<Slots> {
        Arc::new(Slots::new([Queue::default(), Queue::default()].into()))
    }

    #[test]
    fn a_freed_slot_is_kept_for_the_partition_that_waited() {
        let slots = slots();
        let first = slots.reserve(0, Claim { bytes: 1, ..Claim::of(9) }, 2);
        assert_eq!((first.events, slots.reserve(1, first, 2).events), (2, 0));
        slots.fill(first, &[]);
        assert_eq!((slots.reserve(0, first, 2).events, slots.reserve(1, first, 2).events), (1, 1));
    }

    #[test]
    fn large_events_use_up_the_bytes_before_the_count() {
        let (slots, wanted) = (slots(), Claim { bytes: 8 << 20, ..Claim::of(128) });
        let payload = Payload { head: "".into(), body: vec![0; 25 << 20].into() };
        let rows = [Row::new(Key([0; 16]), payload, 0)];
        let claims = std::iter::repeat_with(|| slots.reserve(0, wanted, 128));
        let mut running: Vec<Slot> =
            claims.take_while(Claim::is_open).flat_map(|claim| slots.fill(claim, &rows)).collect();
        assert_eq!(running.len(), 11);
        running.pop();
        assert!(slots.reserve(0, wanted, 128).is_open());
    }
}
