use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hooklatch::store::Admission::{Duplicate, Full, New};
use hooklatch::store::Fence::{Dead, Leased};
use hooklatch::store::Verdict::{Applied, Gone, Taken};
use hooklatch::store::{Batch, Change, Claim, NewEvent, Payload, Row, Update, Work};
use hooklatch::{Key, State};

use super::{Case, LONG, SHORT, set};

fn keys(rows: &[Row]) -> BTreeSet<Key> {
    rows.iter().map(|row| row.key).collect()
}

pub(super) async fn an_event_is_stored_once(case: Case<'_>) {
    assert_eq!(case.store.probe(case.partition).await, Ok(()), "a healthy store passes the probe");
    let receipt = case.commit(1, LONG, case.accepts([1], 0)).await;
    assert_eq!(
        (receipt.admissions, receipt.next_due),
        (vec![New], Some(Duration::ZERO)),
        "a new event is due at once"
    );
    assert_eq!(case.counts().await, [1, 0, 0, 0], "it waits");
    assert_eq!(
        case.commit(2, LONG, case.accepts([1], 0)).await.admissions,
        [Duplicate],
        "a waiting event is known"
    );

    let claimed = case.claim(3, LONG).await;
    assert_eq!(
        claimed,
        [case.get(1).await.expect("a running event can be read")],
        "a claim returns the stored row"
    );
    assert_eq!(
        (claimed[0].attempts, claimed[0].lapses, &claimed[0].payload),
        (1, 0, &case.event(1).payload)
    );
    assert!(case.applies(1, Leased(3), Change::Remove).await, "the holder of the lease can finish");
    assert_eq!(
        (case.get(1).await, case.counts().await),
        (None, [0, 0, 0, 1]),
        "a finished event is deleted and counted"
    );
    assert_eq!(
        case.commit(4, LONG, case.accepts([1], 1)).await.admissions,
        [Duplicate],
        "a finished event is known"
    );
}

pub(super) async fn duplicates_within_one_batch(case: Case<'_>) {
    let mut work = case.accepts([1, 1, 2, 1, 2], 10);
    work.accepts[1].payload.body = "a later copy".into();
    let receipt = case.commit(1, LONG, work).await;
    assert_eq!(
        receipt.admissions,
        [New, Duplicate, New, Duplicate, Duplicate],
        "the first copy in a batch wins"
    );
    assert_eq!(receipt.claimed.len(), 2, "each event is leased once");
    assert_eq!(
        case.get(1).await.map(|row| row.payload),
        Some(case.event(1).payload),
        "a duplicate changes nothing"
    );
}

pub(super) async fn bytes_are_kept_as_they_are(case: Case<'_>) {
    let all_bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let payloads = [
        Payload { head: all_bytes[..700].to_vec().into(), body: all_bytes.into() },
        Payload::default(),
    ];
    for (number, payload) in (1..).zip(payloads) {
        let accepts = vec![NewEvent::new(case.key(number), LONG, payload.clone())];
        case.commit(1, LONG, Work { accepts, ..case.work() }).await;
        assert_eq!(case.claim(2, LONG).await[0].payload, payload, "a payload comes back unchanged");
    }
    let reason = "'); DROP TABLE events; --]] \0 \r\n \u{1f980}";
    case.applies(1, Leased(2), set(State::Dead, Duration::ZERO, Some(reason))).await;
    assert_eq!(
        case.get(1).await.and_then(|row| row.reason).as_deref(),
        Some(reason),
        "a reason comes back unchanged"
    );
    assert_eq!(case.counts().await, [0, 1, 1, 0], "an endpoint may have any name");
}

pub(super) async fn endpoints_are_apart(first: Case<'_>, second: Case<'_>) {
    let batch = Batch {
        lease: 1,
        lease_time: LONG,
        work: vec![first.accepts([1, 2], 1), second.accepts([1], 0)],
    };
    let receipts =
        first.store.commit(first.partition, Arc::new(batch)).await.expect("a commit succeeds");
    let sizes: Vec<_> =
        receipts.iter().map(|receipt| (receipt.admissions.len(), receipt.claimed.len())).collect();
    assert_eq!(sizes, [(2, 1), (1, 0)], "receipts are in the order of the works");
    assert_eq!(
        keys(&second.claim(2, LONG).await),
        [second.key(1)].into(),
        "a claim takes only its endpoint's events"
    );

    let updates = vec![Update { key: first.key(1), fence: Leased(1), change: Change::Remove }];
    let applied = second.commit(3, LONG, Work { updates, ..second.work() }).await.verdicts;
    assert_eq!(applied, [Gone], "an update reaches only its endpoint's events");
    let found = first.store.get(first.partition, &second.endpoint, first.key(1)).await;
    assert_eq!(found, Ok(None), "a read finds only its endpoint's events");
}

