//! The cases about who runs next: entities and lanes.

use std::time::Duration;

use hooklatch::State;
use hooklatch::store::Fence::{Dead, Leased};
use hooklatch::store::{Change, Claim, Receipt, Row, Scope, Update, Work};

use super::{Case, LONG, SHORT, set};

impl Case<'_> {
    /// Each event is a number, its entity's number, and its time.
    pub(super) fn about(&self, events: &[(u64, u64, Option<i64>)], claim: usize) -> Work {
        let event = |&(number, entity, time): &(u64, u64, Option<i64>)| {
            let scope = Scope { tenant: 0, entity: Some(self.key(u64::MAX - entity)), time };
            self.event(number).with_scope(scope)
        };
        Work { accepts: events.iter().map(event).collect(), ..self.accepts([], claim) }
    }

    fn of_tenant(&self, tenant: u64, numbers: impl IntoIterator<Item = u64>) -> Work {
        let mut work = self.accepts(numbers, 0);
        work.accepts.iter_mut().for_each(|event| event.scope.tenant = tenant << 2);
        work
    }

    /// Changes a running event, and claims in the same commit under the next token.
    async fn end(&self, number: u64, token: u64, change: Change) -> Receipt {
        let updates = vec![Update { key: self.key(number), fence: Leased(token), change }];
        self.commit(token + 1, LONG, Work { updates, ..self.accepts([], 100) }).await
    }
}

pub(super) fn numbers(rows: &[Row]) -> Vec<u64> {
    let number =
        |row: &Row| str::from_utf8(&row.payload.body).ok()?.strip_prefix("body ")?.parse().ok();
    rows.iter().map(|row| number(row).expect("a payload comes back unchanged")).collect()
}

pub(super) async fn an_entitys_events_run_one_at_a_time(
    case: Case<'_>,
    pass_short: impl AsyncFn(),
) {
    let events = [(1, 1, None), (2, 1, None), (3, 2, None), (1, 1, None), (4, 1, None)];
    let receipt = case.commit(1, SHORT, case.about(&events, 100)).await;
    assert_eq!(numbers(&receipt.claimed), [1, 3], "each entity has one running event");
    assert_eq!(
        (receipt.next_due, case.counts().await),
        (None, [2, 2, 0, 0]),
        "the others wait, and are not due"
    );
    case.applies(3, Leased(1), Change::Remove).await;
    case.commit(0, LONG, case.about(&[(5, 1, None)], 0)).await;

    pass_short().await;
    assert_eq!(numbers(&case.claim(2, LONG).await), [1], "a lapsed lease keeps its entity");
    assert!(
        !case.applies(1, Leased(1), Change::Remove).await && case.claim(9, LONG).await.is_empty(),
        "a stale lease frees nothing"
    );
    for (token, (ended, next)) in (2..).zip([(1, 2), (2, 4), (4, 5)]) {
        let claimed = case.end(ended, token, Change::Remove).await.claimed;
        assert_eq!(numbers(&claimed), [next], "the oldest is next, in the same commit");
    }
    case.end(5, 5, Change::Remove).await;
    let claimed =
        case.commit(7, LONG, case.about(&[(6, 1, None), (7, 2, None)], 100)).await.claimed;
    assert_eq!(numbers(&claimed), [6, 7], "an entity with no events is free");
}

pub(super) async fn a_retry_or_a_dead_letter_blocks_no_other(
    case: Case<'_>,
    pass_short: impl AsyncFn(),
) {
    case.commit(
        1,
        LONG,
        case.about(&[(1, 1, None), (2, 1, None), (3, 1, None), (4, 1, None)], 100),
    )
    .await;
    let claimed = case.end(1, 1, set(State::Dead, Duration::ZERO, Some("broken"))).await.claimed;
    assert_eq!(numbers(&claimed), [2], "a dead letter holds nothing");
    let claimed = case.end(2, 2, set(State::Waiting, SHORT, Some("later"))).await.claimed;
    assert_eq!(numbers(&claimed), [3], "nor does an event that waits for a retry");

    case.applies(1, Dead, set(State::Waiting, Duration::ZERO, None)).await;
    pass_short().await;
    assert_eq!(case.claim(9, LONG).await, [], "a retry and a replay wait for the running event");
    for (token, (ended, next)) in (3..).zip([(3, 1), (1, 2)]) {
        let claimed = case.end(ended, token, Change::Remove).await.claimed;
        assert_eq!(numbers(&claimed), [next], "and then go by when they were accepted");
    }
    let claimed =
        case.commit(6, LONG, Work { releases: vec![5], ..case.accepts([], 100) }).await.claimed;
    assert_eq!(numbers(&claimed), [4], "a release passes the entity on");
    assert_eq!(
        numbers(&case.end(4, 6, Change::Remove).await.claimed),
        [2],
        "and its event follows"
    );
}

