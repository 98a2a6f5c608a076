//! How an endpoint answers its sender, and the warning before a sender switches an endpoint off.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::meters::Meters;
use crate::throttle::Throttle;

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

/// What is watched of one endpoint.
pub(crate) struct Monitor {
    pub(crate) name: Arc<str>,
    pub(crate) meters: Meters,
    pub(crate) throttle: Throttle,
    health: Mutex<Health>,
}

/// A kind of answer that a sender counts against the endpoint.
#[derive(Clone, Copy)]
pub(crate) enum Streak {
    /// A 503 that is our own fault.
    Failures,
    /// A 401, which anyone can cause.
    Refusals,
}

impl Monitor {
    pub(crate) fn new(name: &str, failure_limit: Option<u32>) -> Self {
        let health =
            Mutex::new(Health { endpoint: name.into(), failure_limit, ..Health::default() });
        let name: Arc<str> = name.into();
        Self { meters: Meters::new(name.clone()), name, throttle: Throttle::default(), health }
    }

    pub(crate) fn set_failure_limit(&self, limit: Option<u32>) {
        self.health.lock().failure_limit = limit;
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

    /// Records an authentic delivery that got a 2xx, which ends both streaks.
    pub(crate) fn succeeded(&self) {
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

    /// Adds to a streak. It warns at half the sender's limit, and logs an error at the limit.
    pub(crate) fn extend(&self, streak: Streak) {
        let mut health = self.health.lock();
        let (count, what) = match streak {
            Streak::Failures => (&mut health.failures, "deliveries in a row have failed"),
            Streak::Refusals => {
                (&mut health.refusals, "requests in a row were refused, perhaps the sender's")
            }
        };
        *count = count.saturating_add(1);
        let run = *count;
        self.publish(&health);
        let Some(limit) = health.failure_limit else { return };
        drop(health);

        let endpoint = &*self.name;
        // Junk between real deliveries starts a streak of refusals again and again.
        let may_warn =
            || matches!(streak, Streak::Failures) || self.throttle.allows("half the limit");
        if run >= limit && self.throttle.allows(what) {
            tracing::error!(
                endpoint,
                run,
                limit,
                "{run} {what}: check whether the sender has switched this endpoint off"
            );
        } else if run == limit.div_ceil(2) && may_warn() {
            tracing::warn!(
                endpoint,
                run,
                limit,
                "{run} {what}: the sender switches this endpoint off at {limit}"
            );
        }
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
