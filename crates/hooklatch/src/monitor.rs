//! How an endpoint answers its sender, and the warning before a sender switches an endpoint off.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::event::log_event;
use crate::layer::Outcome;
use crate::meters::Meters;
use crate::{Event, Rejection};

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
    pub(crate) meters: Meters,
}

impl Monitor {
    pub(crate) fn new(endpoint: Arc<str>, failure_limit: Option<u32>) -> Self {
        let health = Health { endpoint: endpoint.to_string(), failure_limit, ..Health::default() };
        let meters = Meters::new(endpoint.clone());
        Self { endpoint, health: Mutex::new(health), logged: Mutex::default(), meters }
    }

    pub(crate) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Writes every series again, so that an exporter's idle timeout drops none that an alert needs.
    pub(crate) fn refresh(&self) {
        self.meters.touch_counters();
        self.publish(&self.health.lock());
    }

    fn publish(&self, health: &Health) {
        self.meters.failures.set(health.failures.into());
        self.meters.refusals.set(health.refusals.into());
        self.meters.last_success.set(health.last_success.map_or(0, unix_seconds) as f64);
        if let Some(limit) = health.failure_limit {
            self.meters.failure_limit.set(limit.into());
        }
    }

    /// Records a request that got a 2xx, or was passed on as authentic.
    pub(crate) fn answered(&self, outcome: Outcome, event: Option<&Event>, started: Instant) {
        let meters = &self.meters;
        meters.ack_time.record(started.elapsed());
        match event {
            Some(event) => log_event!(debug, event, outcome = outcome.code(), "answered"),
            None => {
                tracing::debug!(endpoint = &*self.endpoint, outcome = outcome.code(), "answered")
            }
        }
        match outcome {
            Outcome::Accepted => meters.accepted.add(1),
            Outcome::Duplicate => meters.duplicate.add(1),
            _ => meters.deliveries(outcome.code(), "").add(1),
        }
        // Anyone can send a handshake, so it says nothing about the sender.
        if outcome != Outcome::Handshake {
            let now = SystemTime::now();
            let mut health = self.health.lock();
            // The gauges count in whole seconds, so most acks change none of them.
            let has_changed = (health.failures, health.refusals) != (0, 0)
                || health.last_success.map(unix_seconds) != Some(unix_seconds(now));
            (health.failures, health.refusals, health.last_success) = (0, 0, Some(now));
            if has_changed {
                self.publish(&health);
            }
        }
    }

    /// Records a request that got no 2xx. It has an `event` if it proved authentic.
    pub(crate) fn rejected(&self, rejection: Rejection, event: Option<&Event>, started: Instant) {
        let (endpoint, meters, reason) = (&*self.endpoint, &self.meters, rejection.code());
        meters.ack_time.record(started.elapsed());
        let outcome = if rejection.status().is_server_error() { "unavailable" } else { "rejected" };
        meters.deliveries(outcome, reason).add(1);
        let status = rejection.status().as_u16();
        match event {
            // These take a valid signature, and each names an event that may never come again.
            Some(event) => log_event!(warn, event, status, reason, "{rejection}"),
            None if self.may_log(reason) => {
                tracing::warn!(
                    endpoint,
                    status,
                    reason,
                    "{rejection} (logged at most once a minute)"
                );
            }
            None => tracing::debug!(endpoint, status, reason, "{rejection}"),
        }

        let is_our_failure = event.is_some() || rejection == Rejection::LookupFailed;
        let mut health = self.health.lock();
        let (run, what) = if is_our_failure {
            (&mut health.failures, "deliveries in a row have failed")
        } else if rejection.status() == http::StatusCode::UNAUTHORIZED {
            (&mut health.refusals, "requests in a row were refused, perhaps the sender's")
        } else {
            return;
        };
        *run = run.saturating_add(1);
        let run = *run;
        self.publish(&health);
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
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
