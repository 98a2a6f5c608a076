//! From the columns of `events` and `stats()` to what they mean.

use hooklatch_providers::Key;
use sqlx::Row as _;
use sqlx::postgres::PgRow;

use crate::store::clock::between;
use crate::store::{Payload, Row, State, Stats};

pub(super) fn row(found: &PgRow) -> sqlx::Result<Row> {
    let count = |name| found.try_get::<i64, _>(name).map(|count| u32::try_from(count).unwrap_or(0));
    let bytes = |name| found.try_get::<Vec<u8>, _>(name).map(Into::into);
    let reason: Option<&[u8]> = found.try_get("reason")?;
    Ok(Row {
        key: Key(found.try_get("key")?),
        state: State::from_code(found.try_get::<i16, _>("state")? as u8).unwrap_or(State::Dead),
        due: found.try_get("due")?,
        lease: found.try_get::<i64, _>("lease")?.cast_unsigned(),
        attempts: count("attempts")?,
        lapses: count("lapses")?,
        reason: reason.map(|reason| String::from_utf8_lossy(reason).into_owned()),
        payload: Payload { head: bytes("head")?, body: bytes("body")? },
        is_stale: false,
        is_finished: found.try_get("is_finished")?,
        note: Default::default(),
        damage: None,
    })
}

pub(super) fn kept(found: &PgRow) -> sqlx::Result<Row> {
    let bytes = |name| found.try_get::<Vec<u8>, _>(name).map(Into::into);
    let payload = Payload { head: bytes("head")?, body: bytes("body")? };
    let row = Row::new(Key(found.try_get("key")?), payload, found.try_get("finished")?);
    let attempts = found.try_get::<i64, _>("attempts")?.try_into().unwrap_or(0);
    Ok(Row { state: State::Done, attempts, note: bytes("note")?, ..row })
}

pub(super) fn stats(found: &PgRow) -> sqlx::Result<Stats> {
    let count = |name| found.try_get::<i64, _>(name).map(|count| count.max(0).cast_unsigned());
    Ok(Stats {
        endpoint: String::from_utf8_lossy(found.try_get("endpoint")?).into_owned(),
        waiting: count("waiting")?,
        running: count("running")?,
        dead: count("dead")?,
        done: count("done")?,
        oldest_waiting: found
            .try_get::<Option<i64>, _>("oldest_waiting")?
            .map(|age| between(0, age)),
        is_paused: found.try_get("is_paused")?,
        warning: None,
    })
}
