//! The store in Redis or Valkey.
//!
//! A partition's keys share one hash slot, so a partition talks to one primary at a time, over a
//! connection of its own. That is why the `redis` crate's cluster and Sentinel clients are not
//! used: here one primary that hangs delays no other, and `WAIT` follows the write that it is for.

mod connect;
mod error;
mod info;
mod key_names;
mod link;
mod lookout;
mod partition;
mod replies;
mod requests;
mod safety;
mod tls;
mod topology;
mod url;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::future::{FutureExt, join_all};
use hooklatch_providers::Key;
use tokio::time::{sleep, timeout};

use self::error::Error;
use self::key_names::KeyNames;
use self::link::Job;
use self::partition::{Partition, Reply, Site, WATCH_TIME};
use self::topology::Topology;
use super::{
    Admission, Batch, Connecting, Position, Receipt, Row, Search, State, Stats, Store, StoreError,
    async_trait, in_time,
};

/// Keeps events in Redis 7 or later, or Valkey, for any number of processes.
///
/// | Set-up | URL |
/// |---|---|
/// | One server | `redis://[[user]:password@]host[:port][/db]` |
/// | Sentinel | `redis+sentinel://[[user]:password@]host[:port],…/name[/db]` |
/// | Cluster | `redis+cluster://[[user]:password@]host[:port],…` |
///
/// `rediss` in place of `redis` turns TLS on. Options follow a `?`:
///
/// | Option | Gives |
/// |---|---|
/// | `ca=PATH` | the certificates to trust: a private authority's, or the server's own |
/// | `cert=PATH`, `key=PATH` | a client certificate, and its key if that is in another file |
/// | `server_name=NAME` | the name to verify, in place of each node's address |
/// | `failover=managed` | your word that the host promotes a replica, and never restarts a primary empty |
/// | `sentinel_username`, `sentinel_password` | the sentinels' login |
///
/// Clones share their connections.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    site: Arc<Site>,
    namespace: String,
    partitions: Vec<Partition>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Serve,
    ServeAtRisk,
    Inspect,
}

impl RedisStore {
    /// Connects, and refuses a server that is set up to lose data. One that is set up so later gets
    /// no new events.
    ///
    /// Services that use different namespaces never see each other's events.
    pub fn connect(url: &str, namespace: &str) -> Connecting<Self> {
        Self::start(url, namespace, Purpose::Serve)
    }

    /// Connects to a server even if it may evict events, or forget them in a restart.
    pub fn connect_allowing_data_loss(url: &str, namespace: &str) -> Connecting<Self> {
        Self::start(url, namespace, Purpose::ServeAtRisk)
    }

    /// Connects to a namespace that a service has already used, to inspect or repair it.
    pub async fn connect_existing(url: &str, namespace: &str) -> Result<Self, StoreError> {
        Self::start(url, namespace, Purpose::Inspect).await
    }

    fn start(url: &str, namespace: &str, purpose: Purpose) -> Connecting<Self> {
        let (target, namespace) = (url::parse(url), namespace.trim().to_owned());
        Connecting::new(format!("the Redis namespace {namespace:?}"), move || {
            if namespace.is_empty() {
                return Err(StoreError::Config("the Redis namespace is empty".into()));
            }
            let site = Arc::new(Site {
                topology: Arc::new(Topology::new(target?)?),
                is_guarded: purpose == Purpose::Serve,
                upgraded_at: None.into(),
                warned: std::sync::Once::new(),
                is_near: false.into(),
            });
            let partitions = KeyNames::for_partitions(&namespace, site.topology.is_cluster());
            let partitions = partitions.map(|keys| Partition::new(keys, site.clone())).collect();
            let store = Self(Arc::new(Shared { site, namespace, partitions }));
            Ok((store.clone(), store.check(purpose).boxed()))
        })
    }

