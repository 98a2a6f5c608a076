//! The one row that holds the store's clock and counters.

use std::time::SystemTime;

use rusqlite::{Connection, Result};

use crate::store::clock::millis;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Meta {
    pub(super) now: i64,
    pub(super) clock_offset: i64,
    pub(super) next_event: i64,
    pub(super) step: i64,
    pub(super) step_credit: i64,
    pub(super) stepped_at: i64,
}

impl Meta {
    pub(super) fn read(connection: &Connection) -> Result<Self> {
        let query =
            "SELECT clock, clock_offset, next_event, step, step_credit, stepped_at FROM meta";
        let (now, clock_offset, next_event, step, step_credit, stepped_at) =
            connection.prepare_cached(query)?.query_row([], |row| row.try_into())?;
        Ok(Self { now, clock_offset, next_event, step, step_credit, stepped_at })
    }

    /// Moves the clock on. If the system's was set back, ours carries on from where it was, so that
    /// no lease or retry waits for the lost time to pass again.
    pub(super) fn at(self, system_time: SystemTime) -> Self {
        let system = millis(system_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let now = self.now.max(system + self.clock_offset);
        Self { now, clock_offset: now - system, ..self }
    }

    pub(super) fn write(&self, connection: &Connection) -> Result<()> {
        let query = "UPDATE meta SET clock = ?, clock_offset = ?, next_event = ?, step = ?, step_credit = ?, stepped_at = ?";
        let values = [
            self.now,
            self.clock_offset,
            self.next_event,
            self.step,
            self.step_credit,
            self.stepped_at,
        ];
        connection.prepare_cached(query)?.execute(values).map(drop)
    }
}
