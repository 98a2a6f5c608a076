//! A cap on the first bytes of requests that wait, before anything is known of their sender.
//!
//! Only bytes that have arrived count, so filling it takes that much traffic. At the cap the oldest
//! request is dropped, and not the newest: otherwise stalled ones could shut real senders out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

const TOTAL_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Evictable(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    /// By age. Dropping the sender evicts the request.
    charges: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    bytes: usize,
    arrivals: u64,
}

/// One request's bytes, which count until this is dropped.
pub(super) struct Charge<'a> {
    ledger: &'a Mutex<Ledger>,
    arrival: u64,
    evicted: oneshot::Receiver<()>,
}

impl Evictable {
    pub(super) fn open(&self) -> Charge<'_> {
        let (evict, evicted) = oneshot::channel();
        let mut ledger = self.0.lock();
        ledger.arrivals += 1;
        let arrival = ledger.arrivals;
        ledger.charges.insert(arrival, (0, evict));
        Charge { ledger: &self.0, arrival, evicted }
    }
}

impl Charge<'_> {
    /// Raises the charge to `bytes`, and resolves if this request is evicted.
    pub(super) async fn until_evicted(&mut self, bytes: usize) {
        {
            let ledger = &mut *self.ledger.lock();
            let Some((charged, _)) = ledger.charges.get_mut(&self.arrival) else { return };
            ledger.bytes = ledger.bytes + bytes - std::mem::replace(charged, bytes);
            // The last one stays, so a body limit above the cap still works.
            while ledger.bytes > TOTAL_BYTES && ledger.charges.len() > 1 {
                ledger.bytes -= ledger.charges.pop_first().map_or(0, |(_, (charged, _))| charged);
            }
        }
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.bytes -= ledger.charges.remove(&self.arrival).map_or(0, |(charged, _)| charged);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_oldest_goes_at_the_cap() {
        let evictable = Evictable::default();
        let mut charges = [(); 3].map(|()| evictable.open());
        let mut evicted = || {
            charges.each_mut().map(|charge| charge.until_evicted(TOTAL_BYTES / 2).now_or_never())
        };
        assert_eq!([evicted(), evicted()], [[None; 3], [Some(()), None, None]]);
    }
}