    async fn check(self, purpose: Purpose) -> Result<(), StoreError> {
        let Shared { site, namespace, partitions } = &*self.0;
        let may_create = purpose != Purpose::Inspect;
        let checks = join_all(partitions.iter().map(|part| in_time(part.survey(may_create)))).await;
        // One primary that is down must not stop the others from serving.
        let is_down =
            |check: &Result<_, StoreError>| matches!(check, Err(StoreError::Unavailable(_)));
        let has_one_up = !checks.iter().all(is_down);
        let checks = checks.into_iter().filter(|check| !(has_one_up && is_down(check)));
        let are_used: Vec<bool> = checks.collect::<Result<_, StoreError>>()?;
        if !may_create && !are_used.contains(&true) {
            let place = format!("{} under the namespace {namespace:?}", site.topology);
            return Err(StoreError::NotFound(place.into()));
        }
        Ok(())
    }

    async fn with<T>(
        &self,
        partition: usize,
        job: Job<'_>,
        read: impl FnOnce(Reply) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        read(self.0.partitions[partition].run(job).await?)
            .map_err(|error| error.at(&self.0.site.topology))
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn commit(
        &self,
        partition: usize,
        batch: Arc<Batch>,
    ) -> Result<Vec<Receipt>, StoreError> {
        let read = |Reply { value, risk, .. }| {
            let mut receipts = replies::read_receipts(&batch, value)?;
            if risk.is_some() {
                receipts.iter_mut().for_each(|receipt| receipt.admissions.fill(Admission::Unsafe));
            }
            Ok(receipts)
        };
        self.with(partition, Job::Commit(&batch), read).await
    }

    async fn probe(&self, partition: usize) -> Result<(), StoreError> {
        let risk = self.0.partitions[partition].run(Job::Probe).await?.risk;
        risk.map_or(Ok(()), |risk| Err(StoreError::Unsafe(risk.to_string().into())))
    }

    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError> {
        let read = |Reply { value, memory, .. }| {
            let (mut all, keys) = replies::read_stats(value)?;
            // A cluster's node holds several partitions, which are much alike.
            let keys = keys * self.0.site.topology.partitions_per_primary(self.partitions());
            let warning = memory.and_then(|memory| safety::memory_warning(&memory, keys));
            all.iter_mut().for_each(|stats| stats.warning.clone_from(&warning));
            Ok(all)
        };
        self.with(partition, Job::Stats, read).await
    }

    async fn list(
        &self,
        partition: usize,
        endpoint: &str,
        state: State,
        after: Option<Position>,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let list =
            requests::list(&self.0.partitions[partition].keys, endpoint, state, after, limit);
        self.with(partition, Job::Read(&list), |reply| replies::read_rows(reply.value)).await
    }

    async fn search(
        &self,
        partition: usize,
        endpoint: &str,
        search: Search,
    ) -> Result<Vec<Row>, StoreError> {
        let search = requests::search(&self.0.partitions[partition].keys, endpoint, search);
        self.with(partition, Job::Read(&search), |reply| replies::read_rows(reply.value)).await
    }

    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError> {
        let get = requests::get(&self.0.partitions[partition].keys, endpoint, key);
        Ok(self
            .with(partition, Job::Read(&get), |reply| replies::read_rows(reply.value))
            .await?
            .pop())
    }

    async fn changed(&self, partition: usize) {
        // Commits report what is wrong, and the worker's poll covers for the wake-ups.
        if !matches!(
            timeout(2 * WATCH_TIME, self.0.partitions[partition].watch()).await,
            Ok(Ok(()))
        ) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn partitions(&self) -> usize {
        self.0.partitions.len()
    }

    fn commits_in_flight(&self) -> usize {
        // A cluster has one in each of its partitions.
        let is_one_enough = self.partitions() > 1 || self.0.site.is_near.load(Ordering::Relaxed);
        if is_one_enough { 1 } else { partition::LINKS }
    }

    fn upgraded_at(&self) -> Option<SystemTime> {
        // Until a server has answered, it may be one in format 1.
        self.0.site.upgraded_at.read().unwrap_or_else(|| Some(SystemTime::now()))
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { site, namespace, .. } = &*self.0;
        f.debug_struct("RedisStore")
            .field("at", &site.topology.to_string())
            .field("namespace", namespace)
            .finish()
    }
}
