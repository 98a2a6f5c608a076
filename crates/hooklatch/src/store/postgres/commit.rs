//! A batch as one statement over arrays, and its receipts.

use foldhash::HashMap;
use hooklatch_providers::Key;
use sqlx::Row as _;
use sqlx::postgres::PgRow;

use super::columns;
use super::connections::{Connections, Statement, statement};
use super::schema::Schema;
use crate::store::clock::{between, millis};
use crate::store::error::FORMAT;
use crate::store::{Admission, Batch, Change, Keep, NewEvent, Receipt, Row, Update, Verdict, Work};

/// How many arguments `commit_work` takes.
const ARGUMENTS: usize = 33;

/// A work's accepts, less the later copies of a key, which one statement cannot insert.
struct Offers<'a> {
    distinct: Vec<&'a NewEvent>,
    /// For each accept, its key's place in `distinct`, and whether it is a later copy.
    places: Vec<(usize, bool)>,
}

pub(super) async fn commit(
    connections: &Connections,
    schema: &Schema,
    batch: &Batch,
) -> sqlx::Result<Vec<Receipt>> {
    // All replicas take the endpoints in one order, so none waits for another's keys in a circle.
    let mut order: Vec<usize> = (0..batch.work.len()).collect();
    order.sort_by_key(|index| &batch.work[*index].endpoint);
    let offers: Vec<Offers<'_>> = batch.work.iter().map(|work| Offers::of(&work.accepts)).collect();
    let query = order.iter().fold(statement(sql(schema, order.len())), |query, index| {
        bind(query, batch, &batch.work[*index], &offers[*index])
    });

    let mut receipts = vec![Receipt::default(); batch.work.len()];
    for found in connections.run(query).await? {
        let index = order[found.try_get::<i32, _>("work")? as usize];
        match found.try_get::<Option<i64>, _>("now")? {
            None => {
                let is_stale = found.try_get::<Option<bool>, _>("is_stale")? == Some(true);
                receipts[index].claimed.push(Row { is_stale, ..columns::row(&found)? });
            }
            Some(now) => complete(&mut receipts[index], &found, batch, &offers[index], now)?,
        }
    }
    Ok(receipts)
}

/// One call for each work.
fn sql(schema: &Schema, works: usize) -> String {
    if works == 0 {
        // This only shows that the server answers.
        return "SELECT WHERE false".into();
    }
    let calls = (0..works).map(|call| {
        let arguments: Vec<String> = (1..=ARGUMENTS).map(|at| format!("${}", call * ARGUMENTS + at)).collect();
        format!(
            "SELECT {call} AS work, (event).*, is_stale, verdicts, admissions, now, next_due FROM {schema}.commit_work({})",
            arguments.join(",")
        )
    });
    calls.collect::<Vec<String>>().join(" UNION ALL ")
}

