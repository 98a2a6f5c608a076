//! A store that is too simple to be wrong. Where the contract leaves a choice, it checks the real
//! store's and then follows it. Times are in hours.

use std::collections::BTreeMap;

use hooklatch::store::{
    Admission, Batch, Change, Fence, NewEvent, Payload, Receipt, Row, Scope, Update, Verdict,
};
use hooklatch::{Key, State};

pub const BACKLOG_LIMIT: usize = 7;
pub const LEASE_HOURS: u64 = 3;

#[derive(Clone, Debug)]
pub struct Modelled {
    pub state: State,
    due: u64,
    pub lease: u64,
    pub attempts: u32,
    pub lapses: u32,
    pub reason: Option<String>,
    pub payload: Payload,
    scope: Scope,
    arrival: u64,
    standing: Standing,
}

/// Of a waiting event.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    NotDue,
    Parked,
    /// In its tenant's first lane, since this moment.
    New(u64),
    /// In the third.
    Unparked(u64),
    /// In the second. Several about one entity may be, of which the store has let one through.
    Again,
}

/// A tenant, and one of its lanes.
type Lane = (u64, u8);

#[derive(Default)]
pub struct Model {
    pub now: u64,
    pub events: BTreeMap<Key, Modelled>,
    pub done: u64,
    expiries: BTreeMap<Key, u64>,
    /// The scope of each event that is done, and when its key expires.
    finished: Vec<(Scope, u64)>,
    moment: u64,
    /// How often the first lane has waited while the second was served.
    passed: BTreeMap<(Lane, Lane), u32>,
}

impl Modelled {
    fn lane(&self) -> Option<Lane> {
        match self.standing {
            _ if self.state != State::Waiting => None,
            Standing::New(_) => Some((self.scope.tenant, 1)),
            Standing::Unparked(_) => Some((self.scope.tenant, 3)),
            Standing::Again => Some((self.scope.tenant, 2)),
            Standing::NotDue | Standing::Parked => None,
        }
    }
}

impl Model {
    pub fn check(&mut self, batch: &Batch, receipt: &Receipt) {
        let work = &batch.work[0];
        self.moment += 1;
        for key in
            self.keys(|event| event.state == State::Running && work.releases.contains(&event.lease))
        {
            self.hand_over(key);
            let event = self.events.get_mut(&key).unwrap();
            (event.state, event.due, event.standing) = (State::Waiting, self.now, Standing::NotDue);
            event.attempts -= 1;
        }
        let verdicts: Vec<Verdict> =
            work.updates.iter().map(|update| self.update(update)).collect();
        assert_eq!(receipt.verdicts, verdicts);

        if work.claim.is_open() {
            self.line_up();
        }
        let (mut claimed, mut left) = (receipt.claimed.iter(), work.claim.events);
        while left > 0
            && (self.first_lapse().is_some()
                || self.events.values().any(|event| event.lane().is_some()))
        {
            let row = claimed.next().expect("a stored event could have been claimed");
            self.check_choice(row.key);
            self.lease(row, batch);
            left -= 1;
        }
        for (event, admission) in work.accepts.iter().zip(&receipt.admissions) {
            assert_eq!(*admission, self.accept(event));
            if *admission == Admission::New && left > 0 && self.events[&event.key].lane().is_some()
            {
                self.lease(
                    claimed
                        .next()
                        .filter(|row| row.key == event.key)
                        .expect("a new event is leased"),
                    batch,
                );
                left -= 1;
            }
        }
        assert_eq!(claimed.next(), None);

        let waiting = self.events.values().filter(|event| event.state == State::Waiting);
        let unparked = waiting.filter(|event| event.standing != Standing::Parked);
        let next_due = unparked.map(|event| event.due.saturating_sub(self.now)).min();
        assert_eq!(receipt.next_due.map(|delay| (delay.as_secs() + 1800) / 3600), next_due);
    }

    pub fn count(&self, state: State) -> usize {
        self.keys(|event| event.state == state).len()
    }

    fn keys(&self, is_wanted: impl Fn(&Modelled) -> bool) -> Vec<Key> {
        self.events.iter().filter(|(_, event)| is_wanted(event)).map(|(key, _)| *key).collect()
    }

    fn is_held(&self, entity: Option<Key>) -> bool {
        let holds = |event: &Modelled| event.state == State::Running || event.lane().is_some();
        entity.is_some()
            && self.events.values().any(|event| event.scope.entity == entity && holds(event))
    }

    fn hand_over(&mut self, key: Key) {
        let entity = self.events[&key].scope.entity;
        let parked = self.events.values_mut().filter(|event| event.standing == Standing::Parked);
        if let Some(next) =
            parked.filter(|event| event.scope.entity == entity).min_by_key(|event| event.arrival)
        {
            next.standing = Standing::Unparked(self.moment);
        }
    }

