//! Bounds the bodies in memory, from their first byte until the store has them.
//!
//! Any body may bring its first 64 KiB, which is all of most. A larger one then reserves its whole
//! size, and is not read on until that fits. So healthy uploads take turns, and none is dropped for
//! another. One that has stalled gives its reservation up, or a few could shut real senders out.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::answer::Rejection;
use super::evictable::{Charge, Evictable};
use crate::budget::{Budget, Reservation};

/// The cap on bodies of ordinary size, and on large ones that have stalled.
const UPLOAD_BYTES: usize = 64 << 20;
/// Larger bodies have a budget of their own, so that a few of them hold up no ordinary one.
const ORDINARY_BODY_BYTES: usize = 2 << 20;
/// The cap on bodies that needed no reservation, are verified, and wait for the store.
const QUEUE_BYTES: usize = 96 << 20;
/// The least that a queued event counts for, which also bounds their number.
const LEAST_QUEUED_BYTES: usize = 1024;
/// What a body may bring without a reservation.
const UNRESERVED_BYTES: usize = 64 << 10;
/// Copying a body of up to this size costs less than the new read buffer that the server would need.
const COPIED_BYTES: usize = 4 << 10;
/// From this size on, glibc maps a buffer and gives it back when it is freed. Smaller ones stay in
/// each thread's heap, which doubled the peak. Pages that are never written cost nothing.
const MAPPED_BYTES: usize = 32 << 20;

/// An upload has stalled if it brings less than this part of its known size in one
/// [`STALL_TIME`]. At that rate it would miss any sender's timeout.
const LEAST_PROGRESS: usize = 32;
const STALL_TIME: Duration = Duration::from_secs(1);
/// How long it may stall while no other upload waits, and more than the cap is reserved.
const LONGEST_STALL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Uploads {
    unreserved: Evictable,
    ordinary: Arc<Budget>,
    large: Arc<Budget>,
    queued: Arc<Budget>,
}

/// One request's body, on its way in.
pub(super) struct Upload<'a> {
    uploads: &'a Uploads,
    deadline: Instant,
    limit: usize,
    received: usize,
    /// The least that the whole body will be.
    promised: usize,
    charge: Option<Charge<'a>>,
    reservation: Option<Reservation>,
    /// When it last made enough progress, and how much it had by then.
    progress: Option<(Instant, usize)>,
}

impl Uploads {
    pub(super) fn start(&self, deadline: Instant, limit: usize) -> Upload<'_> {
        Upload {
            uploads: self,
            deadline,
            limit,
            received: 0,
            promised: 0,
            charge: None,
            reservation: None,
            progress: None,
        }
    }
}