impl<'a> Offers<'a> {
    fn of(accepts: &'a [NewEvent]) -> Self {
        let (mut distinct, mut seen) = (Vec::new(), HashMap::<(Key, bool), usize>::default());
        let place = |event: &'a NewEvent| {
            let place = *seen.entry((event.key, event.is_lookup)).or_insert(distinct.len());
            let is_copy = place < distinct.len();
            distinct.extend((!is_copy).then_some(event));
            (place, is_copy)
        };
        let places = accepts.iter().map(place).collect();
        Self { distinct, places }
    }

    fn column<T>(&self, value: impl Fn(&'a NewEvent) -> T) -> Vec<T> {
        self.distinct.iter().map(|event| value(event)).collect()
    }

    /// It is empty if no event has a value, so that the server can skip a step.
    fn sparse_column<T>(&self, value: impl Fn(&'a NewEvent) -> Option<T>) -> Vec<Option<T>> {
        Some(self.column(value))
            .filter(|values| values.iter().any(Option::is_some))
            .unwrap_or_default()
    }
}

fn bind(query: Statement, batch: &Batch, work: &Work, offers: &Offers<'_>) -> Statement {
    // Half of the range, so that sums cannot overflow.
    let limit = |number: u64| number.min(u64::MAX / 4).cast_signed();
    let query = query
        .bind(FORMAT as i32)
        .bind(work.endpoint.as_bytes())
        .bind(batch.lease.cast_signed())
        .bind(millis(batch.lease_time))
        .bind(work.releases.iter().map(|token| token.cast_signed()).collect::<Vec<i64>>())
        .bind(limit(work.claim.events as u64))
        .bind(limit(work.claim.bytes as u64))
        .bind(work.claim.skips_lapsed)
        .bind(limit(work.backlog_limit))
        .bind(work.pause)
        .bind(limit(work.history_limit.unwrap_or(u64::MAX)));
    bind_updates(query, &work.updates)
        .bind(offers.column(|event| &event.key.0[..]))
        .bind(offers.column(NewEvent::retention_code))
        .bind(offers.column(|event| &event.payload.head[..]))
        .bind(offers.column(|event| &event.payload.body[..]))
        .bind(offers.column(|event| event.payload.size() as i64))
        .bind(offers.sparse_column(|event| {
            Some(event.scope.tenant.cast_signed()).filter(|tenant| *tenant != 0)
        }))
        .bind(offers.sparse_column(|event| event.scope.entity.map(|entity| entity.0)))
        .bind(offers.sparse_column(|event| event.scope.time))
}

fn bind_updates(query: Statement, updates: &[Update]) -> Statement {
    let keys: Vec<&[u8]> = updates.iter().map(|update| &update.key.0[..]).collect();
    let fence =
        |update: &Update| (update.fence.parts().0 as i16, update.fence.parts().1.cast_signed());
    let (fence_states, fence_leases): (Vec<i16>, Vec<i64>) = updates.iter().map(fence).unzip();
    let actions: String = updates.iter().map(|update| char::from(update.change.code())).collect();
    let sets = updates.iter().filter_map(|update| match &update.change {
        Change::Set { state, delay, attempts, lapses, reason, head } => {
            let (attempts, lapses) = (i64::from(*attempts), i64::from(*lapses));
            let reason = reason.as_deref().map(str::as_bytes);
            Some((*state as i16, millis(*delay), attempts, lapses, reason, head.as_deref()))
        }
        _ => None,
    });
    let mut columns = (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    columns.extend(sets);
    let (states, delays, attempts, lapses, reasons, heads) = columns;
    let query = query.bind(keys).bind(fence_states).bind(fence_leases).bind(actions);
    let query =
        query.bind(states).bind(delays).bind(attempts).bind(lapses).bind(reasons).bind(heads);

    let keeps = updates.iter().filter_map(|update| match &update.change {
        Change::Keep(Keep { time, labels: [first, second], note, .. }) => {
            Some((millis(*time), first.cast_signed(), second.cast_signed(), &note[..]))
        }
        _ => None,
    });
    let (times, first_labels, second_labels, notes): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        keeps.collect();
    query.bind(times).bind(first_labels).bind(second_labels).bind(notes)
}

/// Reads the row that ends a work's receipt.
fn complete(
    receipt: &mut Receipt,
    found: &PgRow,
    batch: &Batch,
    offers: &Offers<'_>,
    now: i64,
) -> sqlx::Result<()> {
    let codes = |name| {
        found.try_get::<Option<&str>, _>(name).map(|codes| codes.unwrap_or_default().as_bytes())
    };
    let admissions = codes("admissions")?;
    receipt.verdicts = codes("verdicts")?.iter().copied().map(Verdict::from_code).collect();
    receipt.admissions = (offers.places.iter())
        .filter_map(|(place, is_copy)| match Admission::from_code(*admissions.get(*place)?) {
            Admission::New if *is_copy => Some(Admission::Duplicate),
            admission => Some(admission),
        })
        .collect();
    receipt.claimed.extend(Row::leased_at_once(
        offers.distinct.iter().copied(),
        admissions,
        batch,
        now,
    ));
    receipt.next_due = found.try_get::<Option<i64>, _>("next_due")?.map(|due| between(now, due));
    Ok(())
}
