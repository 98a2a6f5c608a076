//! What the Lua scripts answer.

use bytes::{Buf, Bytes};
use hooklatch_providers::Key;
use redis::{Value, from_redis_value};

use super::error::Error;
use crate::store::clock::between;
use crate::store::{Admission, Batch, Payload, Receipt, Row, State, Stats, Verdict, Work};

pub(super) fn read_receipts(batch: &Batch, reply: Value) -> Result<Vec<Receipt>, Error> {
    let (now, replies, _created): (i64, Vec<Value>, Value) = from_redis_value(reply)?;
    batch.work.iter().zip(replies).map(|(work, reply)| receipt(batch, work, reply, now)).collect()
}

fn receipt(batch: &Batch, work: &Work, reply: Value, now: i64) -> Result<Receipt, Error> {
    let (verdicts, admissions, claimed, next_due): (String, String, Value, i64) =
        from_redis_value(reply)?;
    let mut claimed = read_rows(claimed)?;
    claimed.extend(Row::leased_at_once(&work.accepts, admissions.as_bytes(), batch, now));
    Ok(Receipt {
        verdicts: verdicts.bytes().map(Verdict::from_code).collect(),
        admissions: admissions.bytes().map(Admission::from_code).collect(),
        claimed,
        next_due: (next_due >= 0).then(|| between(now, next_due)),
    })
}

/// The counts, and how many keys are remembered in all.
pub(super) fn read_stats(reply: Value) -> Result<(Vec<Stats>, u64), Error> {
    let (all, keys): (Vec<Value>, u64) = from_redis_value(reply)?;
    let stats = all.into_iter().map(|reply| {
        let (endpoint, waiting, running, dead, done, age, is_paused): (
            String,
            u64,
            u64,
            u64,
            u64,
            i64,
            bool,
        ) = from_redis_value(reply)?;
        let oldest_waiting = (waiting > 0).then(|| between(0, age));
        Ok(Stats {
            endpoint,
            waiting,
            running,
            dead,
            done,
            oldest_waiting,
            is_paused,
            warning: None,
        })
    });
    Ok((stats.collect::<Result<_, Error>>()?, keys))
}

/// Rows come flat: key, due, status, flags (1 if that was damaged, 2 if stale), payload, and a body that is kept apart.
pub(super) fn read_rows(reply: Value) -> Result<Vec<Row>, Error> {
    let mut values = reply.into_sequence().map_err(|_| Error::Reply)?.into_iter();
    let mut rows = Vec::new();
    while values.len() > 0 {
        let row = row(std::array::from_fn(|_| values.next().unwrap_or(Value::Nil)));
        rows.push(row.ok_or(Error::Reply)?);
    }
    Ok(rows)
}

fn row(values: [Value; 6]) -> Option<Row> {
    use Value::{BulkString, Int};
    let [
        BulkString(key),
        Int(due),
        BulkString(status),
        Int(flags),
        BulkString(payload),
        BulkString(body),
    ] = values
    else {
        return None;
    };
    let mut status = &status[..];
    let state = State::from_code(status.try_get_u8().ok()?)?;
    let lease = status.try_get_u64().ok()?;
    let (attempts, lapses) = (status.try_get_u32().ok()?, status.try_get_u32().ok()?);
    let _accepted = status.try_get_f64().ok()?;
    let (reason, note) = if state == State::Done { (&[][..], status) } else { (status, &[][..]) };
    Some(Row {
        key: Key(key.try_into().ok()?),
        state,
        due,
        lease,
        attempts,
        lapses,
        reason: (!reason.is_empty()).then(|| String::from_utf8_lossy(reason).into_owned()),
        is_finished: false,
        note: Bytes::copy_from_slice(note),
        payload: split(payload.into(), body),
        is_stale: flags & 2 != 0,
        damage: (flags & 1 != 0).then(|| "its status in Redis is missing or malformed".into()),
    })
}

/// A damaged payload reads as having no head, and keeps its bytes as the body.
fn split(mut payload: Bytes, body: Vec<u8>) -> Payload {
    let head_length = payload.try_get_u32().ok().map(|length| length as usize);
    let head = payload.split_to(head_length.filter(|length| *length <= payload.len()).unwrap_or(0));
    Payload { head, body: if body.is_empty() { payload } else { body.into() } }
}
