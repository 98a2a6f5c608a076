//! Reads bodies that are not yet verified, under one cap on their total size.
//!
//! Bytes are charged as they arrive, and only while a request waits. At the cap the oldest waiting
//! request is dropped, not the newest: otherwise a few stalled uploads could shut real senders out.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::answer::Rejection;

const TOTAL_BYTES: usize = 64 << 20;
/// Blocks of one size are reused by the allocator. Buffers that double fragment it to four times the cap.
const BLOCK_BYTES: usize = 16 << 10;

/// How many bytes of verified events may wait for the store. Beyond it, senders get a 503.
const QUEUE_BYTES: usize = 96 << 20;

pub(crate) struct Uploads(Mutex<Ledger>, Arc<Semaphore>);

impl Default for Uploads {
    fn default() -> Self {
        Self(Mutex::default(), Arc::new(Semaphore::new(QUEUE_BYTES)))
    }
}

#[derive(Default)]
struct Ledger {
    /// By age. Dropping the sender evicts the upload.
    waiting: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    bytes: usize,
    next: u64,
}

/// One request's share of the cap, returned on drop.
pub(super) struct Upload<'a> {
    uploads: &'a Uploads,
    deadline: Instant,
    bytes: usize,
    entry: Option<(u64, oneshot::Receiver<()>)>,
}

impl Uploads {
    pub(super) fn queue(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Rejection> {
        // The floor also bounds the number of events.
        let bytes = bytes.clamp(1024, QUEUE_BYTES) as u32;
        self.1.clone().try_acquire_many_owned(bytes).map_err(|_| Rejection::Overloaded)
    }

    pub(super) fn start(&self, deadline: Instant) -> Upload<'_> {
        Upload { uploads: self, deadline, bytes: 0, entry: None }
    }
}

impl Upload<'_> {
    pub(super) async fn read(&mut self, body: impl Body, limit: usize) -> Result<Bytes, Rejection> {
        let mut body = pin!(body);
        // Most bodies come as one chunk, which needs no copy.
        let mut only_chunk = Bytes::new();
        let mut blocks: Vec<Vec<u8>> = Vec::new();
        loop {
            let promised = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
            if self.bytes.saturating_add(promised) > limit {
                return Err(Rejection::BodyTooLarge);
            }
            if body.is_end_stream() {
                break;
            }
            let next = body
                .frame()
                .map(|frame| frame.map(|frame| frame.ok().map(|frame| frame.into_data().ok())));
            let Some(frame) = self.wait(next, Rejection::BodyIncomplete).await? else { break };
            let Some(mut chunk) = frame.ok_or(Rejection::BodyIncomplete)? else { continue };
            let is_first = self.bytes == 0;
            self.bytes += chunk.remaining();
            if is_first && body.is_end_stream() {
                only_chunk = chunk.copy_to_bytes(chunk.remaining());
            } else if self.bytes <= limit {
                append(&mut blocks, chunk);
            }
        }
        Ok(if blocks.is_empty() { only_chunk } else { blocks.concat().into() })
    }

    /// Waits for `future` with the bytes so far charged. Past the deadline, the answer is `late`.
    pub(super) async fn wait<T>(
        &mut self,
        future: impl Future<Output = T>,
        late: Rejection,
    ) -> Result<T, Rejection> {
        let mut future = pin!(future);
        if let Some(ready) = future.as_mut().now_or_never() {
            return Ok(ready);
        }
        let deadline = self.deadline;
        let evicted = self.charge();
        tokio::select! {
            biased;
            () = evicted => Err(Rejection::Overloaded),
            ready = timeout_at(deadline, future) => ready.map_err(|_| late),
        }
    }

    /// Brings the ledger up to date, and resolves if this upload is evicted.
    async fn charge(&mut self) {
        // An upload that holds nothing has nothing to give up.
        if self.bytes == 0 {
            return std::future::pending().await;
        }
        let evicted = {
            let ledger = &mut *self.uploads.0.lock();
            let (id, evicted) = self.entry.get_or_insert_with(|| {
                let (evict, evicted) = oneshot::channel();
                ledger.next += 1;
                ledger.waiting.insert(ledger.next, (0, evict));
                (ledger.next, evicted)
            });
            if let Some((charged, _)) = ledger.waiting.get_mut(id) {
                ledger.bytes += self.bytes - std::mem::replace(charged, self.bytes);
            }
            // The last one stays, so a body limit above the cap still works.
            while ledger.bytes > TOTAL_BYTES && ledger.waiting.len() > 1 {
                ledger.bytes -= ledger.waiting.pop_first().map_or(0, |(_, (charged, _))| charged);
            }
            evicted
        };
        let _ = evicted.await;
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some((id, _)) = &self.entry {
            let mut ledger = self.uploads.0.lock();
            ledger.bytes -= ledger.waiting.remove(id).map_or(0, |(charged, _)| charged);
        }
    }
}

fn append(blocks: &mut Vec<Vec<u8>>, mut chunk: impl Buf) {
    while chunk.has_remaining() {
        match blocks.last_mut().filter(|block| block.len() < BLOCK_BYTES) {
            Some(block) => block.put((&mut chunk).take(BLOCK_BYTES - block.len())),
            None => blocks.push(Vec::with_capacity(BLOCK_BYTES)),
        }
    }
}
