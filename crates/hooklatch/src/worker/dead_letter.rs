//! Telling the user that an event has become a dead letter.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::context::Context;
use crate::commit::{Slot, Writer};
use crate::event::{Event, log_event};
use crate::record::Record;
use crate::store::{State, Verdict, in_time};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);

/// `verdict` is what the store said of the change that made it one. The run's `slot` is kept until
/// the callback ends, which bounds the callbacks and the bodies that they hold.
pub(super) fn announce(
    context: Arc<Context>,
    partition: usize,
    record: Record,
    verdict: Verdict,
    slot: Slot,
) {
    let Context { writer, .. } = &*context;
    let endpoint = writer.endpoint(record.event.endpoint(), None);
    if verdict == Verdict::Applied {
        endpoint.monitor.meters.dead_letters.add(1);
    }
    let pool = context.pool.clone();
    pool.add(async move {
        let _slot = slot;
        if verdict != Verdict::Applied {
            // An earlier commit may have applied the change, and lost its answer.
            if !is_dead(&context.writer, partition, &record.event).await {
                return;
            }
            endpoint.monitor.meters.dead_letters.add(1);
        }
        let Some(callback) = &context.on_dead_letter else { return };
        let event = record.event.clone();
        let called = async { tokio::time::timeout(CALLBACK_TIMEOUT, callback(record)).await };
        let guarded = AssertUnwindSafe(context.ended.run_until_cancelled(called)).catch_unwind();
        let fate = match guarded.await {
            Ok(Some(Ok(()))) => return,
            Ok(Some(Err(_))) => "took too long, and was cancelled",
            Ok(None) => "was cancelled by the shutdown",
            Err(_) => "panicked",
        };
        log_event!(warn, &event, "the dead letter callback {fate}");
    });
    pool.dispatch(true);
}

async fn is_dead(writer: &Writer, partition: usize, event: &Event) -> bool {
    let row = writer.store.get(partition, event.endpoint(), event.key());
    matches!(in_time(row).await, Ok(Some(row)) if row.state == State::Dead)
}
