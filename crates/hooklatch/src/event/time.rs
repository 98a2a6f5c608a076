//! A time as it is stored: big-endian `u64` seconds and `u32` nanoseconds since 1970.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

pub(super) fn put_time(mut bytes: impl BufMut, time: SystemTime) {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    bytes.put_u64(since_epoch.as_secs());
    bytes.put_u32(since_epoch.subsec_nanos());
}

pub(super) fn read_time(bytes: &mut &[u8]) -> Option<SystemTime> {
    let seconds = bytes.try_get_u64().ok()?;
    let nanos = bytes.try_get_u32().ok().filter(|nanos| *nanos < 1_000_000_000)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}
