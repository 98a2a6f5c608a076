//! One batch as one transaction.

use std::time::SystemTime;

use rusqlite::{ErrorCode, TransactionBehavior};

use super::error::Error;
use super::file::Database;
use super::format;
use super::meta::Meta;
use super::rows::Rows;
use crate::store::error::FORMAT;
use crate::store::{Batch, Receipt, table};

/// What a row and its index entries take beside the payload.
const ROW_OVERHEAD: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Enough,
    /// Only the reserve is left, so no new event is stored.
    Reserve,
    /// Something else has used the reserve too, so keys are not merged either.
    None,
}

impl Database {
    pub(super) fn commit(
        &mut self,
        batch: &Batch,
        clock: &dyn Fn() -> SystemTime,
    ) -> Result<Vec<Receipt>, Error> {
        self.check_in_place()?;
        let accepts = batch.work.iter().flat_map(|work| &work.accepts);
        let bytes = accepts.map(|event| event.payload.size() as u64 + ROW_OVERHEAD).sum();
        let space =
            if bytes == 0 || self.has_space(bytes)? { Space::Enough } else { Space::Reserve };
        let receipts = match self.transact(batch, clock, space) {
            Err(error) if error.code() == Some(ErrorCode::DiskFull) => {
                // The log's own space can be used again.
                self.checkpoint("RESTART");
                self.transact(batch, clock, Space::None)
            }
            receipts => receipts,
        };
        self.bound_log();
        receipts
    }

    pub(super) fn probe(&mut self, clock: &dyn Fn() -> SystemTime) -> Result<(), Error> {
        self.check_in_place()?;
        if !self.has_space(0)? {
            return Err(Error::DiskFull);
        }
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        format::check(&transaction)?;
        Meta::read(&transaction)?.at(clock()).write(&transaction)?;
        Ok(transaction.commit()?)
    }

    fn transact(
        &mut self,
        batch: &Batch,
        clock: &dyn Fn() -> SystemTime,
        space: Space,
    ) -> Result<Vec<Receipt>, Error> {
        let changes_before = self.connection.total_changes();
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = format::check(&transaction)?;
        if found < FORMAT && batch.is_from_a_service() {
            format::upgrade(&transaction, found)?;
        }
        // If the transaction fails, the index is dropped with it and rebuilt from the file.
        let mut keys = std::mem::take(&mut self.keys);
        // The time is read under the lock, so that processes see it in one order.
        let stored = Meta::read(&transaction)?;
        let mut meta = stored.at(clock());
        keys.catch_up(&transaction, &meta)?;

        let mut receipts = Vec::with_capacity(batch.work.len());
        for work in &batch.work {
            let now = meta.now;
            let mut rows = Rows::open(&transaction, &mut keys, &mut meta, &work.endpoint)?;
            rows.has_space = space == Space::Enough;
            receipts.push(table::commit(&mut rows, batch, work, now)?);
            rows.close()?;
        }
        keys.log(&transaction, &meta)?;
        // It may draw on the reserve, since its sweep is what frees a store that is full of keys.
        if space != Space::None {
            keys.merge(&transaction, &mut meta)?;
        }

        // An idle poll changes nothing, and so costs no fsync.
        if transaction.total_changes() != changes_before
            || (Meta { now: stored.now, ..meta }) != stored
        {
            meta.write(&transaction)?;
        }
        transaction.commit()?;
        self.keys = keys;
        Ok(receipts)
    }
}