pub(super) async fn the_backlog_goes_first(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(1, SHORT, case.accepts([1, 2], 1)).await;
    pass_short().await;
    assert!(
        case.stats().await.oldest_waiting >= Some(SHORT),
        "the oldest waiting event has an age"
    );
    let claim = Claim { skips_lapsed: true, ..Claim::of(1) };
    let receipt = case.commit(9, LONG, Work { claim, ..case.work() }).await;
    assert_eq!(keys(&receipt.claimed), [case.key(2)].into(), "a claim can skip lapsed leases");
    case.commit(0, LONG, Work { releases: vec![9], ..case.work() }).await;
    let receipt = case.commit(2, LONG, case.accepts([3], 1)).await;
    assert_eq!(keys(&receipt.claimed), [case.key(1)].into(), "a lapsed lease is claimed first");
    let receipt = case.commit(3, LONG, case.accepts([4, 5], 3)).await;
    assert_eq!(
        keys(&receipt.claimed),
        [2, 3, 4].map(|number| case.key(number)).into(),
        "then waiting, then new events"
    );
    assert_eq!(
        (receipt.next_due, case.counts().await),
        (Some(Duration::ZERO), [1, 4, 0, 0]),
        "the rest wait"
    );
}

pub(super) async fn a_claim_is_bounded_in_bytes(case: Case<'_>) {
    let size = "head 1body 1".len();
    let claimed = async |token, numbers: &[u64], bytes| {
        let claim = Claim { bytes, ..Claim::of(100) };
        let work = Work { claim, ..case.accepts(numbers.to_vec(), 0) };
        case.commit(token, LONG, work).await.claimed.len()
    };
    assert_eq!(claimed(1, &[1, 2, 3, 4, 5, 6, 7], 2 * size).await, 2, "new events count");
    assert_eq!(claimed(2, &[], 0).await, 0, "no bytes means no claim");
    assert_eq!(claimed(3, &[8], size + 1).await, 2, "the last event may go past the bound");
    assert_eq!(claimed(4, &[], 1).await, 1, "so any bound lets one event through");
    assert_eq!(case.counts().await, [3, 5, 0, 0], "the rest wait");
}

pub(super) async fn a_lease_is_released_by_its_token(case: Case<'_>) {
    case.commit(1, LONG, case.accepts([1], 0)).await;
    case.commit(2, LONG, case.accepts([2], 2)).await;
    case.commit(3, LONG, case.accepts([3], 1)).await;
    let work = Work { releases: vec![2, 99], claim: Claim::of(10), ..case.work() };
    let claimed = case.commit(4, LONG, work).await.claimed;
    assert_eq!(keys(&claimed), [case.key(1), case.key(2)].into(), "only that token's are released");
    assert!(
        claimed.iter().all(|row| (row.attempts, row.lapses, row.lease) == (1, 0, 4)),
        "a release gives the attempt back"
    );
}

pub(super) async fn a_lookup_stores_nothing(case: Case<'_>) {
    case.commit(1, LONG, case.accepts([1], 1)).await;
    let mut work = case.accepts([2], 0);
    work.accepts.splice(..0, [1, 2, 3].map(|number| NewEvent::lookup(case.key(number))));
    let admissions = case.commit(2, LONG, work).await.admissions;
    assert_eq!(admissions, [Duplicate, Full, Full, New], "a lookup says whether a key is known");
    assert_eq!(case.counts().await, [1, 1, 0, 0], "and stores nothing");
}

pub(super) async fn a_refusal_says_why(case: Case<'_>) {
    case.commit(1, LONG, case.accepts([1, 2, 3], 2)).await;
    let updates = [(1, Leased(1)), (2, Leased(2)), (3, Leased(0)), (4, Leased(1)), (5, Dead)]
        .map(|(number, fence)| Update { key: case.key(number), fence, change: Change::Remove });
    let receipt = case.commit(2, LONG, Work { updates: updates.into(), ..case.work() }).await;
    assert_eq!(receipt.verdicts, [Applied, Taken, Taken, Gone, Gone], "a refusal says why");
}

pub(super) async fn a_lease_excludes_and_renews(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(u64::MAX, SHORT, case.accepts([1], 1)).await;
    assert!(case.applies(1, Leased(u64::MAX), Change::Renew).await, "the holder can renew");
    pass_short().await;
    assert_eq!(case.claim(2, LONG).await, [], "a renewed lease keeps others out");
    assert!(!case.applies(1, Dead, Change::Remove).await, "a running event cannot be purged");
    assert!(case.applies(1, Leased(u64::MAX), Change::Remove).await, "a renewal keeps the token");
}

