//! One batch as one transaction.

use std::time::SystemTime;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, TransactionBehavior, params};

use super::error::Error;
use super::file::{Database, check_format};
use super::keys::Keys;
use super::meta::Meta;
use super::read::{self, StoredState, select_rows};
use crate::store::{
    Admission, Batch, CLAIM_BYTES, Change, NewEvent, Receipt, Row, State, Update, Work, between,
    millis,
};

/// What a row and its index entries take beside the payload.
const ROW_OVERHEAD: u64 = 256;

impl Database {
    pub(super) fn commit(
        &mut self,
        batch: &Batch,
        clock: &dyn Fn() -> SystemTime,
    ) -> Result<Vec<Receipt>, Error> {
        let accepts = batch.work.iter().flat_map(|work| &work.accepts);
        self.check_in_place()?;
        let has_room =
            self.has_room(accepts.map(|event| event.payload.size() as u64 + ROW_OVERHEAD).sum())?;
        if batch.work.is_empty() && !has_room {
            return Err(Error::DiskFull);
        }
        let receipts = match self.transact(batch, clock, has_room, true) {
            // Something else filled the disk. The log's own space can be used again.
            Err(error) if error.code() == Some(ErrorCode::DiskFull) && !batch.work.is_empty() => {
                self.checkpoint("RESTART");
                self.transact(batch, clock, false, false)
            }
            receipts => receipts,
        };
        self.bound_log();
        receipts
    }

    fn transact(
        &mut self,
        batch: &Batch,
        clock: &dyn Fn() -> SystemTime,
        has_room: bool,
        may_merge: bool,
    ) -> Result<Vec<Receipt>, Error> {
        let changes_before = self.connection.total_changes();
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        check_format(&transaction)?;
        // If the transaction fails, the index is dropped with it and rebuilt from the file.
        let mut keys = std::mem::take(&mut self.keys);
        // The time is read under the lock, so that processes see it in one order.
        let stored = Meta::read(&transaction)?;
        let mut meta = stored.at(clock());
        keys.catch_up(&transaction, &meta)?;

        let mut receipts = Vec::with_capacity(batch.work.len());
        for work in &batch.work {
            let endpoint = Endpoint::read(&transaction, work)?;
            let commit = Commit {
                connection: &transaction,
                keys: &mut keys,
                meta: &mut meta,
                batch,
                endpoint,
            };
            receipts.push(commit.apply(work, has_room)?);
        }
        keys.log(&transaction, &meta)?;
        // It may draw on the reserve, since its sweep is what frees a store that is full of keys.
        if may_merge {
            keys.merge(&transaction, &mut meta)?;
        }

        // An idle poll changes nothing, and so costs no fsync.
        let has_changed = transaction.total_changes() != changes_before
            || Meta { now: stored.now, ..meta } != stored;
        if has_changed || batch.work.is_empty() {
            meta.write(&transaction)?;
        }
        transaction.commit()?;
        self.keys = keys;
        Ok(receipts)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Endpoint {
    /// 0 until it has stored an event.
    id: i64,
    /// Indexed by state.
    counts: [i64; 3],
    done: i64,
}

impl Endpoint {
    fn read(connection: &Connection, work: &Work) -> Result<Self> {
        let query = "SELECT id, waiting, running, dead, done FROM endpoints WHERE name = ?";
        let found = connection
            .prepare_cached(query)?
            .query_row([&*work.endpoint], |row| row.try_into())
            .optional()?;
        let (id, waiting, running, dead, done) = found.unwrap_or_default();
        Ok(Self { id, counts: [waiting, running, dead], done })
    }

    fn count(&mut self, state: State) -> &mut i64 {
        &mut self.counts[state as usize]
    }
}

/// One endpoint's part of the transaction.
struct Commit<'a> {
    connection: &'a Connection,
    keys: &'a mut Keys,
    meta: &'a mut Meta,
    batch: &'a Batch,
    endpoint: Endpoint,
}

impl Commit<'_> {
    fn apply(mut self, work: &Work, has_room: bool) -> Result<Receipt> {
        let before = self.endpoint;
        let applied =
            work.updates.iter().map(|update| self.update(update)).collect::<Result<_>>()?;
        let mut receipt = Receipt { applied, ..Receipt::default() };
        let mut free = self.claim(work.claim, &mut receipt.claimed)?;

        for event in &work.accepts {
            let backlog =
                *self.endpoint.count(State::Waiting) + *self.endpoint.count(State::Running);
            receipt.admissions.push(if self.is_known(event)? {
                Admission::Duplicate
            } else if !has_room || backlog as u64 >= work.backlog_limit {
                Admission::Full
            } else {
                self.insert(&work.endpoint, event, free > 0)?;
                receipt
                    .claimed
                    .extend((free > 0).then(|| self.batch.leased_row(event, self.meta.now)));
                free = free.saturating_sub(1);
                Admission::New
            });
        }

        let Endpoint { id, counts: [waiting, running, dead], done } = self.endpoint;
        if self.endpoint != before {
            let update =
                "UPDATE endpoints SET waiting = ?, running = ?, dead = ?, done = ? WHERE id = ?";
            self.connection.prepare_cached(update)?.execute([waiting, running, dead, done, id])?;
        }
        if waiting > 0 {
            receipt.next_due =
                read::next_due(self.connection, id)?.map(|due| between(self.meta.now, due));
        }
        Ok(receipt)
    }

