//! Random batches on every store, against a model that is too simple to be wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hooklatch::store::{
    Admission, Batch, Change, Claim, Fence, NewEvent, Payload, Receipt, Store, Update, Verdict,
    Work,
};
use hooklatch::{Key, MemoryStore, PostgresStore, RedisStore, State};
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::redis::Server;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::batches::Clock;
use crate::conformance::shift_redis_clock;

const KEYS: u8 = 6;
const BACKLOG_LIMIT: usize = 4;
const LEASE_HOURS: u64 = 3;

/// Time passes in even hours and delays are odd, so the seconds that a run takes change nothing.
fn hours(hours: u64) -> Duration {
    Duration::from_secs(hours * 3600)
}

#[derive(Clone, Debug)]
enum Step {
    /// Updates by key as (whether the fence is the current one, kind), accepts as (key, retention), a claim,
    /// and how many steps back the batch is whose leases it releases.
    Commit(BTreeMap<u8, (bool, Kind)>, Vec<(u8, u64)>, usize, u64),
    PassTwoHours,
    Reopen,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Renew,
    Finish,
    Retry(u64),
    Fail,
    Replay,
    Purge,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Kind::*;
    let kind = proptest::sample::select(vec![
        Renew,
        Finish,
        Finish,
        Retry(0),
        Retry(1),
        Retry(5),
        Fail,
        Fail,
        Replay,
        Purge,
    ]);
    let updates = btree_map(0..KEYS, (proptest::bool::weighted(0.8), kind), 0..4);
    let commit = (
        updates,
        vec((0..KEYS, proptest::sample::select(vec![1, 3, 5, 99])), 0..4),
        0..4_usize,
        1..16_u64,
    );
    let commit = commit
        .prop_map(|(updates, accepts, claim, back)| Step::Commit(updates, accepts, claim, back));
    vec(prop_oneof![6 => commit, 2 => Just(Step::PassTwoHours), 1 => Just(Step::Reopen)], 1..40)
}

#[derive(Clone, Debug)]
struct Modelled {
    state: State,
    due: u64,
    lease: u64,
    attempts: u32,
    lapses: u32,
    reason: Option<String>,
    payload: Payload,
}

#[derive(Default)]
struct Model {
    now: u64,
    events: BTreeMap<Key, Modelled>,
    expiries: BTreeMap<Key, u64>,
    done: u64,
}

impl Model {
    fn update(&mut self, update: &Update) -> Verdict {
        let Some(event) = self.events.get_mut(&update.key) else { return Verdict::Gone };
        let fence = match event.state {
            State::Running => Some(Fence::Leased(event.lease)),
            State::Dead => Some(Fence::Dead),
            _ => None,
        };
        if fence != Some(update.fence) {
            return Verdict::Taken;
        }
        match update.change.clone() {
            Change::Set { state, delay, attempts, lapses, reason, head } => {
                (event.state, event.due, event.attempts, event.lapses) =
                    (state, self.now + delay.as_secs() / 3600, attempts, lapses);
                event.reason = reason.or(event.reason.take());
                event.payload.head = head.unwrap_or(event.payload.head.clone());
            }
            Change::Renew => event.due = self.now + LEASE_HOURS,
            _ => {
                self.done += u64::from(event.state == State::Running);
                self.events.remove(&update.key);
            }
        }
        Verdict::Applied
    }

    fn accept(&mut self, event: &NewEvent) -> Admission {
        if self.events.contains_key(&event.key) || self.expiries.get(&event.key) > Some(&self.now) {
            return Admission::Duplicate;
        }
        if self.count(State::Waiting) + self.count(State::Running) >= BACKLOG_LIMIT {
            return Admission::Full;
        }
        self.expiries.insert(event.key, self.now + event.retention.as_secs() / 3600);
        let payload = event.payload.clone();
        self.events.insert(
            event.key,
            Modelled {
                state: State::Waiting,
                due: self.now,
                lease: 0,
                attempts: 0,
                lapses: 0,
                reason: None,
                payload,
            },
        );
        Admission::New
    }

