//! The gauges that mirror the store.

use std::sync::Arc;
use std::time::Duration;

use crate::commit::Writer;
use crate::meters;
use crate::store::Stats;

const INTERVAL: Duration = Duration::from_secs(5);

/// Keeps every endpoint's series fresh.
pub(crate) async fn refresh(writer: Arc<Writer>) {
    let mut last: Option<Vec<Stats>> = None;
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        // While the store is down the last counts stand, or their alerts would seem resolved.
        last = writer.stats().await.ok().or(last);
        if let Some(stats) = &last {
            publish(&writer, stats);
        }
    }
}

pub(crate) fn publish(writer: &Writer, all: &[Stats]) {
    for endpoint in writer.endpoints() {
        endpoint.monitor.refresh();
        if all.iter().all(|stats| *stats.endpoint != **endpoint.name()) {
            meters::publish_backlog(endpoint.name(), 0, 0, Duration::ZERO);
        }
    }
    for stats in all {
        let oldest_waiting = stats.oldest_waiting.unwrap_or_default();
        meters::publish_backlog(&stats.endpoint, stats.backlog(), stats.dead, oldest_waiting);
    }
}