pub(super) async fn a_stale_lease_is_fenced(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(1, SHORT, case.accepts([1, 2], 2)).await;
    pass_short().await;
    assert!(
        case.applies(2, Leased(1), Change::Remove).await,
        "a lapsed lease holds until the event is claimed again"
    );
    let claimed = case.claim(2, LONG).await;
    assert_eq!(
        claimed.iter().map(|row| (row.attempts, row.lapses)).collect::<Vec<_>>(),
        [(2, 1)],
        "a lapse is counted"
    );
    let sets = [State::Waiting, State::Dead].map(|state| set(state, LONG, Some("stale")));
    for change in sets.into_iter().chain([Change::Renew, Change::Remove]) {
        assert!(!case.applies(1, Leased(1), change).await, "a stale lease is refused");
    }
    assert_eq!(case.get(1).await.as_ref(), claimed.first(), "a stale lease changes nothing");
}

pub(super) async fn a_retry_waits(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(1, LONG, case.accepts([1, 2], 2)).await;
    case.applies(1, Leased(1), set(State::Waiting, LONG, Some("later"))).await;
    let receipt = case.commit(2, LONG, Work { claim: Claim::of(10), ..case.work() }).await;
    assert!(
        receipt.claimed.is_empty() && receipt.next_due > Some(LONG / 2),
        "a retry is not due before its delay"
    );
    assert!(
        !case.applies(1, Leased(1), Change::Remove).await,
        "giving an event back ends the lease"
    );

    case.applies(2, Leased(1), set(State::Waiting, SHORT, Some("soon"))).await;
    pass_short().await;
    let claimed = case.claim(3, LONG).await;
    let seen: Vec<_> = claimed
        .iter()
        .map(|row| (row.key, row.attempts, row.lapses, row.reason.as_deref()))
        .collect();
    assert_eq!(
        seen,
        [(case.key(2), 2, 0, Some("soon"))],
        "a retry is due after its delay, and keeps its reason"
    );
}

pub(super) async fn dead_letters_stay(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(1, SHORT, case.accepts([1, 2], 2)).await;
    for number in [1, 2] {
        case.applies(number, Leased(1), set(State::Dead, Duration::ZERO, Some("broken"))).await;
    }
    pass_short().await;
    assert_eq!(
        (case.claim(2, LONG).await, case.counts().await),
        (vec![], [0, 0, 2, 0]),
        "a dead letter is not claimed"
    );
    assert!(!case.applies(1, Leased(1), Change::Remove).await, "dying ends the lease");
    assert!(case.applies(2, Dead, Change::Remove).await, "a dead letter can be purged");
    assert_eq!(
        case.commit(3, LONG, case.accepts([1, 2], 0)).await.admissions,
        [Duplicate; 2],
        "both keys stay known"
    );

    let head = Some("a new head".into());
    let replay = Change::Set {
        state: State::Waiting,
        delay: Duration::ZERO,
        attempts: 0,
        lapses: 0,
        reason: None,
        head,
    };
    assert!(case.applies(1, Dead, replay.clone()).await, "a dead letter can be replayed");
    assert!(!case.applies(1, Dead, replay).await, "but only once");
    let row = case.claim(4, LONG).await.pop().expect("a replayed event is due");
    assert_eq!(
        row.payload,
        Payload { head: "a new head".into(), body: case.event(1).payload.body },
        "only the head changes"
    );
    assert_eq!(
        (row.attempts, row.reason.as_deref()),
        (1, Some("broken")),
        "it starts again, and keeps its reason"
    );
    assert_eq!(case.counts().await, [0, 1, 0, 0], "a purge does not count as done");
}

pub(super) async fn keys_outlive_their_events(case: Case<'_>, pass_short: impl AsyncFn()) {
    let mut work = case.accepts([1, 2, 3, 4], 3);
    work.accepts.iter_mut().for_each(|event| event.retention = SHORT);
    case.commit(1, LONG, work).await;
    case.applies(1, Leased(1), Change::Remove).await;
    case.applies(2, Leased(1), set(State::Dead, Duration::ZERO, Some("broken"))).await;
    pass_short().await;
    let admissions = case.commit(2, LONG, case.accepts([1, 2, 3, 4], 0)).await.admissions;
    assert_eq!(
        admissions,
        [New, Duplicate, Duplicate, Duplicate],
        "past its retention, only a finished key expires"
    );
    assert_eq!(
        case.commit(3, LONG, case.accepts([1], 0)).await.admissions,
        [Duplicate],
        "an expired key can be used anew"
    );
}

