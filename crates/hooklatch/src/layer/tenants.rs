//! Finding a request's tenant: in the cache, or through the one lookup that is in flight for it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared, WeakShared};
use hooklatch_providers::Provider;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::request_head::{Parts, RequestHead};
use super::tenant_cache::{Cache, Entry, Known};
use crate::call::BoxError;
use crate::throttle::Throttle;

/// How long a request waits for a lookup when there are older secrets to fall back on.
const PATIENCE: Duration = Duration::from_millis(500);
/// A lookup that hangs would otherwise be shared for ever.
const LOOKUP_TIME: Duration = Duration::from_secs(30);
/// A resolver may read different parts for different tenants, but in no more ways than this.
const MOST_WAYS: usize = 8;

/// Gives a tenant's id and secrets.
pub(super) type Resolver = dyn Fn(RequestHead) -> BoxFuture<'static, Result<Option<(String, Vec<String>)>, BoxError>>
    + Send
    + Sync;

/// Why there are no secrets for a request.
#[derive(Clone)]
pub(super) enum Missing {
    Unknown,
    Failed,
    /// This tenant's are unusable.
    Unusable(Arc<str>),
}

type Found = Result<Arc<Known>, Missing>;
/// It also gives the request that it was made for, which knows what was read of it.
type Lookup = BoxFuture<'static, (RequestHead, Found)>;

pub(super) struct Tenants {
    pub(super) provider: Provider,
    resolver: Box<Resolver>,
    state: Mutex<State>,
    throttle: Throttle,
}

#[derive(Default)]
struct State {
    cache: Cache,
    /// What the lookups that found a tenant have read. A request has a name in the cache for each.
    ways: Vec<Parts>,
    /// A lookup ends when its last request has gone, so made-up names hold nothing.
    lookups: HashMap<Vec<u8>, WeakShared<Lookup>>,
    /// How many there may be before those that have ended are cleared out.
    lookups_limit: usize,
    /// How often a tenant was forgotten. A lookup from before may have read the revoked secret.
    revocations: u64,
}

impl Tenants {
    pub(super) fn new(provider: Provider, resolver: Box<Resolver>) -> Self {
        Self { provider, resolver, state: Mutex::default(), throttle: Throttle::default() }
    }

    /// The request's tenant, and whether its secrets have just been looked up.
    pub(super) async fn find(
        self: &Arc<Self>,
        head: &RequestHead,
    ) -> Result<(Arc<Known>, bool), Missing> {
        let now = Instant::now();
        let read = |entry: &mut Entry| {
            (entry.known.clone(), entry.needs_lookup(now), entry.is_failing(now))
        };
        let Some((known, needs_lookup, is_failing)) = self.with_entry(head, read) else {
            return Ok((self.follow(head, self.start(head)).await?, true));
        };
        if !needs_lookup {
            return Ok((known, false));
        }
        let (lookup, is_own) = self.start(head);
        if is_own {
            // It goes on after this request has stopped waiting.
            tokio::spawn(lookup.clone());
        }
        if !is_failing {
            match timeout(PATIENCE, self.follow(head, (lookup, is_own))).await {
                Ok(Err(Missing::Failed)) => {}
                Ok(found) => return Ok((found?, true)),
                Err(_) => _ = self.with_entry(head, |entry| entry.failed_at = Some(Instant::now())),
            }
        }
        self.with_entry(head, |entry| (entry.known.clone(), false)).ok_or(Missing::Failed)
    }

    /// After a wrong signature, which may be that of a new secret. `None` if it is too soon.
    pub(super) async fn find_again(self: &Arc<Self>, head: &RequestHead) -> Option<Found> {
        let now = Instant::now();
        let lookup =
            match self.with_entry(head, |entry| (entry.take_retry(now), entry.is_failing(now))) {
                // It cannot be told from a forgery now, and a sender does not retry a 401.
                Some((false, true)) => return Some(Err(Missing::Failed)),
                Some((false, false)) => (self.state.lock().in_flight(head)?, false),
                _ => self.start(head),
            };
        Some(self.follow(head, lookup).await)
    }

    pub(super) fn forget(&self, id: &str) {
        let mut state = self.state.lock();
        state.cache.forget(id);
        state.lookups.clear();
        state.revocations += 1;
    }

    fn with_entry<T>(&self, head: &RequestHead, read: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let (State { cache, ways, .. }, now) = (&mut *self.state.lock(), Instant::now());
        let mut names = ways.iter().filter_map(|parts| head.name(parts));
        let name = names.find(|name| cache.get(name, now).is_some())?;
        cache.get(&name, now).map(read)
    }