impl Upload<'_> {
    pub(super) async fn read(&mut self, body: impl Body) -> Result<Bytes, Rejection> {
        let mut body = pin!(body);
        let mut whole: Vec<u8> = Vec::new();
        self.check_size(&*body)?;
        while let Some(mut chunk) = self.next_chunk(body.as_mut()).await? {
            self.received += chunk.remaining();
            self.check_size(&*body)?;
            // Most bodies come as one chunk.
            if whole.is_empty() && body.is_end_stream() {
                let shared = chunk.copy_to_bytes(chunk.remaining());
                return Ok(if shared.len() <= COPIED_BYTES {
                    Bytes::copy_from_slice(&shared)
                } else {
                    shared
                });
            }
            if self.received
                > self.reservation.as_ref().map_or(UNRESERVED_BYTES, Reservation::bytes)
            {
                let size = match body.size_hint().exact() {
                    Some(_) => self.promised,
                    // Of unknown length, it is taken for ordinary until it proves large.
                    None if self.promised <= ORDINARY_BODY_BYTES => {
                        self.limit.min(ORDINARY_BODY_BYTES)
                    }
                    None => self.limit,
                };
                self.reserve(size).await?;
                // A buffer that doubled would fragment the heap to several times the cap.
                let capacity =
                    if size > ORDINARY_BODY_BYTES { self.promised.max(MAPPED_BYTES) } else { size };
                whole.try_reserve_exact(capacity - whole.len()).or(Err(Rejection::Overloaded))?;
            }
            whole.put(chunk);
        }
        whole.shrink_to_fit();
        self.reservation.iter_mut().for_each(|reservation| reservation.shrink_to(self.received));
        Ok(whole.into())
    }

    /// Waits for `future` with the bytes so far counted. `None` if it is too late.
    pub(super) async fn wait<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> Result<Option<T>, Rejection> {
        let mut future = pin!(future);
        if let Some(ready) = future.as_mut().now_or_never() {
            return Ok(Some(ready));
        }
        let in_time = timeout_at(self.deadline, future);
        if self.received == 0 || self.reservation.is_some() {
            return Ok(in_time.await.ok());
        }
        let charge = self.charge.get_or_insert_with(|| self.uploads.unreserved.open());
        tokio::select! {
            biased;
            () = charge.until_evicted(self.received) => Err(Rejection::Overloaded),
            ready = in_time => Ok(ready.ok()),
        }
    }

    /// The reservation for a verified event of `size` bytes, while it waits for the store.
    pub(super) fn into_queued(self, size: usize) -> Result<Reservation, Rejection> {
        let size = size.clamp(LEAST_QUEUED_BYTES, QUEUE_BYTES);
        let reserve = || self.uploads.queued.try_reserve(size, QUEUE_BYTES);
        self.reservation.or_else(reserve).ok_or(Rejection::Overloaded)
    }

    /// The reservation for the events of a batch, which have these sizes.
    pub(super) fn into_batch(
        self,
        sizes: impl Iterator<Item = usize>,
    ) -> Result<Reservation, Rejection> {
        let size = sizes.map(|size| size.max(LEAST_QUEUED_BYTES)).fold(0, usize::saturating_add);
        if size > QUEUE_BYTES {
            return Err(Rejection::BatchTooLarge);
        }
        self.uploads.queued.try_reserve(size, QUEUE_BYTES).ok_or(Rejection::Overloaded)
    }

    fn check_size(&mut self, body: &impl Body) -> Result<(), Rejection> {
        let to_come = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        self.promised = self.received.saturating_add(to_come);
        if self.promised > self.limit { Err(Rejection::BodyTooLarge) } else { Ok(()) }
    }

    async fn reserve(&mut self, size: usize) -> Result<(), Rejection> {
        let (budget, cap) = if size <= ORDINARY_BODY_BYTES {
            (&self.uploads.ordinary, UPLOAD_BYTES)
        } else {
            // Six of the largest at once. Under a very high limit, fewer.
            let cap = self.limit.saturating_mul(6).min(self.limit.saturating_add(3 * UPLOAD_BYTES));
            (&self.uploads.large, cap.max(UPLOAD_BYTES))
        };
        let reservation =
            self.wait(budget.reserve(size, cap)).await?.ok_or(Rejection::Overloaded)?;
        (self.reservation, self.charge, self.progress) = (Some(reservation), None, None);
        Ok(())
    }

    async fn next_chunk<B: Body>(
        &mut self,
        mut body: Pin<&mut B>,
    ) -> Result<Option<B::Data>, Rejection> {
        while !body.is_end_stream() {
            // The body's error need not be `Send`, so it is dropped before any wait.
            let mut next = body
                .frame()
                .map(|frame| frame.map(|frame| frame.or(Err(Rejection::BodyIncomplete))));
            let frame = match (&mut next).now_or_never() {
                Some(frame) => frame,
                None => self.wait_for_sender(next).await?,
            };
            let Some(frame) = frame else { break };
            match frame?.into_data() {
                Ok(chunk) => return Ok(Some(chunk)),
                Err(_trailers) => {}
            }
        }
        Ok(None)
    }

    async fn wait_for_sender<T>(
        &mut self,
        mut next: impl Future<Output = T> + Unpin,
    ) -> Result<T, Rejection> {
        let Some(reservation) = &self.reservation else {
            return self.wait(next).await?.ok_or(Rejection::BodyIncomplete);
        };
        let enough = self.promised / LEAST_PROGRESS;
        let stalled = self.progress.filter(|(_, had)| self.received < had + enough);
        let (since, _) = *self.progress.insert(stalled.unwrap_or((Instant::now(), self.received)));
        loop {
            let (now, stall) = (Instant::now(), since.elapsed());
            if now >= self.deadline {
                return Err(Rejection::BodyIncomplete);
            }
            if stall >= STALL_TIME && reservation.is_wanted()
                || stall >= LONGEST_STALL && reservation.total() > UPLOAD_BYTES
            {
                return Err(Rejection::Overloaded);
            }
            let look_again = (since + STALL_TIME).max(now + STALL_TIME / 4);
            if let Ok(frame) = timeout_at(look_again.min(self.deadline), &mut next).await {
                return Ok(frame);
            }
        }
    }
}
