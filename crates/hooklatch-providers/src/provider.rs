use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, Response, StatusCode};

use crate::public_url::PublicUrl;
use crate::retries::DAY;
use crate::sample::Sample;
use crate::{
    BatchTooLarge, ConfigError, Delivery, Field, Identity, Incoming, Retries, Scheme, Verifier,
    envelope,
};

/// A sender: its signature scheme, its identity rule, and the facts that a receiver must respect.
///
/// Start from a built-in one such as [`Provider::fanvue`], or from [`Provider::new`]. Then add
/// the secret. Clones are cheap.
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
pub struct Provider(pub(crate) Arc<Facts>);

#[derive(Clone)]
pub(crate) struct Facts {
    name: &'static str,
    /// Never empty.
    pub(crate) schemes: Vec<Scheme>,
    pub(crate) public_url: Option<PublicUrl>,
    pub(crate) identify: Arc<dyn Fn(&Delivery<'_>) -> Identity + Send + Sync>,
    /// The rule of storage format 1, where that was another.
    pub(crate) former_rule: Option<fn(&Delivery<'_>) -> Identity>,
    pub(crate) entity: Option<EntityRule>,
    pub(crate) splitter: Option<Arc<Splitter>>,
    pub(crate) handshake: Option<Arc<Handshake>>,
    probe: Option<Arc<Probe>>,
    replies: Vec<Response<&'static str>>,
    tolerance: Duration,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    timeout: Duration,
    retention: Duration,
    body_limit: usize,
    failure_limit: Option<u32>,
    retries: Retries,
    pub(crate) sample: Sample,
    /// A mistake in a call of the builder.
    fault: Option<ConfigError>,
}

type EntityRule = for<'a> fn(&Delivery<'a>) -> Option<Field<'a>>;
pub(crate) type Items<'a> = Vec<Cow<'a, [u8]>>;
type Splitter =
    dyn for<'a> Fn(&Delivery<'a>) -> Result<Option<Items<'a>>, BatchTooLarge> + Send + Sync;
