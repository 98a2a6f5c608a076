//! The tests that every store must pass.

mod cases;
mod order;
mod repair;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hooklatch::store::{
    Batch, Change, Claim, Fence, NewEvent, Payload, Receipt, Row, Store, Update, Verdict, Work,
    partition_of,
};
use hooklatch::{Key, State, Stats};

/// Long enough not to pass during a case.
const LONG: Duration = Duration::from_secs(3600);
/// Short enough to wait for.
const SHORT: Duration = Duration::from_millis(50);

/// Checks `store` against the contract of [`Store`]. It checks no rule that is not stated there.
///
/// | Rules | Stated on |
/// |---|---|
/// | atomic commits, probes, exact bytes, endpoints apart, counts, listings | [`Store`] |
/// | the order of a commit's parts and of admission, releases, the backlog limit | [`Work`] |
/// | which events are leased, in what order, and how many bytes | [`Claim`] |
/// | lanes, entities, and which events are stale | [`Claim`], [`Row`] |
/// | history, replays and pauses | [`Keep`](hooklatch::store::Keep), [`NewEvent`], [`Work`] |
/// | what is a duplicate, and for how long | [`NewEvent`], [`Admission`](hooklatch::store::Admission) |
/// | when an update applies, what it does, and why it is refused | [`Fence`], [`Change`], [`Verdict`] |
///
/// `advance` must let the given time pass on the store's clock: move an injected clock, or pass
/// `tokio::time::sleep`. Each case uses an endpoint of its own, and leaves its events behind.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// hooklatch_testkit::check_store(&hooklatch::MemoryStore::new(), tokio::time::advance).await;
/// # }
/// ```
///
/// # Panics
///
/// Where the store breaks the contract. The message names the rule.
pub async fn check_store(store: &dyn Store, advance: impl AsyncFn(Duration)) {
    let pass_short = async || advance(2 * SHORT).await;
    let case = |name: &str| Case::new(store, name, store.partitions() - 1);
    for partition in 0..store.partitions() {
        cases::an_event_is_stored_once(Case::new(store, "once", partition)).await;
    }
    cases::duplicates_within_one_batch(case("batch")).await;
    cases::bytes_are_kept_as_they_are(case("{odd}:' \"]] %\u{1f980}")).await;
    cases::endpoints_are_apart(case("a"), case("a:marks")).await;
    cases::the_backlog_goes_first(case("order"), &pass_short).await;
    cases::a_claim_is_bounded_in_bytes(case("bytes")).await;
    cases::a_lease_is_released_by_its_token(case("release")).await;
    cases::a_lookup_stores_nothing(case("lookup")).await;
    cases::a_refusal_says_why(case("why")).await;
    cases::a_lease_excludes_and_renews(case("renew"), &pass_short).await;
    cases::a_stale_lease_is_fenced(case("stale"), &pass_short).await;
    cases::a_retry_waits(case("retry"), &pass_short).await;
    cases::dead_letters_stay(case("dead"), &pass_short).await;
    cases::keys_outlive_their_events(case("keys"), &pass_short).await;
    cases::a_full_store_refuses_and_drains(case("full")).await;
    cases::a_lost_reply_is_safe_to_repeat(case("lost"), &pass_short).await;
    cases::a_cancelled_commit_is_all_or_nothing(case("cancel")).await;
    cases::listing_pages(case("list")).await;
    cases::a_large_batch(case("large")).await;
    order::an_entitys_events_run_one_at_a_time(case("entity"), &pass_short).await;
    order::a_retry_or_a_dead_letter_blocks_no_other(case("blocks"), &pass_short).await;
    order::an_event_is_stale_after_a_later_one_is_done(case("latest")).await;
    order::tenants_take_turns(case("tenants")).await;
    order::retries_and_first_attempts_take_turns(case("lanes"), &pass_short).await;
    repair::a_finished_event_can_be_kept(case("keep"), &pass_short).await;
    repair::history_is_bounded(case("bound"), &pass_short).await;
    repair::a_kept_event_can_be_replayed(case("replay")).await;
    repair::a_paused_endpoint_accepts_and_does_not_run(case("pause")).await;
    repair::a_waiting_event_can_be_hastened_or_purged(case("hasten")).await;
}

