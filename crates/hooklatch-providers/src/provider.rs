use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Response;

use crate::{ConfigError, Delivery, Identity, Scheme, Verifier, envelope};

/// A sender: its signature scheme, its identity rule, and the facts that a receiver must respect.
///
/// Start from a built-in one such as [`Provider::fanvue`], or from [`Provider::new`]. Then add
/// the secret.
///
/// ```
/// use hooklatch_providers::{Provider, Scheme};
/// use std::time::Duration;
///
/// let verifier = Provider::synapse()
///     .with_scheme(Scheme::timestamped("x-synapse-signature", "v1"))
///     .with_tolerance(Duration::from_secs(60))
///     .secrets(["new secret", "old secret"])?;
/// assert_eq!(verifier.provider().name(), "synapse");
/// # Ok::<(), hooklatch_providers::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Provider {
    name: &'static str,
    pub(crate) scheme: Arc<Scheme>,
    pub(crate) identify: Arc<dyn Fn(&Delivery<'_>) -> Identity + Send + Sync>,
    /// The rule of storage format 1, where that was another.
    pub(crate) former_rule: Option<fn(&Delivery<'_>) -> Identity>,
    pub(crate) handshake: Option<Handshake>,
    pub(crate) probe: Option<fn(&[u8]) -> bool>,
    pub(crate) tolerance: Duration,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    timeout: Duration,
    retention: Duration,
    body_limit: usize,
    failure_limit: Option<u32>,
}

/// A signed request that expects an answer of its own.
#[derive(Clone, Copy)]
pub(crate) struct Handshake {
    /// Text that its body holds. Looking for it first spares every event a second verification.
    pub(crate) marker: &'static str,
    pub(crate) answer: fn(&Delivery<'_>) -> Option<String>,
}

pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Provider {
    /// A sender that is not built in.
    ///
    /// An event is identified by its id if the scheme signs one, and otherwise by its id together
    /// with its body, since a body's `id` may name an object that many events are about. If the
    /// sender's retries change the body, call [`with_identity`](Self::with_identity).
    pub fn new(name: &'static str, scheme: Scheme) -> Self {
        Self {
            name,
            scheme: Arc::new(scheme),
            identify: Arc::new(envelope::by_signed_id_or_body),
            former_rule: Some(envelope::by_body_id_alone),
            handshake: None,
            probe: None,
            tolerance: Duration::from_secs(300),
            clock: Arc::new(SystemTime::now),
            timeout: Duration::from_secs(10),
            retention: 30 * DAY,
            body_limit: 2 << 20,
            failure_limit: None,
        }
    }

    /// A verifier with one secret. White space around it is ignored.
    pub fn secret(self, secret: impl AsRef<str>) -> Result<Verifier, ConfigError> {
        self.secrets([secret])
    }

    /// A verifier that accepts any of several secrets, as during a rotation.
    pub fn secrets(
        self,
        secrets: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Verifier, ConfigError> {
        Verifier::new(self, secrets)
    }

    /// Replaces the signature scheme, and keeps the rest.
    #[must_use]
    pub fn with_scheme(mut self, scheme: Scheme) -> Self {
        self.scheme = Arc::new(scheme);
        self
    }

    /// Replaces the identity rule. Events stored under the old rule are no longer recognised.
    #[must_use]
    pub fn with_identity(
        mut self,
        rule: impl Fn(&Delivery<'_>) -> Identity + Send + Sync + 'static,
    ) -> Self {
        self.identify = Arc::new(rule);
        self.former_rule = None;
        self
    }

    pub(crate) fn with_former_rule(self, rule: fn(&Delivery<'_>) -> Identity) -> Self {
        Self { former_rule: Some(rule), ..self }
    }

    /// How far a signed timestamp may be from the clock, either way. Default: 300 s.
    #[must_use]
    pub fn with_tolerance(mut self, tolerance: Duration) -> Self {
        self.tolerance = tolerance;
        self
    }

    /// Replaces the system clock, for verifying and for signing.
    #[must_use]
    pub fn with_clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// How long the sender waits for an answer. Default: 10 s.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long to remember an event's key. Cover the sender's whole retry schedule. Default: 30 days.
    #[must_use]
    pub fn with_retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// The largest body to read, in bytes. Default: 2 MiB.
    #[must_use]
    pub fn with_body_limit(mut self, bytes: usize) -> Self {
        self.body_limit = bytes;
        self
    }

    /// After how many failures in a row the sender switches an endpoint off.
    #[must_use]
    pub fn with_failure_limit(mut self, failures: u32) -> Self {
        self.failure_limit = Some(failures);
        self
    }

    /// The sender's name, such as `fanvue`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The signature scheme, to vary it or lend it to another provider.
    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    /// The time on this provider's clock.
    pub fn now(&self) -> SystemTime {
        (self.clock)()
    }

    /// How long the sender waits for an answer.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long to remember a key: never less than a captured delivery stays valid.
    pub fn retention(&self) -> Duration {
        // Timestamps are whole seconds, so the window is up to a second wider than it seems.
        let replay_window = self.tolerance.saturating_add(Duration::from_secs(1)).saturating_mul(2);
        if self.scheme.signs_time() { self.retention.max(replay_window) } else { self.retention }
    }

    /// The largest body to read, in bytes.
    pub fn body_limit(&self) -> usize {
        self.body_limit
    }

    /// After how many failures in a row the sender switches an endpoint off, if that is known.
    pub fn failure_limit(&self) -> Option<u32> {
        self.failure_limit
    }

    /// The answer to an unsigned probe, which may come before any secret exists, if `body` is one.
    ///
    /// [`Verifier::handshake`] includes this check.
    pub fn probe(&self, body: &[u8]) -> Option<Response<String>> {
        self.probe.is_some_and(|is_probe| is_probe(body)).then(Response::default)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("name", &self.name)
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}