type Handshake = dyn Fn(&Delivery<'_>, &str) -> Option<Response<String>> + Send + Sync;
type Probe = dyn Fn(&Incoming<'_>) -> Option<Response<String>> + Send + Sync;

impl Provider {
    /// A sender that is not built in.
    ///
    /// An event is identified by its id if the scheme signs one, and otherwise by its id together
    /// with its body, since a body's `id` may name an object that many events are about. If the
    /// sender's retries change the body, call [`with_identity`](Self::with_identity).
    pub fn new(name: &'static str, scheme: Scheme) -> Self {
        Self(Arc::new(Facts {
            name,
            schemes: vec![scheme],
            public_url: None,
            identify: Arc::new(envelope::by_signed_id_or_body),
            former_rule: Some(envelope::by_body_id_alone),
            entity: None,
            splitter: None,
            handshake: None,
            probe: None,
            replies: Vec::new(),
            tolerance: Duration::from_secs(300),
            clock: Arc::new(SystemTime::now),
            timeout: Duration::from_secs(10),
            retention: 30 * DAY,
            body_limit: 2 << 20,
            failure_limit: None,
            retries: Retries::default(),
            sample: Sample::default(),
            fault: None,
        }))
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

    /// Finds the mistakes that adding a secret would, other than those in the secret.
    pub fn check(&self) -> Result<(), ConfigError> {
        let Facts { schemes, public_url, fault, .. } = &*self.0;
        fault.clone().map_or(Ok(()), Err)?;
        for (index, scheme) in schemes.iter().enumerate() {
            scheme.check()?;
            if let Some(fault) = schemes[..index].iter().find_map(|other| scheme.clash(other)) {
                return Err(ConfigError::Scheme(fault.into()));
            } else if scheme.protocol().needs_url() && public_url.is_none() {
                return Err(ConfigError::PublicUrl);
            }
        }
        Ok(())
    }

    pub(crate) fn change(mut self, change: impl FnOnce(&mut Facts)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_fault(self, fault: ConfigError) -> Self {
        self.change(|facts| facts.fault = Some(fault))
    }
}

/// How its deliveries are verified.
impl Provider {
    /// Replaces the signature schemes with this one, and keeps the rest.
    #[must_use]
    pub fn with_scheme(self, scheme: Scheme) -> Self {
        self.change(|facts| facts.schemes = vec![scheme])
    }

    /// Accepts this scheme as well, with each secret that it can use.
    #[must_use]
    pub fn or_scheme(self, scheme: Scheme) -> Self {
        self.change(|facts| facts.schemes.push(scheme))
    }

    /// The URL that the sender was given, for a scheme that signs it.
    ///
    /// An origin such as `https://example.com` is followed by each request's path. A URL with a path
    /// is used as it is, which suits a proxy that rewrites paths. The query is the request's.
    #[must_use]
    pub fn with_public_url(self, url: &str) -> Self {
        match PublicUrl::parse(url) {
            Ok(url) => self.change(|facts| facts.public_url = Some(url)),
            Err(fault) => self.with_fault(fault),
        }
    }

    /// How far a signed timestamp may be from the clock, either way. Default: 300 s.
    #[must_use]
    pub fn with_tolerance(self, tolerance: Duration) -> Self {
        self.change(|facts| facts.tolerance = tolerance)
    }

    /// Replaces the system clock, for verifying and for signing.
    #[must_use]
    pub fn with_clock(self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.change(|facts| facts.clock = Arc::new(now))
    }

    /// The first signature scheme, to vary it or lend it to another provider.
    pub fn scheme(&self) -> &Scheme {
        &self.0.schemes[0]
    }

    /// The headers in which the sender puts the secret itself.
    pub fn secret_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.0.schemes.iter().filter_map(|scheme| scheme.protocol().header_with_secret())
    }

    /// How far a signed timestamp may be from the clock.
    pub fn tolerance(&self) -> Duration {
        self.0.tolerance
    }

    /// The time on this provider's clock.
    pub fn now(&self) -> SystemTime {
        (self.0.clock)()
    }
}

/// What its events are.
impl Provider {
    /// Replaces the identity rule. Events stored under the old rule are no longer recognised.
    #[must_use]
    pub fn with_identity(
        self,
        rule: impl Fn(&Delivery<'_>) -> Identity + Send + Sync + 'static,
    ) -> Self {
        self.change(|facts| (facts.identify, facts.former_rule) = (Arc::new(rule), None))
    }

    /// Makes each item of a batch an event, with its own key, retries and body.
    ///
    /// `split` gives the items' bodies, or `None` if the delivery is one event as it stands.
    #[must_use]
    pub fn with_splitter(
        self,
        split: impl for<'a> Fn(&Delivery<'a>) -> Option<Vec<Cow<'a, [u8]>>> + Send + Sync + 'static,
    ) -> Self {
        self.change(|facts| facts.splitter = Some(Arc::new(move |delivery| Ok(split(delivery)))))
    }

    pub(crate) fn with_former_rule(self, rule: fn(&Delivery<'_>) -> Identity) -> Self {
        self.change(|facts| facts.former_rule = Some(rule))
    }

    pub(crate) fn with_entity(self, rule: EntityRule) -> Self {
        self.change(|facts| facts.entity = Some(rule))
    }

    pub(crate) fn with_sample(self, event_type: &'static str, body: &'static str) -> Self {
        self.change(|facts| facts.sample = Sample { event_type, body, ..facts.sample })
    }

    pub(crate) fn with_type_header(self, name: &'static str, value: &'static str) -> Self {
        self.change(|facts| facts.sample.type_header = Some((name, value)))
    }
}

/// How it is answered.
impl Provider {
    /// Answers the authentic deliveries that are no events. `answer` also gets the secret that the
    /// delivery has proved, and gives `None` for an event.
    #[must_use]
    pub fn with_handshake(
        self,
        answer: impl Fn(&Delivery<'_>, &str) -> Option<Response<String>> + Send + Sync + 'static,
    ) -> Self {
        self.change(|facts| facts.handshake = Some(Arc::new(answer)))
    }

    /// Answers requests that come with no signature. **Anyone can send one,** so reveal nothing.
    ///
    /// `answer` sees every request first. Only a POST comes with its body.
    #[must_use]
    pub fn with_probe(
        self,
        answer: impl Fn(&Incoming<'_>) -> Option<Response<String>> + Send + Sync + 'static,
    ) -> Self {
        self.change(|facts| facts.probe = Some(Arc::new(answer)))
    }

    /// A 2xx to send in place of the inbox's 200, or a 4xx in place of its 401.
    #[must_use]
    pub fn with_reply(self, reply: Response<&'static str>) -> Self {
        if reply.status().is_success() || reply.status().is_client_error() {
            return self.change(|facts| facts.replies.push(reply));
        }
        self.with_fault(ConfigError::Scheme("`with_reply` takes a 2xx or a 4xx".into()))
    }

    /// What the sender wants in place of a response with this status, if anything.
    pub fn reply(&self, status: StatusCode) -> Option<&Response<&'static str>> {
        let is_replaceable = matches!(status, StatusCode::OK | StatusCode::UNAUTHORIZED);
        let fits = |reply: &&Response<&str>| reply.status().is_success() == status.is_success();
        self.0.replies.iter().rfind(fits).filter(|_| is_replaceable)
    }

    /// The answer to an unsigned probe, which may come before any secret exists, if `request` is one.
    ///
    /// [`Verifier::receive`] includes this check.
    pub fn probe_request(&self, request: &Incoming<'_>) -> Option<Response<String>> {
        self.0.probe.as_ref()?(request)
    }

    /// [`probe_request`](Self::probe_request) for a POST of `body`.
    pub fn probe(&self, body: &[u8]) -> Option<Response<String>> {
        self.probe_request(&Incoming::post(&HeaderMap::new(), body))
    }
}

/// Its name and its limits.
impl Provider {
    /// How long the sender waits for an answer. Default: 10 s.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.change(|facts| facts.timeout = timeout)
    }

    /// How long to remember an event's key. Cover the sender's whole retry schedule. Default: 30 days.
    #[must_use]
    pub fn with_retention(self, retention: Duration) -> Self {
        self.change(|facts| facts.retention = retention)
    }

    /// The largest body to read, in bytes. Default: 2 MiB.
    #[must_use]
    pub fn with_body_limit(self, bytes: usize) -> Self {
        self.change(|facts| facts.body_limit = bytes)
    }

    /// After how many failures in a row the sender switches an endpoint off.
    #[must_use]
    pub fn with_failure_limit(self, failures: u32) -> Self {
        self.change(|facts| facts.failure_limit = Some(failures))
    }

    /// What the sender does when a delivery fails.
    #[must_use]
    pub fn with_retries(self, retries: Retries) -> Self {
        self.change(|facts| facts.retries = retries)
    }

    /// The sender's name, such as `fanvue`.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// How long the sender waits for an answer.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// How long to remember a key: never less than a captured delivery stays valid.
    pub fn retention(&self) -> Duration {
        let Facts { schemes, tolerance, retention, .. } = &*self.0;
        // Timestamps are whole seconds, so the window is up to a second wider than it seems.
        let replay_window = tolerance.saturating_add(Duration::from_secs(1)).saturating_mul(2);
        if schemes.iter().any(Scheme::may_sign_time) {
            replay_window.max(*retention)
        } else {
            *retention
        }
    }

    /// The largest body to read, in bytes.
    pub fn body_limit(&self) -> usize {
        self.0.body_limit
    }

    /// After how many failures in a row the sender switches an endpoint off, if that is known.
    pub fn failure_limit(&self) -> Option<u32> {
        self.0.failure_limit
    }

    /// What the sender does when a delivery fails.
    pub fn retries(&self) -> &Retries {
        &self.0.retries
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("name", &self.0.name)
            .field("schemes", &self.0.schemes)
            .finish_non_exhaustive()
    }
}
