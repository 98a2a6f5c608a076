//! A bound on bytes in memory, which callers reserve and may wait for.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub(crate) struct Budget(Mutex<State>);

#[derive(Default)]
struct State {
    reserved: usize,
    /// By arrival.
    waiting: BTreeMap<u64, Waiting>,
    arrivals: u64,
}

struct Waiting {
    bytes: usize,
    cap: usize,
    grant: oneshot::Sender<Reservation>,
}

/// Bytes of a [`Budget`], returned on drop.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    /// Reserves `bytes`, unless the total would pass `cap`.
    pub(crate) fn try_reserve(self: &Arc<Self>, bytes: usize, cap: usize) -> Option<Reservation> {
        self.0.lock().take(bytes, cap).then(|| Reservation { budget: self.clone(), bytes })
    }

    /// Waits until `bytes` fit under `cap`. The newest caller goes first, so that a crowd of old
    /// ones that will never finish shuts no one out.
    pub(crate) async fn reserve(self: &Arc<Self>, bytes: usize, cap: usize) -> Reservation {
        let (arrival, granted) = {
            let mut state = self.0.lock();
            if state.take(bytes, cap) {
                return Reservation { budget: self.clone(), bytes };
            }
            let (grant, granted) = oneshot::channel();
            state.arrivals += 1;
            let arrival = state.arrivals;
            state.waiting.insert(arrival, Waiting { bytes, cap, grant });
            (arrival, granted)
        };
        let _leaving = Leaving(self, arrival);
        granted.await.expect("only a grant or this future removes its entry")
    }

    fn give_back(self: &Arc<Self>, bytes: usize) {
        let mut state = self.0.lock();
        state.reserved -= bytes;
        let mut waiting = std::mem::take(&mut state.waiting);
        let newest_first = waiting.iter().rev();
        let chosen: Vec<u64> = newest_first
            .filter(|(_, entry)| state.take(entry.bytes, entry.cap))
            .map(|(at, _)| *at)
            .collect();
        let granted: Vec<Waiting> = chosen.iter().filter_map(|at| waiting.remove(at)).collect();
        state.waiting = waiting;
        // A grant that no one takes is dropped, which needs the lock.
        drop(state);
        for Waiting { bytes, grant, .. } in granted {
            let _ = grant.send(Reservation { budget: self.clone(), bytes });
        }
    }
}

impl State {
    fn take(&mut self, bytes: usize, cap: usize) -> bool {
        let fits = self.reserved.checked_add(bytes).is_some_and(|total| total <= cap);
        self.reserved += if fits { bytes } else { 0 };
        fits
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether another caller waits for bytes of the same budget.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.budget.0.lock().waiting.is_empty()
    }

    /// What all callers have reserved of the same budget.
    pub(crate) fn total(&self) -> usize {
        self.budget.0.lock().reserved
    }

    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.budget.give_back(std::mem::replace(&mut self.bytes, bytes) - bytes);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

struct Leaving<'a>(&'a Budget, u64);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting.remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_newest_that_fits_goes_first_and_one_that_leaves_holds_nothing() {
        let budget = Arc::new(Budget::default());
        let mut held = budget.try_reserve(10, 10).unwrap();
        let mut waiting = [4, 4, 9].map(|bytes| Box::pin(budget.reserve(bytes, 10)));
        assert!(
            waiting.iter_mut().all(|future| future.now_or_never().is_none()) && held.is_wanted()
        );

        held.shrink_to(5);
        let granted = waiting.each_mut().map(|future| future.now_or_never());
        assert_eq!(granted.each_ref().map(Option::is_some), [false, true, false]);
        drop(granted);
        drop(waiting);
        assert_eq!((held.total(), held.is_wanted()), (5, false));
    }
}
