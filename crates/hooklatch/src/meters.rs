//! One endpoint's metrics.
//!
//! Each use looks its series up again. An exporter with an idle timeout drops a quiet series, and a
//! handle that was kept would go on counting into nothing. Only the hashed keys are kept.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, with_recorder};

/// Not `endpoint`, which Prometheus Operator sets to the name of the scraped port.
const LABEL: &str = "webhook_endpoint";
static METADATA: Metadata<'static> = Metadata::new("hooklatch", Level::INFO, Some(module_path!()));

pub(crate) struct Meters {
    endpoint: Arc<str>,
    pub(crate) accepted: Series,
    pub(crate) spooled: Series,
    pub(crate) duplicate: Series,
    pub(crate) ack_time: Series,
    pub(crate) handler_time: Series,
    pub(crate) handled: Series,
    pub(crate) retries: Series,
    pub(crate) dead_letters: Series,
    pub(crate) dead_letters_dropped: Series,
    pub(crate) failures: Series,
    pub(crate) failure_limit: Series,
    pub(crate) refusals: Series,
    pub(crate) last_success: Series,
}

pub(crate) struct Series(Key);

impl Meters {
    pub(crate) fn new(endpoint: Arc<str>) -> Self {
        let series = |name| Series::new(name, &endpoint, []);
        Self {
            accepted: deliveries(&endpoint, "accepted", ""),
            spooled: deliveries(&endpoint, "accepted", "spooled"),
            duplicate: deliveries(&endpoint, "duplicate", ""),
            ack_time: series("hooklatch_ack_seconds"),
            handler_time: series("hooklatch_handler_seconds"),
            handled: series("hooklatch_handled_total"),
            retries: series("hooklatch_retries_total"),
            dead_letters: series("hooklatch_dead_letters_total"),
            dead_letters_dropped: series("hooklatch_dead_letters_dropped_total"),
            failures: series("hooklatch_consecutive_failures"),
            failure_limit: series("hooklatch_failure_limit"),
            refusals: series("hooklatch_consecutive_refusals"),
            last_success: series("hooklatch_last_success_timestamp_seconds"),
            endpoint,
        }
    }

    pub(crate) fn deliveries(&self, outcome: &'static str, reason: &'static str) -> Series {
        deliveries(&self.endpoint, outcome, reason)
    }

    /// Makes the counters read 0 before the first event, and keeps them from going idle.
    pub(crate) fn touch_counters(&self) {
        for series in [
            &self.accepted,
            &self.duplicate,
            &self.handled,
            &self.retries,
            &self.dead_letters,
            &self.dead_letters_dropped,
        ] {
            series.add(0);
        }
    }
}

/// Sets the gauges that mirror the store. They also exist for endpoints that this process lacks.
pub(crate) fn publish_backlog(endpoint: &str, backlog: u64, dead: u64, oldest_waiting: Duration) {
    let endpoint = Arc::from(endpoint);
    let set = |name, value| Series::new(name, &endpoint, []).set(value);
    set("hooklatch_backlog", backlog as f64);
    set("hooklatch_stored_dead_letters", dead as f64);
    set("hooklatch_oldest_waiting_seconds", oldest_waiting.as_secs_f64());
}

pub(crate) fn publish_spool(endpoint: &str, events: u64, oldest: Duration) {
    let endpoint = Arc::from(endpoint);
    Series::new("hooklatch_spooled", &endpoint, []).set(events as f64);
    Series::new("hooklatch_oldest_spooled_seconds", &endpoint, []).set(oldest.as_secs_f64());
}

/// It is about the whole store, and so has no label.
pub(crate) fn count_store_losses(count: u64) {
    Series(Key::from_static_name("hooklatch_store_losses_total")).add(count);
}

#[cfg(feature = "memory")]
pub(crate) fn count_forgotten_key(endpoint: &Arc<str>) {
    Series::new("hooklatch_keys_forgotten_total", endpoint, []).add(1);
}

fn deliveries(endpoint: &Arc<str>, outcome: &'static str, reason: &'static str) -> Series {
    let labels = [Label::new("outcome", outcome), Label::new("reason", reason)];
    Series::new("hooklatch_deliveries_total", endpoint, labels)
}

impl Series {
    fn new<const N: usize>(name: &'static str, endpoint: &Arc<str>, labels: [Label; N]) -> Self {
        let labels = [Label::new(LABEL, endpoint.clone())].into_iter().chain(labels);
        Self(Key::from_parts(name, labels.collect::<Vec<Label>>()))
    }

    pub(crate) fn add(&self, count: u64) {
        with_recorder(|recorder| recorder.register_counter(&self.0, &METADATA)).increment(count);
    }

    pub(crate) fn set(&self, value: f64) {
        with_recorder(|recorder| recorder.register_gauge(&self.0, &METADATA)).set(value);
    }

    pub(crate) fn record(&self, time: Duration) {
        with_recorder(|recorder| recorder.register_histogram(&self.0, &METADATA)).record(time);
    }
}
