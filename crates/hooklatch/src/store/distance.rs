//! Whether a server is across a network. If it is, several commits share the wait for that. If not,
//! one large commit is cheaper than several small ones.

use std::time::{Duration, Instant};

/// A round trip that is this quick has not left the machine.
const NEAR: Duration = Duration::from_micros(150);
/// Any one can meet a busy moment.
const TRIES: usize = 4;

/// Times a few round trips. Make one each time that [`is_done`](Self::is_done) says no.
#[derive(Default)]
pub(super) struct Sounding {
    tries: usize,
    started: Option<Instant>,
    pub(super) is_near: bool,
}

impl Sounding {
    pub(super) fn is_done(&mut self) -> bool {
        let now = Instant::now();
        self.is_near = self.started.replace(now).is_some_and(|started| now - started < NEAR);
        self.tries += 1;
        self.is_near || self.tries > TRIES
    }
}
