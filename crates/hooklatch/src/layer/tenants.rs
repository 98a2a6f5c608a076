//! Finding a request's tenant: in the cache, or through the one lookup that is in flight for it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared, WeakShared};
use hooklatch_providers::Provider;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

use super::answer::Rejection;
use super::request_head::{Reads, RequestHead};
use super::tenant_cache::{Cache, Entry, Known};
use crate::call::BoxError;
use crate::throttle::Throttle;

/// How long a request waits for a lookup when there are older secrets to fall back on.
const PATIENCE: Duration = Duration::from_millis(500);
/// A lookup that hangs would otherwise be shared for ever.
const LOOKUP_TIME: Duration = Duration::from_secs(30);

/// Gives a tenant's id and secrets.
pub(super) type Resolver = dyn Fn(RequestHead) -> BoxFuture<'static, Result<Option<(String, Vec<String>)>, BoxError>>
    + Send
    + Sync;

type Found = Result<Arc<Known>, Rejection>;
/// It gives the name that its answer holds for, which is known only once the resolver has run.
type Lookup = BoxFuture<'static, (Option<Vec<u8>>, Found)>;

pub(super) struct Tenants {
    pub(super) provider: Provider,
    pub(super) reads: Arc<Reads>,
    resolver: Box<Resolver>,
    state: Mutex<State>,
    throttle: Throttle,
}

#[derive(Default)]
struct State {
    cache: Cache,
    /// A lookup ends when its last request has gone, so made-up names hold nothing.
    lookups: HashMap<Vec<u8>, (WeakShared<Lookup>, RequestHead)>,
    /// How many parts those names were made of.
    parts: usize,
    /// How many there may be before those that have ended are cleared out.
    lookups_limit: usize,
    /// How often a tenant was forgotten. A lookup from before may have read the revoked secret.
    revocations: u64,
}

impl Tenants {
    pub(super) fn new(provider: Provider, resolver: Box<Resolver>) -> Self {
        let (reads, state, throttle) = Default::default();
        Self { provider, reads, resolver, state, throttle }
    }

    /// The request's tenant, and whether its secrets have just been looked up.
    pub(super) async fn find(
        self: &Arc<Self>,
        head: &RequestHead,
    ) -> Result<(Arc<Known>, bool), Rejection> {
        let now = Instant::now();
        let cached = self.with_entry(head, |entry| {
            (entry.known.clone(), entry.needs_lookup(now), entry.is_failing(now))
        });
        let Some((known, needs_lookup, is_failing)) = cached else {
            return Ok((self.look_up(head).await?, true));
        };
        if !needs_lookup {
            return Ok((known, false));
        }
        // It goes on after this request has stopped waiting.
        let (lookup, is_own) = self.start(head);
        if is_own {
            tokio::spawn(lookup.clone());
        }
        if !is_failing {
            match timeout(PATIENCE, self.follow(head, lookup, is_own)).await {
                Ok(Err(Rejection::LookupFailed)) => {}
                Ok(found) => return Ok((found?, true)),
                Err(_) => _ = self.with_entry(head, |entry| entry.failed_at = Some(Instant::now())),
            }
        }
        self.with_entry(head, |entry| (entry.known.clone(), false)).ok_or(Rejection::LookupFailed)
    }

    /// After a wrong signature, which may be that of a new secret. `None` if it is too soon.
    pub(super) async fn find_again(self: &Arc<Self>, head: &RequestHead) -> Option<Found> {
        let now = Instant::now();
        match self.with_entry(head, |entry| (entry.take_retry(now), entry.is_failing(now))) {
            // It cannot be told from a forgery now, and a sender does not retry a 401.
            Some((false, true)) => Some(Err(Rejection::LookupFailed)),
            Some((false, false)) if !self.is_in_flight(head) => None,
            _ => Some(self.look_up(head).await),
        }
    }

    pub(super) fn forget(&self, id: &str) {
        let mut state = self.state.lock();
        state.cache.forget(id);
        state.lookups.clear();
        state.revocations += 1;
    }

    fn with_entry<T>(&self, head: &RequestHead, read: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let name = head.name()?;
        self.state.lock().cache.get(&name, Instant::now()).map(read)
    }

