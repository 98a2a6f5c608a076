//! The one row that holds the store's clock and counters.

use std::time::SystemTime;

use rusqlite::{Connection, Result};

use crate::store::clock::{Clock, millis};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Meta {
    pub(super) clock: Clock,
    pub(super) next_event: i64,
    pub(super) step: i64,
    pub(super) step_credit: i64,
    pub(super) stepped_at: i64,
}

impl Meta {
    pub(super) fn read(connection: &Connection) -> Result<Self> {
        let query =
            "SELECT clock, clock_offset, next_event, step, step_credit, stepped_at FROM meta";
        let (now, offset, next_event, step, step_credit, stepped_at) =
            connection.prepare_cached(query)?.query_row([], |row| row.try_into())?;
        Ok(Self { clock: Clock { now, offset }, next_event, step, step_credit, stepped_at })
    }

    /// Moves the clock on.
    pub(super) fn at(self, system_time: SystemTime) -> Self {
        let system = millis(system_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        Self { clock: self.clock.at(system), ..self }
    }

    /// Whether it differs from `stored` by more than the passing of time.
    pub(super) fn must_replace(self, stored: Self) -> bool {
        self.clock.must_replace(stored.clock) || Self { clock: stored.clock, ..self } != stored
    }

    pub(super) fn write(&self, connection: &Connection) -> Result<()> {
        let query = "UPDATE meta SET clock = ?, clock_offset = ?, next_event = ?, step = ?, step_credit = ?, stepped_at = ?";
        let values = [
            self.clock.now,
            self.clock.offset,
            self.next_event,
            self.step,
            self.step_credit,
            self.stepped_at,
        ];
        connection.prepare_cached(query)?.execute(values).map(drop)
    }
}