    fn update(&mut self, update: &Update) -> Result<bool> {
        let Some(mark) = self.keys.find(self.connection, update.key)? else { return Ok(false) };
        let mut query = self
            .connection
            .prepare_cached("SELECT state, lease FROM events WHERE id = ? AND endpoint = ?")?;
        let found: Option<(StoredState, i64)> =
            query.query_row([mark.event, self.endpoint.id], |row| row.try_into()).optional()?;
        let Some((StoredState(was), _)) =
            found.filter(|(state, lease)| update.fits(state.0, lease.cast_unsigned()))
        else {
            return Ok(false);
        };

        *self.endpoint.count(was) -= 1;
        match &update.change {
            Change::Remove => {
                self.endpoint.done += i64::from(was == State::Running);
                self.connection
                    .prepare_cached("DELETE FROM events WHERE id = ?")?
                    .execute([mark.event])?;
                self.connection
                    .prepare_cached("DELETE FROM payloads WHERE id = ?")?
                    .execute([mark.event])?;
            }
            Change::Set { state, delay, attempts, lapses, reason, head } => {
                *self.endpoint.count(*state) += 1;
                let set = "UPDATE events SET state = ?, due = ?, attempts = ?, lapses = ?, reason = coalesce(?, reason)
                    WHERE id = ?";
                let due = self.meta.now + millis(*delay);
                let values = params![*state as u8, due, attempts, lapses, reason, mark.event];
                self.connection.prepare_cached(set)?.execute(values)?;
                if let Some(head) = head {
                    let set = "UPDATE payloads SET head = ? WHERE id = ?";
                    self.connection.execute(set, params![&head[..], mark.event])?;
                }
            }
        }
        Ok(true)
    }

    /// Leases stored events that are due, and returns how many new ones may be leased after them.
    fn claim(&mut self, limit: usize, claimed: &mut Vec<Row>) -> Result<usize> {
        let (now, mut bytes) = (self.meta.now, 0);
        let mut found: Vec<(i64, Row)> = Vec::new();
        for state in [State::Running, State::Waiting] {
            if found.len() < limit && *self.endpoint.count(state) > 0 {
                let query = select_rows!(
                    "body",
                    "WHERE endpoint = ? AND state = ? AND due <= ? ORDER BY due"
                );
                let mut query = self.connection.prepare_cached(query)?;
                let mut rows = query.query(params![self.endpoint.id, state as u8, now])?;
                while found.len() < limit
                    && bytes < CLAIM_BYTES
                    && let Some(next) = rows.next()?
                {
                    let row = read::row(next)?;
                    bytes += row.payload.size();
                    found.push((next.get(8)?, row));
                }
            }
        }

        for (id, mut row) in found {
            *self.endpoint.count(row.state) -= 1;
            *self.endpoint.count(State::Running) += 1;
            row.lapses += u32::from(row.state == State::Running);
            (row.state, row.due, row.attempts) =
                (State::Running, now + millis(self.batch.lease_time), row.attempts + 1);
            let lease = "UPDATE events SET state = 1, due = ?, lease = ?, attempts = ?, lapses = ? WHERE id = ?";
            let values =
                params![row.due, self.batch.lease.cast_signed(), row.attempts, row.lapses, id];
            self.connection.prepare_cached(lease)?.execute(values)?;
            claimed.push(row);
        }
        Ok(if bytes < CLAIM_BYTES { limit - claimed.len() } else { 0 })
    }

    fn is_known(&self, event: &NewEvent) -> Result<bool> {
        match self.keys.find(self.connection, event.key)? {
            None => Ok(false),
            Some(mark) if mark.expires > self.meta.now => Ok(true),
            Some(mark) => self
                .connection
                .prepare_cached("SELECT 1 FROM events WHERE id = ?")?
                .exists([mark.event]),
        }
    }

    fn insert(&mut self, endpoint: &str, event: &NewEvent, is_leased: bool) -> Result<()> {
        if self.endpoint.id == 0 {
            self.connection.execute("INSERT INTO endpoints (name) VALUES (?)", [endpoint])?;
            self.endpoint.id = self.connection.last_insert_rowid();
        }
        let now = self.meta.now;
        let id = self.keys.insert(self.meta, event.key, now + millis(event.retention));
        let (state, due) = if is_leased {
            (State::Running, now + millis(self.batch.lease_time))
        } else {
            (State::Waiting, now)
        };
        *self.endpoint.count(state) += 1;

        let lease = self.batch.lease.cast_signed();
        let values =
            params![id, self.endpoint.id, event.key.0, state as u8, due, lease, is_leased, now];
        self.connection
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, NULL)")?
            .execute(values)?;
        let values = params![id, &event.payload.head[..], &event.payload.body[..]];
        self.connection
            .prepare_cached("INSERT INTO payloads VALUES (?, ?, ?)")?
            .execute(values)
            .map(drop)
    }
}