    /// Among equals the store may claim any, so the model checks its choice and then follows it.
    fn check(&mut self, batch: &Batch, receipt: &Receipt) {
        let work = &batch.work[0];
        for event in self.events.values_mut() {
            if event.state == State::Running && work.releases.contains(&event.lease) {
                (event.state, event.due) = (State::Waiting, self.now);
                event.attempts -= 1;
            }
        }
        assert_eq!(
            receipt.verdicts,
            work.updates.iter().map(|update| self.update(update)).collect::<Vec<_>>()
        );
        let older: Vec<Key> = self.events.keys().copied().collect();
        assert_eq!(
            receipt.admissions,
            work.accepts.iter().map(|event| self.accept(event)).collect::<Vec<_>>()
        );

        let rank = |key: &Key| {
            let event = &self.events[key];
            (event.state != State::Dead && event.due <= self.now).then_some((
                !older.contains(key),
                event.state == State::Waiting,
                event.due,
            ))
        };
        let mut best: Vec<_> = self.events.keys().filter_map(rank).map(Some).collect();
        best.sort();
        best.truncate(work.claim.events);
        assert_eq!(receipt.claimed.iter().map(|row| rank(&row.key)).collect::<Vec<_>>(), best);

        for row in &receipt.claimed {
            let event = self.events.get_mut(&row.key).unwrap();
            event.lapses += u32::from(event.state == State::Running);
            (event.state, event.due, event.lease, event.attempts) =
                (State::Running, self.now + LEASE_HOURS, batch.lease, event.attempts + 1);
            assert_eq!(
                (row.attempts, row.lapses, &row.reason, &row.payload),
                (event.attempts, event.lapses, &event.reason, &event.payload)
            );
        }
        let waiting = self.events.values().filter(|event| event.state == State::Waiting);
        let next_due = waiting.map(|event| event.due.saturating_sub(self.now)).min();
        assert_eq!(receipt.next_due.map(|delay| (delay.as_secs() + 1800) / 3600), next_due);
    }

    fn count(&self, state: State) -> usize {
        self.events.values().filter(|event| event.state == state).count()
    }

    fn plan(&self, key: Key, is_current: bool, kind: Kind, number: u64) -> Update {
        let held = self.events.get(&key).map_or(0, |event| event.lease) + u64::from(!is_current);
        let set = |state, delay, reason: Option<String>, head| Change::Set {
            state,
            delay: hours(delay),
            attempts: number as u32,
            lapses: number as u32 % 3,
            reason,
            head,
        };
        let (lease, change) = match kind {
            Kind::Renew => (Some(held), Change::Renew),
            Kind::Finish => (Some(held), Change::Remove),
            Kind::Retry(delay) => {
                (Some(held), set(State::Waiting, delay, Some(format!("retry {number}")), None))
            }
            Kind::Fail => (Some(held), set(State::Dead, 0, Some(format!("dead {number}")), None)),
            Kind::Replay => (
                None,
                set(State::Waiting, 0, None, is_current.then(|| format!("moved {number}").into())),
            ),
            Kind::Purge => (None, Change::Remove),
        };
        Update { key, fence: lease.map_or(Fence::Dead, Fence::Leased), change }
    }
}

