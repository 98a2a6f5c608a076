//! The order of a commit, for the stores that run it in this process.

use hooklatch_providers::Key;

use super::batch::{Admission, Batch, Claim, Fence, NewEvent, Receipt, Update, Verdict, Work};
use super::clock::between;
use super::row::{Row, State};

/// A row, and where its store keeps it. Its payload may be left empty.
pub(super) type Found<T> = (<T as Table>::Id, Row);

/// One endpoint's rows, inside a transaction. It stores what it is told, and decides nothing.
pub(super) trait Table {
    type Id: Copy;
    type Error;

    fn count(&self, state: State) -> u64;
    fn knows(&mut self, event: &NewEvent) -> Result<bool, Self::Error>;
    fn has_space_for(&self, event: &NewEvent) -> bool;
    fn find(&mut self, key: Key) -> Result<Option<Found<Self>>, Self::Error>;
    /// Up to `limit` rows that are due by `time`, the earliest first.
    fn due(
        &mut self,
        state: State,
        time: i64,
        limit: usize,
    ) -> Result<Vec<Found<Self>>, Self::Error>;
    /// When the first waiting row is due.
    fn next_due(&mut self) -> Result<Option<i64>, Self::Error>;
    /// Reads the payload, if `find` and `due` leave it empty.
    fn load(&mut self, id: Self::Id, row: &mut Row) -> Result<(), Self::Error>;
    /// Stores `row`, and remembers its key for the retention of `event`.
    fn insert(&mut self, event: &NewEvent, row: &Row) -> Result<(), Self::Error>;
    /// Overwrites a row that `was` in that state. A part of the payload that is empty stays.
    fn write(&mut self, id: Self::Id, was: State, row: &Row) -> Result<(), Self::Error>;
    /// Deletes a row, and counts it as done if it `was` running.
    fn remove(&mut self, id: Self::Id, was: State) -> Result<(), Self::Error>;
}

/// Applies `work`, a part of `batch`, at the time `now`.
pub(super) fn commit<T: Table>(
    table: &mut T,
    batch: &Batch,
    work: &Work,
    now: i64,
) -> Result<Receipt, T::Error> {
    let mut commit = Commit { table, batch, now, claim: work.claim, claimed: Vec::new() };
    commit.release(&work.releases)?;
    let verdicts = work.updates.iter().map(|update| commit.update(update));
    let verdicts = verdicts.collect::<Result<_, _>>()?;
    if !work.claim.skips_lapsed {
        commit.claim_stored(State::Running)?;
    }
    commit.claim_stored(State::Waiting)?;
    let admissions = work.accepts.iter().map(|event| commit.accept(event, work.backlog_limit));
    let admissions = admissions.collect::<Result<_, _>>()?;

    let claimed = commit.claimed;
    let next_due = if table.count(State::Waiting) > 0 { table.next_due()? } else { None };
    Ok(Receipt { verdicts, admissions, claimed, next_due: next_due.map(|due| between(now, due)) })
}

struct Commit<'a, T> {
    table: &'a mut T,
    batch: &'a Batch,
    now: i64,
    /// What is left of the claim.
    claim: Claim,
    claimed: Vec<Row>,
}

impl<T: Table> Commit<'_, T> {
    fn release(&mut self, tokens: &[u64]) -> Result<(), T::Error> {
        if tokens.is_empty() {
            return Ok(());
        }
        for (id, mut row) in self.table.due(State::Running, i64::MAX, usize::MAX)? {
            if tokens.iter().any(|token| row.is_within(Fence::Leased(*token))) {
                row.release(self.now);
                self.table.write(id, State::Running, &row)?;
            }
        }
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<Verdict, T::Error> {
        let Some((id, row)) = self.table.find(update.key)? else { return Ok(Verdict::Gone) };
        if !row.is_within(update.fence) {
            return Ok(Verdict::Taken);
        }
        let was = row.state;
        match row.apply(&update.change, self.batch, self.now) {
            Some(row) => self.table.write(id, was, &row)?,
            None => self.table.remove(id, was)?,
        }
        Ok(Verdict::Applied)
    }

    fn claim_stored(&mut self, state: State) -> Result<(), T::Error> {
        if !self.claim.is_open() || self.table.count(state) == 0 {
            return Ok(());
        }
        for (id, mut row) in self.table.due(state, self.now, self.claim.events)? {
            if !self.claim.is_open() {
                break;
            }
            row.claim(self.batch, self.now);
            self.table.write(id, state, &row)?;
            self.table.load(id, &mut row)?;
            self.claim.spend(&row.payload);
            self.claimed.push(row);
        }
        Ok(())
    }

    fn accept(&mut self, event: &NewEvent, backlog_limit: u64) -> Result<Admission, T::Error> {
        if self.table.knows(event)? {
            return Ok(Admission::Duplicate);
        }
        let backlog = self.table.count(State::Waiting) + self.table.count(State::Running);
        if event.is_lookup || backlog >= backlog_limit || !self.table.has_space_for(event) {
            return Ok(Admission::Full);
        }
        let mut row = Row::new(event.key, event.payload.clone(), self.now);
        // Leasing it as it is written saves the common event a second write.
        let is_leased = self.claim.is_open();
        if is_leased {
            row.claim(self.batch, self.now);
            self.claim.spend(&row.payload);
        }
        self.table.insert(event, &row)?;
        self.claimed.extend(is_leased.then_some(row));
        Ok(Admission::New)
    }
}
