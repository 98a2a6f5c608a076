//! The end of an attempt that the testkit waits for.

use std::time::Duration;

use hooklatch_providers::Key;

use super::outcome::Outcome;
use crate::commit::{Conclusion, Endpoint};
use crate::store::Change;
use crate::watch::{self, Step};

/// So that only the test starts a retry, however slowly it runs.
const HELD_FOR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Makes `conclusion` tell the event's watch, if it has one, once it is written.
pub(super) fn add_report(
    conclusion: &mut Conclusion,
    endpoint: &Endpoint,
    key: Key,
    outcome: &Outcome,
) {
    let Some(watch) = endpoint.watched.get(key) else { return };
    let outcome = match outcome {
        Outcome::Done => watch::Outcome::Done,
        Outcome::Dead(failure) => watch::Outcome::Dead(failure.reason()),
        Outcome::Retry(failure, after) => {
            watch::Outcome::Retry { reason: failure.reason(), after: *after }
        }
        Outcome::GiveBack(_) => return,
    };
    match (&outcome, &mut conclusion.change) {
        (watch::Outcome::Retry { .. }, Change::Set { delay, .. }) => *delay = HELD_FOR,
        _ => _ = endpoint.watched.remove(key),
    }
    let earlier = conclusion.on_written.take();
    conclusion.on_written = Some(Box::new(move |verdict| {
        if let Some(earlier) = earlier {
            earlier(verdict);
        }
        watch.tell(Step::Ran(key, outcome));
    }));
}