pub(super) async fn a_full_store_refuses_and_drains(case: Case<'_>) {
    let accept = async |numbers: &[u64]| {
        case.commit(1, LONG, Work { backlog_limit: 2, ..case.accepts(numbers.to_vec(), 2) })
            .await
            .admissions
    };
    assert_eq!(
        accept(&[1, 2, 3, 1, 3]).await,
        [New, New, Full, Duplicate, Full],
        "a full store still knows duplicates"
    );
    assert_eq!(case.get(3).await, None, "a refused event is not stored");
    assert!(case.applies(1, Leased(1), Change::Remove).await, "a full store can finish");
    assert!(case.applies(2, Leased(1), set(State::Dead, Duration::ZERO, Some("broken"))).await);
    assert_eq!(
        accept(&[3, 4, 5]).await,
        [New, New, Full],
        "a refusal leaves no key, and dead letters do not count"
    );
    assert!(case.applies(2, Dead, Change::Remove).await, "a full store can purge");
}

pub(super) async fn a_lost_reply_is_safe_to_repeat(case: Case<'_>, pass_short: impl AsyncFn()) {
    case.commit(1, LONG, case.accepts([1], 1)).await;
    let updates = vec![Update { key: case.key(1), fence: Leased(1), change: Change::Remove }];
    let work = Work { updates, ..case.accepts([2], 1) };
    case.commit(2, SHORT, work.clone()).await;
    let repeat = case.commit(3, SHORT, Work { claim: Claim::default(), ..work }).await;
    assert_eq!(
        (repeat.verdicts, repeat.admissions),
        (vec![Gone], vec![Duplicate]),
        "a repeated batch changes nothing"
    );
    assert_eq!(case.counts().await, [0, 1, 0, 1], "and counts nothing twice");
    pass_short().await;
    assert_eq!(
        keys(&case.claim(4, LONG).await),
        [case.key(2)].into(),
        "a lease that no one heard of lapses"
    );
}

pub(super) async fn a_cancelled_commit_is_all_or_nothing(case: Case<'_>) {
    for polls in 0..8 {
        let numbers = [2 * polls, 2 * polls + 1];
        let batch =
            Arc::new(Batch { lease: 1, lease_time: LONG, work: vec![case.accepts(numbers, 0)] });
        let mut commit = case.store.commit(case.partition, batch);
        for _ in 0..polls {
            if std::future::poll_fn(|context| Poll::Ready(commit.as_mut().poll(context)))
                .await
                .is_ready()
            {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(commit);
        let admissions = case.commit(2, LONG, case.accepts(numbers, 0)).await.admissions;
        assert!(
            admissions == [New; 2] || admissions == [Duplicate; 2],
            "a cancelled commit is atomic: {admissions:?}"
        );
    }
    assert_eq!(case.claim(3, LONG).await.len(), 16, "no key is left without its event");
}

pub(super) async fn listing_pages(case: Case<'_>) {
    case.commit(1, LONG, case.accepts(0..20, 3)).await;
    case.commit(2, LONG, case.accepts(20..25, 0)).await;
    let list = async |state, after| {
        case.store
            .list(case.partition, &case.endpoint, state, after, 7)
            .await
            .expect("listing succeeds")
    };
    let mut rows: Vec<Row> = Vec::new();
    for expected in [7, 7, 7, 1, 0] {
        let page = list(State::Waiting, rows.last().map(|row| (row.due, row.key))).await;
        assert_eq!(page.len(), expected, "pages are full until the last");
        rows.extend(page);
    }
    assert_eq!(
        keys(&rows),
        (3..25).map(|number| case.key(number)).collect(),
        "pages hold each row once"
    );
    assert!(rows.is_sorted_by_key(|row| (row.due, row.key)), "rows are in order of position");
    assert!(
        rows.iter().all(|row| row.payload.head.starts_with(b"head") && row.payload.body.is_empty()),
        "without bodies"
    );
    assert_eq!(
        (list(State::Running, None).await.len(), list(State::Dead, None).await.len()),
        (3, 0),
        "by state"
    );
}

pub(super) async fn a_large_batch(case: Case<'_>) {
    const EVENTS: u64 = 5000;
    let receipt = case.commit(1, LONG, case.accepts(0..EVENTS, 0)).await;
    assert!(
        receipt.admissions.iter().all(|admission| *admission == New),
        "a large batch is admitted"
    );
    let claimed = case
        .commit(2, LONG, Work { claim: Claim::of(EVENTS as usize), ..case.work() })
        .await
        .claimed;
    let updates = claimed
        .iter()
        .map(|row| Update { key: row.key, fence: Leased(2), change: Change::Remove })
        .collect();
    let receipt = case.commit(3, LONG, Work { updates, ..case.accepts(0..EVENTS, 0) }).await;
    assert!(receipt.admissions.iter().all(|admission| *admission == Duplicate), "and remembered");
    assert_eq!(case.counts().await, [0, 0, 0, EVENTS], "and claimed and finished");
}
