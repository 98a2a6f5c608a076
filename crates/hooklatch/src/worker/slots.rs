//! One endpoint's concurrency limit, shared between the partitions of a store.

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Slots(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Held by running handlers, or by claims on their way to the store.
    taken: usize,
    /// Partitions that found no free slot, oldest first.
    waiting: Vec<usize>,
}

impl Slots {
    /// Takes up to `wanted` slots. Given none, the partition is woken when some are returned.
    ///
    /// One slot is left for each partition that has waited longer, so a busy one starves no other.
    pub(super) fn take(&self, partition: usize, wanted: usize, limit: usize) -> usize {
        let mut table = self.0.lock();
        let place = table.waiting.iter().position(|waiting| *waiting == partition);
        let granted =
            limit.saturating_sub(table.taken + place.unwrap_or(table.waiting.len())).min(wanted);
        table.taken += granted;
        match place {
            Some(place) if granted > 0 => _ = table.waiting.remove(place),
            None if granted == 0 => table.waiting.push(partition),
            _ => {}
        }
        granted
    }

    /// Returns `count` slots, and calls `wake` for each partition that waits for one.
    pub(super) fn give_back(&self, count: usize, wake: impl FnMut(usize)) {
        let mut table = self.0.lock();
        table.taken -= count;
        table.waiting.iter().copied().for_each(wake);
    }

    /// Gives up the partition's place in the line.
    pub(super) fn leave(&self, partition: usize) {
        self.0.lock().waiting.retain(|waiting| *waiting != partition);
    }

    pub(super) fn taken(&self) -> usize {
        self.0.lock().taken
    }
}