/// One endpoint in one partition.
struct Case<'a> {
    store: &'a dyn Store,
    partition: usize,
    endpoint: Arc<str>,
    salt: u64,
}

impl<'a> Case<'a> {
    fn new(store: &'a dyn Store, name: &str, partition: usize) -> Self {
        let salt = RandomState::new().hash_one(name);
        Self { store, partition, endpoint: format!("{name}-{salt:x}").into(), salt }
    }

    fn key(&self, number: u64) -> Key {
        let mut random = fastrand::Rng::with_seed(self.salt ^ number);
        let mut keys = std::iter::repeat_with(|| Key(random.u128(..).to_be_bytes()));
        keys.find(|key| partition_of(*key, self.store.partitions()) == self.partition)
            .expect("the keys never end")
    }

    fn event(&self, number: u64) -> NewEvent {
        let payload = Payload {
            head: format!("head {number}").into(),
            body: format!("body {number}").into(),
        };
        NewEvent::new(self.key(number), LONG, payload)
    }

    fn work(&self) -> Work {
        Work { endpoint: self.endpoint.clone(), backlog_limit: u64::MAX, ..Work::default() }
    }

    fn accepts(&self, numbers: impl IntoIterator<Item = u64>, claim: usize) -> Work {
        Work {
            accepts: numbers.into_iter().map(|number| self.event(number)).collect(),
            claim: Claim::of(claim),
            ..self.work()
        }
    }

    async fn commit(&self, lease: u64, lease_time: Duration, work: Work) -> Receipt {
        let (updates, accepts) = (work.updates.len(), work.accepts.len());
        let batch = Arc::new(Batch { lease, lease_time, work: vec![work] });
        let mut receipts =
            self.store.commit(self.partition, batch).await.expect("a commit succeeds");
        assert_eq!(receipts.len(), 1, "each work has one receipt");
        let receipt = receipts.remove(0);
        assert_eq!(
            (receipt.verdicts.len(), receipt.admissions.len()),
            (updates, accepts),
            "each item has one result"
        );
        receipt
    }

    async fn claim(&self, lease: u64, lease_time: Duration) -> Vec<Row> {
        self.commit(lease, lease_time, Work { claim: Claim::of(100), ..self.work() }).await.claimed
    }

    async fn update(&self, number: u64, fence: Fence, change: Change) -> Verdict {
        let updates = vec![Update { key: self.key(number), fence, change }];
        self.commit(0, LONG, Work { updates, ..self.work() }).await.verdicts[0]
    }

    /// Whether the update is applied.
    async fn applies(&self, number: u64, fence: Fence, change: Change) -> bool {
        self.update(number, fence, change).await == Verdict::Applied
    }

    async fn get(&self, number: u64) -> Option<Row> {
        self.store
            .get(self.partition, &self.endpoint, self.key(number))
            .await
            .expect("a read succeeds")
    }

    async fn stats(&self) -> Stats {
        let all = self.store.stats(self.partition).await.expect("counting succeeds");
        all.into_iter().find(|stats| *stats.endpoint == *self.endpoint).unwrap_or_default()
    }

    /// Waiting, running, dead and done.
    async fn counts(&self) -> [u64; 4] {
        let stats = self.stats().await;
        [stats.waiting, stats.running, stats.dead, stats.done]
    }
}

fn set(state: State, delay: Duration, reason: Option<&str>) -> Change {
    Change::Set {
        state,
        delay,
        attempts: 1,
        lapses: 0,
        reason: reason.map(str::to_owned),
        head: None,
    }
}
