//! The arguments and replies of the Lua scripts. A sender's bytes are only ever arguments.

use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use redis::{Cmd, Pipeline, Script, Value, from_redis_value};

use super::Error;
use super::keys::Keys;
use crate::Key;
use crate::store::clock::{between, millis};
use crate::store::error::FORMAT;
use crate::store::{
    Admission, Batch, Change, Fence, Payload, Position, Receipt, Row, State, Stats, Verdict,
};

macro_rules! script {
    ($flags:literal, $file:literal) => {
        concat!("#!lua", $flags, "\n", include_str!("prelude.lua"), include_str!($file))
    };
}

/// Indexed by [`Room`]. Redis refuses the first, before it starts, when memory is full.
const COMMITS: [&str; 2] = [script!("", "commit.lua"), script!(" flags=allow-oom", "commit.lua")];
const READ: &str = script!(" flags=no-writes", "read.lua");
static COMMIT_HASHES: LazyLock<[String; 2]> =
    LazyLock::new(|| COMMITS.map(|code| Script::new(code).get_hash().into()));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    /// Fails if memory is full.
    Needed = 0,
    /// Works on a full server, and stores no new event.
    Full = 1,
}

pub(super) fn load() -> Pipeline {
    let mut pipeline = redis::pipe();
    for code in COMMITS {
        pipeline.cmd("SCRIPT").arg("LOAD").arg(code);
    }
    pipeline
}

pub(super) fn commit(keys: &Keys, batch: &Batch, room: Room) -> Cmd {
    let endpoints = batch.work.iter().map(|work| &*work.endpoint);
    let sizes =
        batch.work.iter().flat_map(|work| &work.accepts).map(|event| event.payload.size() + 128);
    let call = Cmd::with_capacity(32 + 6 * sizes.clone().count(), 1024 + sizes.sum::<usize>());
    let mut call = start(call, ["EVALSHA", &COMMIT_HASHES[room as usize]], keys, endpoints);
    call.arg(u8::from(batch.is_from_a_service()));
    call.arg(&batch.lease.to_be_bytes()).arg(millis(batch.lease_time));
    let mut payload: Vec<u8> = Vec::new();
    for work in &batch.work {
        let backlog_limit = if room == Room::Full { 0 } else { work.backlog_limit };
        call.arg(&*work.endpoint).arg(work.releases.len());
        work.releases.iter().for_each(|token| _ = call.arg(&token.to_be_bytes()));
        call.arg(work.claim.events)
            .arg(work.claim.bytes)
            .arg(u8::from(!work.claim.skips_lapsed))
            .arg(backlog_limit)
            .arg(work.updates.len())
            .arg(work.accepts.len());
        for update in &work.updates {
            let (state, lease) = match update.fence {
                Fence::Leased(token) => (State::Running, token),
                Fence::Dead => (State::Dead, 0),
            };
            let mut fence = [state as u8; 9];
            fence[1..].copy_from_slice(&lease.to_be_bytes());
            call.arg(&update.key.0).arg(&fence);
            match &update.change {
                Change::Remove => call.arg(""),
                Change::Renew => call.arg("r"),
                Change::Set { state, delay, attempts, lapses, reason, head } => {
                    call.arg(*state as u8).arg(millis(*delay)).arg(attempts).arg(lapses);
                    call.arg(reason.as_deref().unwrap_or_default());
                    payload.clear();
                    head.iter().for_each(|head| frame(&mut payload, head));
                    call.arg(&payload)
                }
            };
        }
        for event in &work.accepts {
            payload.clear();
            if room == Room::Needed {
                frame(&mut payload, &event.payload.head);
                payload.extend_from_slice(&event.payload.body);
            }
            call.arg(&event.key.0).arg(millis(event.retention)).arg(&payload);
        }
    }
    call
}

/// `meta_fields` are the fields of the meta hash, which has `done:NAME` for each endpoint.
pub(super) fn stats(keys: &Keys, meta_fields: &[String]) -> Cmd {
    let endpoints: Vec<&str> =
        meta_fields.iter().filter_map(|field| field.strip_prefix("done:")).collect();
    let mut call = start(Cmd::new(), ["EVAL", READ], keys, endpoints.iter().copied());
    call.arg("stats").arg(endpoints);
    call
}

pub(super) fn list(
    keys: &Keys,
    endpoint: &str,
    state: State,
    after: Option<Position>,
    limit: usize,
) -> Cmd {
    let (due, key) = after.unwrap_or((-1, Key([0; 16])));
    let mut call = start(Cmd::new(), ["EVAL", READ], keys, [endpoint].into_iter());
    call.arg("list").arg(state as u8).arg(due).arg(&key.0).arg(limit.min(u32::MAX as usize));
    call
}

