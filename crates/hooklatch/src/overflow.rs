//! The bound on dead letters.

use crate::commit::{Endpoint, Writer};
use crate::event::log_event;
use crate::store::{Change, Fence, State, Stats, StoreError, Update, Verdict, Work, in_time};

/// The most that one pass drops in a partition.
const STEP: u64 = 1000;

/// Drops the oldest dead letters of each endpoint that has too many, and names each one in the log.
pub(crate) async fn drop_dead_letters(writer: &Writer, all: &[Stats]) -> Result<(), StoreError> {
    for endpoint in writer.endpoints() {
        let dead = all
            .iter()
            .find(|stats| *stats.endpoint == **endpoint.name())
            .map_or(0, |stats| stats.dead);
        let mut excess = dead.saturating_sub(endpoint.settings().dead_letter_limit);
        let share = excess.div_ceil(writer.partitions().len() as u64).min(STEP);
        for partition in writer.partitions().take_while(|_| share > 0) {
            excess -= drop_oldest(writer, &endpoint, partition, share.min(excess)).await?;
        }
    }
    Ok(())
}

async fn drop_oldest(
    writer: &Writer,
    endpoint: &Endpoint,
    partition: usize,
    count: u64,
) -> Result<u64, StoreError> {
    let rows =
        in_time(writer.store.list(partition, endpoint.name(), State::Dead, None, count as usize))
            .await?;
    let updates =
        rows.iter().map(|row| Update { key: row.key, fence: Fence::Dead, change: Change::Remove });
    let work =
        Work { endpoint: endpoint.name().clone(), updates: updates.collect(), ..Work::default() };
    for (row, verdict) in rows.iter().zip(writer.repair(partition, work).await?.verdicts) {
        if verdict == Verdict::Applied {
            endpoint.monitor.meters.dead_letters_dropped.add(1);
            log_event!(
                error,
                &row.event(endpoint.name().clone()),
                "a dead letter was dropped, since `dead_letter_limit` is reached"
            );
        }
    }
    Ok(rows.len() as u64)
}