    async fn follow(
        self: &Arc<Self>,
        head: &RequestHead,
        (lookup, is_own): (Shared<Lookup>, bool),
    ) -> Found {
        match lookup.await {
            (asked, found) if is_own || asked.agrees_with(head) => found,
            (_, Err(Missing::Failed)) => Err(Missing::Failed),
            // Only now is it known that the resolver reads a part in which the two differ.
            _ => {
                let revocations = self.state.lock().revocations;
                self.clone().resolve(head.unread(), None, revocations).await.1
            }
        }
    }

    /// The lookup in flight for this request, and whether it is a new one.
    fn start(self: &Arc<Self>, head: &RequestHead) -> (Shared<Lookup>, bool) {
        let mut state = self.state.lock();
        if let Some(lookup) = state.in_flight(head) {
            return (lookup, false);
        }
        let name = state.lookup_name(head);
        let lookup =
            self.clone().resolve(head.unread(), name.clone(), state.revocations).boxed().shared();
        if state.lookups.len() >= state.lookups_limit {
            state.lookups.retain(|_, lookup| lookup.upgrade().is_some());
            state.lookups_limit = 2 * state.lookups.len() + 64;
        }
        state.lookups.extend(name.zip(lookup.downgrade()));
        (lookup, true)
    }

    async fn resolve(
        self: Arc<Self>,
        head: RequestHead,
        name: Option<Vec<u8>>,
        revocations: u64,
    ) -> (RequestHead, Found) {
        let asking = AssertUnwindSafe(async { (self.resolver)(head.clone()).await }).catch_unwind();
        let found = match timeout(LOOKUP_TIME, asking).await {
            Ok(Ok(Ok(Some((id, secrets))))) => self.known(id.into(), &secrets),
            Ok(Ok(Ok(None))) => Err(Missing::Unknown),
            Ok(Ok(Err(error))) => Err(self.fail(&error.to_string(), Missing::Failed)),
            Ok(Err(_)) => Err(self.fail("the resolver panicked", Missing::Failed)),
            Err(_) => Err(self.fail("the resolver did not answer", Missing::Failed)),
        };
        let mut state = self.state.lock();
        if state.revocations == revocations {
            name.iter().for_each(|name| _ = state.lookups.remove(name));
            state.record(&head, &found, Instant::now());
        }
        (head, found)
    }

    fn known(&self, id: Arc<str>, secrets: &[String]) -> Found {
        match self.provider.clone().secrets(secrets) {
            Ok(verifier) => Ok(Arc::new(Known { id, verifier, is_proven: false.into() })),
            Err(error) => Err(self.fail(&format!("tenant {id:?}: {error}"), Missing::Unusable(id))),
        }
    }

    fn fail(&self, error: &str, why: Missing) -> Missing {
        if self.throttle.allows("lookup") {
            // The error may quote the request, so it is escaped.
            let provider = self.provider.name();
            tracing::error!(
                provider,
                ?error,
                "a secret lookup failed (logged at most once a minute)"
            );
        }
        why
    }
}

impl State {
    /// Requests with the same name probably have the same tenant. At first, the path is a guess.
    fn lookup_name(&self, head: &RequestHead) -> Option<Vec<u8>> {
        match &self.ways[..] {
            [] => Some(head.path().into()),
            ways => ways
                .iter()
                .map(|parts| head.name(parts))
                .try_fold(Vec::new(), |all, name| Some([all, name?].concat())),
        }
    }

    fn in_flight(&self, head: &RequestHead) -> Option<Shared<Lookup>> {
        self.lookups.get(&self.lookup_name(head)?)?.upgrade()
    }

    fn record(&mut self, head: &RequestHead, found: &Found, now: Instant) {
        let read = head.read();
        if found.is_ok() && !self.ways.contains(&read) && self.ways.len() < MOST_WAYS {
            self.ways.push(read.clone());
        }
        for (parts, name) in self.ways.iter().filter_map(|parts| Some((parts, head.name(parts)?))) {
            match found {
                Ok(known) if *parts == read => self.cache.insert(&name, known.clone(), now),
                Err(Missing::Failed) => self
                    .cache
                    .get(&name, now)
                    .into_iter()
                    .for_each(|entry| entry.failed_at = Some(now)),
                // A tenant that is gone, or whose secret is blanked, has no last good one.
                _ => self.cache.remove(&name),
            }
        }
    }
}