    fn update(&mut self, update: &Update) -> Verdict {
        let Some(event) = self.events.get(&update.key) else { return Verdict::Gone };
        let (was_running, scope) = (event.state == State::Running, event.scope);
        let fence = match event.state {
            State::Running => Some(Fence::Leased(event.lease)),
            State::Dead => Some(Fence::Dead),
            _ => None,
        };
        if fence != Some(update.fence) {
            return Verdict::Taken;
        }
        if was_running && update.change != Change::Renew {
            self.hand_over(update.key);
        }
        let event = self.events.get_mut(&update.key).unwrap();
        match update.change.clone() {
            Change::Set { state, delay, attempts, lapses, reason, head } => {
                (event.state, event.due) = (state, self.now + delay.as_secs() / 3600);
                (event.attempts, event.lapses, event.standing) =
                    (attempts, lapses, Standing::NotDue);
                event.reason = reason.or(event.reason.take());
                event.payload.head = head.unwrap_or(event.payload.head.clone());
            }
            Change::Renew => event.due = self.now + LEASE_HOURS,
            _ => {
                self.done += u64::from(was_running);
                self.finished.extend(was_running.then(|| (scope, self.expiries[&update.key])));
                self.events.remove(&update.key);
            }
        }
        Verdict::Applied
    }

    fn line_up(&mut self) {
        let is_due = |event: &Modelled| event.standing == Standing::NotDue && event.due <= self.now;
        let due = self.keys(|event| event.state == State::Waiting && is_due(event));
        let held: Vec<bool> =
            due.iter().map(|key| self.is_held(self.events[key].scope.entity)).collect();
        for (key, is_held) in due.iter().zip(held) {
            self.events.get_mut(key).unwrap().standing =
                if is_held { Standing::Parked } else { Standing::Again };
        }
    }

    fn first_lapse(&self) -> Option<u64> {
        let running = self.events.values().filter(|event| event.state == State::Running);
        running.map(|event| event.due).min().filter(|due| *due <= self.now)
    }

    fn check_choice(&mut self, key: Key) {
        let chosen = &self.events[&key];
        if let Some(due) = self.first_lapse() {
            return assert_eq!(
                (chosen.state, chosen.due),
                (State::Running, due),
                "lapsed leases go first"
            );
        }
        let lane = chosen.lane().expect("only an event that holds its entity is claimed");
        let mut lanes: Vec<Lane> = self.events.values().filter_map(Modelled::lane).collect();
        lanes.sort();
        lanes.dedup();
        for other in self.events.values().filter(|other| other.lane() == Some(lane)) {
            if let (Standing::New(ours), Standing::New(theirs))
            | (Standing::Unparked(ours), Standing::Unparked(theirs)) =
                (chosen.standing, other.standing)
            {
                assert!(ours <= theirs, "new events go oldest first");
            }
        }
        self.passed.retain(|(waiting, _), _| *waiting != lane && lanes.contains(waiting));
        for waiting in lanes.into_iter().filter(|waiting| *waiting != lane) {
            let count = self.passed.entry((waiting, lane)).or_default();
            *count += 1;
            assert!(*count < 3, "{lane:?} was served three times while {waiting:?} waited");
        }
    }

    fn lease(&mut self, row: &Row, batch: &Batch) {
        let event = self.events.get_mut(&row.key).unwrap();
        event.lapses += u32::from(event.state == State::Running);
        (event.state, event.due, event.lease) =
            (State::Running, self.now + LEASE_HOURS, batch.lease);
        (event.attempts, event.standing) = (event.attempts + 1, Standing::NotDue);
        assert_eq!(
            (row.attempts, row.lapses, &row.reason, &row.payload),
            (event.attempts, event.lapses, &event.reason, &event.payload)
        );
        let Scope { entity, time, .. } = event.scope;
        let is_later = |done: &Scope| time.is_some() && done.entity == entity && done.time > time;
        let known_until =
            self.finished.iter().filter(|(done, _)| is_later(done)).map(|(_, until)| *until).max();
        match known_until {
            Some(until) => assert!(row.is_stale || until <= self.now, "a later event is done"),
            None => assert!(!row.is_stale, "no later event is done"),
        }
        for other in self
            .events
            .values_mut()
            .filter(|other| entity.is_some() && other.scope.entity == entity)
        {
            if other.standing == Standing::Again {
                other.standing = Standing::Parked;
            }
        }
    }

    fn accept(&mut self, event: &NewEvent) -> Admission {
        if self.events.contains_key(&event.key) || self.expiries.get(&event.key) > Some(&self.now) {
            return Admission::Duplicate;
        }
        if self.count(State::Waiting) + self.count(State::Running) >= BACKLOG_LIMIT {
            return Admission::Full;
        }
        self.expiries.insert(event.key, self.now + event.retention.as_secs() / 3600);
        self.moment += 1;
        let modelled = Modelled {
            state: State::Waiting,
            due: self.now,
            lease: 0,
            attempts: 0,
            lapses: 0,
            reason: None,
            payload: event.payload.clone(),
            scope: event.scope,
            arrival: self.moment,
            standing: if self.is_held(event.scope.entity) {
                Standing::Parked
            } else {
                Standing::New(self.moment)
            },
        };
        self.events.insert(event.key, modelled);
        Admission::New
    }
}