async fn run(
    steps: Vec<Step>,
    open: &impl AsyncFn() -> Box<dyn Store>,
    advance: &impl AsyncFn(Duration),
) {
    // Runs share a store, under an endpoint and keys of their own.
    let salt = fastrand::u128(..);
    let key = |index: u8| {
        Key(fastrand::Rng::with_seed(salt as u64 + u64::from(index)).u128(..).to_be_bytes())
    };
    let (endpoint, mut model, mut store): (Arc<str>, _, _) =
        (salt.to_string().into(), Model::default(), open().await);
    for (number, step) in (1_u64..).zip(steps) {
        match step {
            Step::Reopen => store = open().await,
            Step::PassTwoHours => (model.now += 2, advance(hours(2)).await).1,
            Step::Commit(updates, accepts, claim, back) => {
                let payload = Payload {
                    head: format!("head {number}").into(),
                    body: format!("body {number}").into(),
                };
                let event = |(index, retention)| {
                    NewEvent::new(key(index), hours(retention), payload.clone())
                };
                let work = Work {
                    endpoint: endpoint.clone(),
                    updates: updates
                        .into_iter()
                        .map(|(index, (is_current, kind))| {
                            model.plan(key(index), is_current, kind, number)
                        })
                        .collect(),
                    accepts: accepts.into_iter().map(event).collect(),
                    backlog_limit: BACKLOG_LIMIT as u64,
                    claim: Claim::of(claim),
                    releases: Vec::from_iter((back < 3).then(|| number.saturating_sub(back))),
                };
                let batch = Arc::new(Batch {
                    lease: number,
                    lease_time: hours(LEASE_HOURS),
                    work: vec![work],
                });
                model.check(&batch, &store.commit(0, batch.clone()).await.unwrap()[0]);
            }
        }
        // A read can change how a store keeps a row, so most steps follow each other without one.
        for key in (0..KEYS).map(key).filter(|_| number % 5 == 0) {
            let row = store
                .get(0, &endpoint, key)
                .await
                .unwrap()
                .map(|row| (row.state, row.attempts, row.lapses, row.reason, row.payload));
            assert_eq!(
                row,
                model.events.get(&key).cloned().map(|row| (
                    row.state,
                    row.attempts,
                    row.lapses,
                    row.reason,
                    row.payload
                ))
            );
        }
    }
    let stats = store
        .stats(0)
        .await
        .unwrap()
        .into_iter()
        .find(|stats| *stats.endpoint == *endpoint)
        .unwrap_or_default();
    assert_eq!((stats.done, stats.oldest_waiting.is_some()), (model.done, stats.waiting > 0));
    for (state, count) in [
        (State::Waiting, stats.waiting),
        (State::Running, stats.running),
        (State::Dead, stats.dead),
    ] {
        let listed = store.list(0, &endpoint, state, None, 100).await.unwrap().len();
        assert_eq!([count as usize, listed], [model.count(state); 2]);
    }
}

fn check(is_paused: bool, open: impl AsyncFn() -> Box<dyn Store>, advance: impl AsyncFn(Duration)) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(is_paused)
        .build()
        .unwrap();
    let config = Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&steps(), |steps| {
        runtime.block_on(run(steps, &open, &advance));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn memory() {
    let store = std::sync::LazyLock::new(MemoryStore::new);
    check(true, async || Box::new(store.clone()) as _, tokio::time::advance);
}

#[test]
fn sqlite() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), Clock::new());
    check(
        false,
        async || Box::new(clock.sqlite(&directory).await) as _,
        async |time| clock.advance(time),
    );
}

#[test]
#[ignore = "needs redis-server"]
fn redis() {
    let server = tokio::runtime::Runtime::new().unwrap().block_on(Server::start(""));
    let open = async || Box::new(RedisStore::connect(&server.url(), "model").await.unwrap()) as _;
    check(false, open, async |time| shift_redis_clock([&server], time.as_millis() as i64));
}

#[test]
#[ignore = "needs Postgres"]
fn postgres() {
    let server = tokio::runtime::Runtime::new().unwrap().block_on(Postgres::start(""));
    // The store keeps nothing in the process, so one is as good as a new one.
    let (store, ahead) = (tokio::sync::OnceCell::new(), std::cell::Cell::new(0));
    let connect = async || PostgresStore::connect(&server.url(), "model").await.unwrap();
    let advance = async |time: Duration| {
        ahead.update(|ahead| ahead + time.as_millis() as i64);
        server.set_clock("model", ahead.get()).await;
    };
    check(false, async || Box::new(store.get_or_init(connect).await.clone()) as _, advance);
}
