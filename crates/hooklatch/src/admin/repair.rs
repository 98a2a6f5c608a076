//! Replaying, hastening and purging events, and pausing an endpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hooklatch_providers::Key;
use http::uri::PathAndQuery;

use super::find::{PAGE_ROWS, Place};
use crate::event::{self, Event};
use crate::filter::Filter;
use crate::inbox::Inbox;
use crate::store::{
    Admission, Change, Fence, NewEvent, Payload, Row, Scope, State, StoreError, Update, Verdict,
    Work, in_time,
};

/// The keys that a verb is about. All are gathered before any is changed, or a replayed event could
/// fail again and be found anew. A fence then skips those that have moved on.
type Targets = BTreeMap<(Place, State), Vec<Key>>;

impl Inbox {
    /// Runs the dead and the kept events among `keys` again, under the same keys and with a fresh set
    /// of attempts. Returns how many there were.
    ///
    /// `path` replaces the stored path and query, for a route that has been renamed.
    pub async fn replay(
        &self,
        keys: &[Key],
        path: Option<PathAndQuery>,
    ) -> Result<usize, StoreError> {
        self.replay_targets(self.locate(keys).await?, path).await
    }

    /// The same for all dead and kept events that match `filter`.
    pub async fn replay_all(
        &self,
        filter: &Filter,
        path: Option<PathAndQuery>,
    ) -> Result<usize, StoreError> {
        self.replay_targets(self.gather(filter).await?, path).await
    }

    /// Makes the waiting events that match `filter` due now, and returns how many there were.
    pub async fn run_now(&self, filter: &Filter) -> Result<usize, StoreError> {
        self.change(self.gather(filter).await?, &[State::Waiting], Change::Hasten).await
    }

    /// Deletes the dead letters among `keys` for good, and returns how many there were.
    ///
    /// A key is remembered for the rest of its retention, so a resend is still a duplicate.
    pub async fn purge(&self, keys: &[Key]) -> Result<usize, StoreError> {
        self.change(self.locate(keys).await?, &[State::Dead], Change::Remove).await
    }

    /// Deletes all events that match `filter` and are not running, and returns how many there were.
    /// **A waiting event is then never handled.**
    pub async fn purge_all(&self, filter: &Filter) -> Result<usize, StoreError> {
        let states = [State::Waiting, State::Dead, State::Done];
        self.change(self.gather(filter).await?, &states, Change::Remove).await
    }

    /// Starts no more of this endpoint's handlers on any replica, also after a restart. Those that
    /// run may finish, and events are still acked and stored.
    pub async fn pause(&self, endpoint: &str) -> Result<(), StoreError> {
        self.set_paused(endpoint, true).await
    }

    /// Ends a [pause](Self::pause), within a second on all replicas.
    pub async fn resume(&self, endpoint: &str) -> Result<(), StoreError> {
        self.set_paused(endpoint, false).await
    }

    async fn set_paused(&self, endpoint: &str, is_paused: bool) -> Result<(), StoreError> {
        let work = Work { endpoint: endpoint.into(), pause: Some(is_paused), ..Work::default() };
        let commits =
            self.writer.partitions().map(|partition| self.writer.repair(partition, work.clone()));
        futures_util::future::join_all(commits)
            .await
            .into_iter()
            .try_for_each(|receipt| receipt.map(drop))
    }

    async fn gather(&self, filter: &Filter) -> Result<Targets, StoreError> {
        let (mut targets, mut kept) = (Targets::new(), BTreeSet::new());
        let add = |place, record: crate::record::Record| {
            // History can hold a key twice, if it came again after its retention.
            if record.state != State::Done || kept.insert(record.event.key()) {
                targets.entry((place, record.state)).or_default().push(record.event.key());
            }
        };
        self.visit_all(filter, add).await.map(|()| targets)
    }