pub(super) fn get(keys: &Keys, endpoint: &str, key: Key) -> Cmd {
    let mut call = start(Cmd::new(), ["EVAL", READ], keys, [endpoint].into_iter());
    call.arg("get").arg(&key.0);
    call
}

/// A call with its keys and the arguments of `prelude.lua`.
fn start<'a>(
    mut call: Cmd,
    script: [&str; 2],
    keys: &Keys,
    endpoints: impl ExactSizeIterator<Item = &'a str>,
) -> Cmd {
    call.arg(&script).arg(3 + 7 * endpoints.len()).arg(&keys.common());
    endpoints.for_each(|endpoint| _ = call.arg(&keys.of(endpoint)));
    call.arg(FORMAT).arg(keys.partitions);
    call
}

/// A stored payload is the head's length, the head, and the body.
fn frame(payload: &mut Vec<u8>, head: &[u8]) {
    payload.extend((head.len() as u32).to_be_bytes());
    payload.extend(head);
}

pub(super) fn read_receipts(batch: &Batch, reply: Value) -> Result<Vec<Receipt>, Error> {
    let (now, replies): (i64, Vec<Value>) = from_redis_value(reply)?;
    let receipts = batch.work.iter().zip(replies).map(|(work, reply)| {
        let (applied, admitted, claimed, next_due): (String, String, Value, i64) =
            from_redis_value(reply)?;
        let mut claimed = read_rows(claimed)?;
        let mut admissions = Vec::with_capacity(work.accepts.len());
        for (event, code) in work.accepts.iter().zip(admitted.bytes()) {
            // An event that was leased at once is not sent back.
            if code == b'l' {
                let mut row = Row::new(event.key, event.payload.clone(), now);
                row.claim(batch, now);
                claimed.push(row);
            }
            admissions.push(match code {
                b'l' | b'w' => Admission::New,
                b'd' => Admission::Duplicate,
                _ => Admission::Full,
            });
        }
        let verdict = |code| match code {
            b'y' => Verdict::Applied,
            b't' => Verdict::Taken,
            _ => Verdict::Gone,
        };
        Ok(Receipt {
            verdicts: applied.bytes().map(verdict).collect(),
            admissions,
            claimed,
            next_due: (next_due >= 0).then(|| between(now, next_due)),
        })
    });
    receipts.collect()
}

pub(super) fn read_stats(reply: Value) -> Result<Vec<Stats>, Error> {
    let stats = from_redis_value::<Vec<Value>>(reply)?.into_iter().map(|reply| {
        let (endpoint, waiting, running, dead, done, age): (String, u64, u64, u64, u64, i64) =
            from_redis_value(reply)?;
        Ok(Stats {
            endpoint,
            waiting,
            running,
            dead,
            done,
            oldest_waiting: (waiting > 0).then(|| between(0, age)),
        })
    });
    stats.collect()
}

/// Rows come flat: key, due, status, payload.
pub(super) fn read_rows(reply: Value) -> Result<Vec<Row>, Error> {
    let mut values = reply.into_sequence().map_err(|_| Error::Reply)?.into_iter();
    let mut rows = Vec::new();
    while let Some(key) = values.next() {
        rows.push(row(key, &mut values).ok_or(Error::Reply)?);
    }
    Ok(rows)
}

fn row(key: Value, rest: &mut impl Iterator<Item = Value>) -> Option<Row> {
    use Value::{BulkString, Int};
    let (BulkString(key), Int(due), BulkString(status), BulkString(payload)) =
        (key, rest.next()?, rest.next()?, rest.next()?)
    else {
        return None;
    };
    let mut status = &status[..];
    let state = State::from_code(status.try_get_u8().ok()?)?;
    let lease = status.try_get_u64().ok()?;
    let (attempts, lapses) = (status.try_get_u32().ok()?, status.try_get_u32().ok()?);
    let _accepted = status.try_get_f64().ok()?;
    let reason = (!status.is_empty()).then(|| String::from_utf8_lossy(status).into_owned());

    // A damaged payload reads as having no head, which makes a dead letter and holds up no other event.
    let mut body = Bytes::from(payload);
    let head_length = body
        .try_get_u32()
        .ok()
        .map(|length| length as usize)
        .filter(|length| *length <= body.len());
    let head = body.split_to(head_length.unwrap_or(0));
    Some(Row {
        key: Key(key.try_into().ok()?),
        state,
        due,
        lease,
        attempts,
        lapses,
        reason,
        payload: Payload { head, body },
    })
}