pub(super) async fn an_event_is_stale_after_a_later_one_is_done(case: Case<'_>) {
    const TIME: i64 = 1_800_000_000_000_000_000;
    let stale = |receipt: Receipt| -> Vec<bool> {
        receipt.claimed.iter().map(|row| row.is_stale).collect()
    };
    let times = [Some(TIME + 9), Some(TIME), Some(TIME - 1), Some(TIME), None];
    let events: Vec<_> = (1..).zip(times).map(|(number, time)| (number, 1, time)).collect();
    assert_eq!(stale(case.commit(1, LONG, case.about(&events, 100)).await), [false]);
    let dead = set(State::Dead, Duration::ZERO, Some("broken"));
    assert_eq!(stale(case.end(1, 1, dead).await), [false], "a dead letter is not done");
    case.applies(1, Dead, Change::Remove).await;
    assert_eq!(
        stale(case.end(2, 2, Change::Remove).await),
        [true],
        "a nanosecond earlier is stale"
    );
    assert_eq!(stale(case.end(3, 3, Change::Remove).await), [false], "an equal time is not");
    assert_eq!(stale(case.end(4, 4, Change::Remove).await), [false], "nor is no time");
    case.end(5, 5, Change::Remove).await;
    let receipt =
        case.commit(7, LONG, case.about(&[(6, 1, Some(TIME - 1)), (7, 2, Some(0))], 100)).await;
    assert_eq!(
        stale(receipt),
        [true, false],
        "the latest time outlives the events, for its own entity"
    );
}

pub(super) async fn tenants_take_turns(case: Case<'_>) {
    let claim = async |events| {
        numbers(
            &case.commit(1, LONG, Work { claim: Claim::of(events), ..case.work() }).await.claimed,
        )
    };
    case.commit(0, LONG, case.of_tenant(1, 0..100)).await;
    assert_eq!(claim(10).await, Vec::from_iter(0..10), "a tenant alone gets all, oldest first");
    case.commit(0, LONG, case.of_tenant(2, [1000])).await;
    assert!(claim(3).await.contains(&1000), "one event does not wait for another tenant's backlog");

    case.commit(0, LONG, case.of_tenant(2, 1001..1100)).await;
    case.commit(0, LONG, case.accepts(2000..2100, 0)).await;
    let mut shares = [0; 3];
    for _ in 0..60 {
        shares[claim(1).await[0] as usize / 1000] += 1;
    }
    assert!(
        shares.iter().all(|share| (18..=22).contains(share)),
        "backlogs share evenly: {shares:?}"
    );
}

pub(super) async fn retries_and_first_attempts_take_turns(
    case: Case<'_>,
    pass_short: impl AsyncFn(),
) {
    for retries_first in [true, false] {
        let start = if retries_first { 0 } else { 1000 };
        let (retries, new) = (start..start + 100, start + 100..start + 200);
        case.commit(1, LONG, case.accepts(retries.clone(), 100)).await;
        let change = set(State::Waiting, Duration::ZERO, Some("later"));
        let update =
            |number| Update { key: case.key(number), fence: Leased(1), change: change.clone() };
        let mut works = [
            Work { updates: retries.clone().map(update).collect(), ..case.work() },
            case.accepts(new, 0),
        ];
        works.rotate_left((!retries_first).into());
        for work in works {
            case.commit(0, LONG, work).await;
            pass_short().await;
        }
        let claimed = numbers(&case.commit(2, LONG, case.accepts([], 40)).await.claimed);
        let share = claimed.iter().filter(|number| retries.contains(number)).count();
        assert!(
            (18..=22).contains(&share),
            "neither kind starves the other: {share} of 40 were retries"
        );
        assert_eq!(
            case.commit(3, LONG, case.accepts([], 1000)).await.claimed.len(),
            160,
            "the rest follow"
        );
    }
}