    async fn locate(&self, keys: &[Key]) -> Result<Targets, StoreError> {
        // Reading the dead letters is quicker than looking for many keys one by one.
        let mut left = BTreeSet::from_iter(keys.iter().copied());
        let mut targets =
            if left.len() > 100 { self.gather(&Filter::default()).await? } else { Targets::new() };
        targets.values_mut().for_each(|dead| dead.retain(|key| left.remove(key)));
        for key in left {
            if let Some((place, row)) = self.find(key).await? {
                targets.entry((place, row.state)).or_default().push(key);
            }
        }
        Ok(targets)
    }

    async fn change(
        &self,
        targets: Targets,
        states: &[State],
        change: Change,
    ) -> Result<usize, StoreError> {
        let mut changed = 0;
        for ((place, state), keys) in
            targets.iter().filter(|((_, state), _)| states.contains(state))
        {
            for keys in keys.chunks(PAGE_ROWS) {
                let fence = match state {
                    State::Waiting => Fence::Waiting,
                    State::Done => Fence::Done,
                    _ => Fence::Dead,
                };
                let updates =
                    keys.iter().map(|key| Update { key: *key, fence, change: change.clone() });
                changed += self.commit(place, updates.collect(), Vec::new()).await?;
            }
        }
        Ok(changed)
    }

    async fn replay_targets(
        &self,
        mut targets: Targets,
        path: Option<PathAndQuery>,
    ) -> Result<usize, StoreError> {
        let revive = |head| Change::Set {
            state: State::Waiting,
            delay: Duration::ZERO,
            attempts: 0,
            lapses: 0,
            reason: None,
            head,
        };
        let moved = |row: &Row| event::with_path(&row.payload.head, path.as_ref()?.as_str());
        let mut replayed = 0;
        for ((place, state), keys) in
            targets.iter_mut().filter(|((_, state), _)| *state >= State::Dead)
        {
            let (mut updates, mut accepts, mut bytes) = (Vec::new(), Vec::new(), 0);
            // The oldest goes first, and history is found latest first.
            if *state == State::Done {
                keys.reverse();
            }
            for key in keys.iter().copied() {
                let needs_row = *state == State::Done || path.is_some();
                let row = match needs_row {
                    true => {
                        in_time(self.writer.store.get(place.partition, &place.endpoint, key))
                            .await?
                    }
                    false => None,
                };
                match row {
                    Some(row) if *state == State::Done && row.state == State::Done => {
                        bytes += row.payload.size();
                        let head = moved(&row).unwrap_or(row.payload.head);
                        let event = Event::stored(place.endpoint.clone(), key, 0, &head);
                        let payload = Payload {
                            head: event.head.with_attempt(&row.note).unwrap_or(head),
                            body: row.payload.body,
                        };
                        accepts.push(NewEvent::replay(key, payload).with_scope(Scope::of(&event)));
                    }
                    _ if *state == State::Done => {}
                    row => updates.push(Update {
                        key,
                        fence: Fence::Dead,
                        change: revive(row.as_ref().and_then(moved)),
                    }),
                }
                if updates.len() >= PAGE_ROWS || accepts.len() >= 100 || bytes >= 4 << 20 {
                    replayed += self
                        .commit(place, std::mem::take(&mut updates), std::mem::take(&mut accepts))
                        .await?;
                    bytes = 0;
                }
            }
            replayed += self.commit(place, updates, accepts).await?;
        }
        Ok(replayed)
    }

    /// Returns how many of them took effect.
    async fn commit(
        &self,
        place: &Place,
        updates: Vec<Update>,
        accepts: Vec<NewEvent>,
    ) -> Result<usize, StoreError> {
        let work = Work {
            endpoint: place.endpoint.clone(),
            updates,
            accepts,
            backlog_limit: u64::MAX,
            ..Work::default()
        };
        let receipt = self.writer.repair(place.partition, work).await?;
        let applied = receipt.verdicts.iter().filter(|verdict| **verdict == Verdict::Applied);
        Ok(applied.count()
            + receipt.admissions.iter().filter(|admission| **admission == Admission::New).count())
    }
}
