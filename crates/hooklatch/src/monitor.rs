//! Metrics, and the warning before a sender switches an endpoint off.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::layer::Outcome;
use crate::{Rejection, Stats};

/// How often one cause may be logged for one endpoint.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// How an endpoint has been answering its sender, as this process has seen it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The endpoint's name.
    pub endpoint: String,
    /// Authentic deliveries in a row that got a 503. A failed secret lookup counts too.
    pub failures: u32,
    /// The run of failures at which the sender switches the endpoint off, if that is known.
    pub failure_limit: Option<u32>,
    /// Requests in a row that got a 401: junk, or the sender under a secret that you lack.
    pub refusals: u32,
    /// When an authentic delivery last got a 2xx.
    pub last_success: Option<SystemTime>,
}

pub(crate) struct Monitor {
    endpoint: Arc<str>,
    health: Mutex<Health>,
    /// When each cause was last logged.
    logged: Mutex<Vec<(&'static str, Instant)>>,
    /// Made at first use, so that the recorder may be installed after the layer is built.
    meters: OnceLock<Meters>,
}

pub(crate) struct Meters {
    accepted: Counter,
    duplicate: Counter,
    ack_time: Histogram,
    failures: Gauge,
    refusals: Gauge,
    last_success: Gauge,
    pub(crate) handler_time: Histogram,
    pub(crate) handled: Counter,
    pub(crate) retries: Counter,
    pub(crate) dead_letters: Counter,
}

impl Monitor {
    pub(crate) fn new(endpoint: Arc<str>, failure_limit: Option<u32>) -> Self {
        let health = Health { endpoint: endpoint.to_string(), failure_limit, ..Health::default() };
        Self {
            endpoint,
            health: Mutex::new(health),
            logged: Mutex::default(),
            meters: OnceLock::new(),
        }
    }

    pub(crate) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub(crate) fn meters(&self) -> &Meters {
        self.meters.get_or_init(|| {
            let labels = [("endpoint", self.endpoint.clone())];
            if let Some(limit) = self.health.lock().failure_limit {
                gauge!("hooklatch_failure_limit", &labels).set(limit);
            }
            // Registered now, so that they read 0 before the first event.
            let _ = store_gauges(&self.endpoint);
            Meters {
                accepted: self.deliveries("accepted", ""),
                duplicate: self.deliveries("duplicate", ""),
                ack_time: histogram!("hooklatch_ack_seconds", &labels),
                failures: gauge!("hooklatch_consecutive_failures", &labels),
                refusals: gauge!("hooklatch_consecutive_refusals", &labels),
                last_success: gauge!("hooklatch_last_success_timestamp_seconds", &labels),
                handler_time: histogram!("hooklatch_handler_seconds", &labels),
                handled: counter!("hooklatch_handled_total", &labels),
                retries: counter!("hooklatch_retries_total", &labels),
                dead_letters: counter!("hooklatch_dead_letters_total", &labels),
            }
        })
    }

    /// Records a request that got a 2xx, or was passed on as authentic.
    pub(crate) fn answered(&self, outcome: Outcome, started: Instant) {
        let meters = self.meters();
        meters.ack_time.record(started.elapsed());
        tracing::debug!(outcome = outcome.code(), "answered");
        match outcome {
            Outcome::Accepted => meters.accepted.increment(1),
            Outcome::Duplicate => meters.duplicate.increment(1),
            _ => self.deliveries(outcome.code(), "").increment(1),
        }
        // Anyone can send a handshake, so it says nothing about the sender.
        if outcome != Outcome::Handshake {
            let now = SystemTime::now();
            let mut health = self.health.lock();
            (health.failures, health.refusals, health.last_success) = (0, 0, Some(now));
            meters.failures.set(0);
            meters.refusals.set(0);
            meters.last_success.set(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        }
    }

    /// Records a request that got no 2xx. `is_our_failure` if the sender is known to be blameless.
    pub(crate) fn rejected(&self, rejection: Rejection, is_our_failure: bool, started: Instant) {
        let (endpoint, meters, reason) = (&*self.endpoint, self.meters(), rejection.code());
        meters.ack_time.record(started.elapsed());
        let outcome = if rejection.status().is_server_error() { "unavailable" } else { "rejected" };
        self.deliveries(outcome, reason).increment(1);
        tracing::debug!(outcome, reason, "answered");
        if self.may_log(reason) {
            let status = rejection.status().as_u16();
            tracing::warn!(endpoint, status, reason, "{rejection} (logged at most once a minute)");
        }

        let mut health = self.health.lock();
        let (run, gauge, what) = if is_our_failure {
            (&mut health.failures, &meters.failures, "deliveries in a row have failed")
        } else if rejection.status() == http::StatusCode::UNAUTHORIZED {
            (
                &mut health.refusals,
                &meters.refusals,
                "requests in a row were refused, perhaps the sender's",
            )
        } else {
            return;
        };
        *run = run.saturating_add(1);
        let run = *run;
        gauge.set(run);
        let Some(limit) = health.failure_limit else { return };
        drop(health);
        if run >= limit
            && self.may_log(if is_our_failure { "failures at limit" } else { "refusals at limit" })
        {
            tracing::error!(
                endpoint,
                run,
                limit,
                "{run} {what}: check whether the sender has switched this endpoint off"
            );
        } else if run == limit.div_ceil(2) && (is_our_failure || self.may_log(what)) {
            tracing::warn!(
                endpoint,
                run,
                limit,
                "{run} {what}: the sender switches this endpoint off at {limit}"
            );
        }
    }

    /// Whether `cause` has not been logged lately. It keeps a flood of junk out of the log.
    pub(crate) fn may_log(&self, cause: &'static str) -> bool {
        let mut logged = self.logged.lock();
        logged.retain(|(_, at)| at.elapsed() < LOG_INTERVAL);
        let is_new = logged.iter().all(|(known, _)| *known != cause);
        if is_new {
            logged.push((cause, Instant::now()));
        }
        is_new
    }

    fn deliveries(&self, outcome: &'static str, reason: &'static str) -> Counter {
        let endpoint = self.endpoint.clone();
        counter!("hooklatch_deliveries_total", "endpoint" => endpoint, "outcome" => outcome, "reason" => reason)
    }
}

/// Sets the gauges that mirror the store.
pub(crate) fn publish(stats: &Stats) {
    let [backlog, dead, oldest_waiting] = store_gauges(&stats.endpoint);
    backlog.set(stats.backlog() as f64);
    dead.set(stats.dead as f64);
    oldest_waiting.set(stats.oldest_waiting.unwrap_or_default());
}

fn store_gauges(endpoint: &str) -> [Gauge; 3] {
    ["hooklatch_backlog", "hooklatch_stored_dead_letters", "hooklatch_oldest_waiting_seconds"]
        .map(|name| gauge!(name, "endpoint" => endpoint.to_owned()))
}