    /// The state, with its lookups renamed if the resolver has read another part since they started.
    fn lookups(&self) -> MutexGuard<'_, State> {
        let (mut state, parts) = (self.state.lock(), self.reads.count());
        if std::mem::replace(&mut state.parts, parts) != parts {
            let rename = |lookup: (_, RequestHead)| Some((lookup.1.name()?, lookup));
            state.lookups =
                std::mem::take(&mut state.lookups).into_values().filter_map(rename).collect();
        }
        state
    }

    fn is_in_flight(&self, head: &RequestHead) -> bool {
        head.name().and_then(|name| self.lookups().in_flight(&name)).is_some()
    }

    async fn look_up(self: &Arc<Self>, head: &RequestHead) -> Found {
        let (lookup, is_own) = self.start(head);
        self.follow(head, lookup, is_own).await
    }

    async fn follow(
        self: &Arc<Self>,
        head: &RequestHead,
        mut lookup: Shared<Lookup>,
        mut is_own: bool,
    ) -> Found {
        loop {
            let (name, found) = lookup.await;
            // The resolver may have read a part that it had not before, in which the two differ.
            if is_own || name.is_some() && name == head.name() {
                return found;
            }
            (lookup, is_own) = self.start(head);
        }
    }

    /// The lookup in flight for this request's name, and whether it is a new one.
    fn start(self: &Arc<Self>, head: &RequestHead) -> (Shared<Lookup>, bool) {
        let (mut state, name) = (self.lookups(), head.name());
        if let Some(lookup) = name.as_ref().and_then(|name| state.in_flight(name)) {
            return (lookup, false);
        }
        let lookup = self.clone().resolve(head.clone(), state.revocations).boxed().shared();
        if state.lookups.len() >= state.lookups_limit {
            state.lookups.retain(|_, (lookup, _)| lookup.upgrade().is_some());
            state.lookups_limit = 2 * state.lookups.len() + 64;
        }
        state.lookups.extend(name.zip(lookup.downgrade().map(|lookup| (lookup, head.clone()))));
        (lookup, true)
    }

    async fn resolve(
        self: Arc<Self>,
        head: RequestHead,
        revocations: u64,
    ) -> (Option<Vec<u8>>, Found) {
        let asking = AssertUnwindSafe(async { (self.resolver)(head.clone()).await }).catch_unwind();
        let answer = match timeout(LOOKUP_TIME, asking).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err("the resolver panicked".into())),
            Err(_) => Err(format!("no answer within {LOOKUP_TIME:?}").into()),
        };
        let has_answered = answer.is_ok();
        let found = answer.and_then(|tenant| tenant.map(|tenant| self.known(tenant)).transpose());
        let found = found
            .map_err(|error| self.log(&error))
            .and_then(|known| known.ok_or(Rejection::UnknownTenant));

        let (mut state, name, now) = (self.lookups(), head.name(), Instant::now());
        if state.revocations == revocations {
            name.iter().for_each(|name| _ = state.lookups.remove(name));
            match (&name, &found) {
                (Some(name), Ok(known)) => state.cache.insert(name, known.clone(), now),
                // A tenant that is gone, or whose secret is blanked, has no last good one.
                (Some(name), Err(_)) if has_answered => state.cache.remove(name),
                (Some(name), Err(_)) => state
                    .cache
                    .get(name, now)
                    .into_iter()
                    .for_each(|entry| entry.failed_at = Some(now)),
                (None, _) => {}
            }
        }
        (name, found)
    }

    fn known(&self, (id, secrets): (String, Vec<String>)) -> Result<Arc<Known>, BoxError> {
        let verifier = self.provider.clone().secrets(&secrets);
        let verifier = verifier.map_err(|error| format!("tenant {id:?}: {error}"))?;
        Ok(Arc::new(Known { id, verifier, is_proven: false.into() }))
    }

    fn log(&self, error: &BoxError) -> Rejection {
        if self.throttle.allows("lookup") {
            // The error may quote the request, so it is escaped.
            let (provider, error) = (self.provider.name(), error.to_string());
            tracing::error!(
                provider,
                ?error,
                "a secret lookup failed (logged at most once a minute)"
            );
        }
        Rejection::LookupFailed
    }
}

impl State {
    fn in_flight(&self, name: &[u8]) -> Option<Shared<Lookup>> {
        self.lookups.get(name)?.0.upgrade()
    }
}
