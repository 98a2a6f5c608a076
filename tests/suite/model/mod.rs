//! Random batches on every store, against a model that is too simple to be wrong.

mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hooklatch::store::{
    Batch, Change, Claim, Fence, NewEvent, Payload, Scope, Store, Update, Work,
};
use hooklatch::{Key, MemoryStore, PostgresStore, RedisStore, State};
use hooklatch_tests::postgres::Postgres;
use hooklatch_tests::redis::Server;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::rules::{BACKLOG_LIMIT, LEASE_HOURS, Model};
use crate::batches::Clock;
use crate::conformance::shift_redis_clock;

const KEYS: u8 = 10;

/// Time passes in even hours and delays are odd, so the seconds that a run takes change nothing.
fn hours(hours: u64) -> Duration {
    Duration::from_secs(hours * 3600)
}

#[derive(Clone, Debug)]
enum Step {
    /// Updates by key as (whether the fence is the current one, kind), accepts as (key, retention, time), a claim,
    /// and how many steps back the batch is whose leases it releases.
    Commit(BTreeMap<u8, (bool, Kind)>, Vec<(u8, u64, Option<i64>)>, usize, u64),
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
    let updates = btree_map(0..KEYS, (proptest::bool::weighted(0.8), kind), 0..8);
    let commit = (
        updates,
        vec(
            (
                0..KEYS,
                proptest::sample::select(vec![1, 3, 5, 99]),
                proptest::option::weighted(0.8, 0..4_i64),
            ),
            0..5,
        ),
        0..4_usize,
        1..16_u64,
    );
    let commit = commit
        .prop_map(|(updates, accepts, claim, back)| Step::Commit(updates, accepts, claim, back));
    vec(prop_oneof![6 => commit, 2 => Just(Step::PassTwoHours), 1 => Just(Step::Reopen)], 1..60)
}

impl Model {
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
                // Two tenants, each with three events about one entity and two about none.
                let event = |(index, retention, time): (u8, u64, Option<i64>)| {
                    let entity = (index < 6).then(|| key(KEYS + index % 2));
                    let scope =
                        Scope { tenant: u64::from(index % 2) << 2, entity, time: entity.and(time) };
                    NewEvent::new(key(index), hours(retention), payload.clone()).with_scope(scope)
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
                    ..Work::default()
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
