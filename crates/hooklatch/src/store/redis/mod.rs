//! The store in Redis or Valkey.
//!
//! A partition's keys share one hash slot, so a partition talks to one primary at a time, over a
//! connection of its own. That is why the `redis` crate's cluster and Sentinel clients are not
//! used: here one primary that hangs delays no other, and `WAIT` follows the write that it is for.

mod connect;
mod error;
mod key_names;
mod link;
mod replies;
mod requests;
mod safety;
mod topology;
mod url;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use hooklatch_providers::Key;
use redis::Value;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use self::connect::Connection;
use self::error::Error;
use self::key_names::KeyNames;
use self::link::{Job, Link};
use self::topology::Topology;
use super::clock::system_time;
use super::{Batch, Position, Receipt, Row, State, Stats, Store, StoreError, async_trait, in_time};

/// How long one wait for a wake-up blocks. A server that says nothing for longer is given up.
const WATCH_TIME: Duration = Duration::from_secs(3);

/// Keeps events in Redis 7 or later, or Valkey, for any number of processes.
///
/// | Set-up | URL |
/// |---|---|
/// | One server | `redis://[[user]:password@]host[:port][/db]` |
/// | Sentinel | `redis+sentinel://[[user]:password@]host[:port],…/name[/db]` |
/// | Cluster | `redis+cluster://[[user]:password@]host[:port],…` |
///
/// `rediss` in place of `redis` turns TLS on. The options are `?ca=PATH` for a private certificate
/// authority, and `sentinel_username` and `sentinel_password`. Clones share their connections.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    topology: Arc<Topology>,
    namespace: String,
    partitions: Vec<Partition>,
    upgraded_at: Option<SystemTime>,
}

/// What connecting finds in one partition.
struct Survey {
    is_used: bool,
    upgraded_at: Option<SystemTime>,
    warning: Option<&'static str>,
}

struct Partition {
    keys: KeyNames,
    /// Taken out while in use, so a call that is cancelled halfway leaves no connection behind.
    link: Mutex<Option<Link>>,
    /// A connection that blocks on the wake-up stream, and the last entry that it saw.
    watcher: Mutex<Option<(Connection, String)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Serve,
    ServeAtRisk,
    Inspect,
}

impl RedisStore {
    /// Connects, and refuses a server that is set up to lose data.
    ///
    /// Services that use different namespaces never see each other's events.
    pub async fn connect(url: &str, namespace: &str) -> Result<Self, StoreError> {
        Self::start(url, namespace, Purpose::Serve).await
    }

    /// Connects to a server even if it may evict events, or forget them in a restart.
    pub async fn connect_allowing_data_loss(
        url: &str,
        namespace: &str,
    ) -> Result<Self, StoreError> {
        Self::start(url, namespace, Purpose::ServeAtRisk).await
    }

    /// Connects to a namespace that a service has already used, to inspect or repair it.
    pub async fn connect_existing(url: &str, namespace: &str) -> Result<Self, StoreError> {
        Self::start(url, namespace, Purpose::Inspect).await
    }

    async fn start(url: &str, namespace: &str, purpose: Purpose) -> Result<Self, StoreError> {
        let namespace = namespace.trim();
        if namespace.is_empty() {
            return Err(StoreError::Config("the Redis namespace is empty".into()));
        }
        let topology = Arc::new(Topology::new(url::parse(url)?)?);
        let partitions = KeyNames::for_partitions(namespace, topology.is_cluster());
        let partitions = partitions
            .map(|keys| Partition { keys, link: None.into(), watcher: None.into() })
            .collect();
        let mut shared =
            Shared { topology, namespace: namespace.to_owned(), partitions, upgraded_at: None };

        let checks = join_all(
            shared.partitions.iter().map(|partition| in_time(shared.check(partition, purpose))),
        )
        .await;
        // One primary that is down must not stop the others from serving.
        let is_down =
            |check: &Result<_, StoreError>| matches!(check, Err(StoreError::Unavailable(_)));
        let has_one_up = !checks.iter().all(is_down);
        let checks = checks.into_iter().filter(|check| !(has_one_up && is_down(check)));
        let found: Vec<Survey> = checks.collect::<Result<_, StoreError>>()?;
        shared.upgraded_at = found.iter().filter_map(|found| found.upgraded_at).max();
        if purpose == Purpose::Inspect && !found.iter().any(|found| found.is_used) {
            return Err(StoreError::NotFound(
                format!("{} under the namespace {namespace:?}", shared.topology).into(),
            ));
        }
        if let Some(warning) = found.iter().find_map(|found| found.warning) {
            tracing::warn!("{warning}");
        }
        Ok(Self(Arc::new(shared)))
    }

    /// Runs `job` on the partition's primary.
    async fn with<T>(
        &self,
        partition: usize,
        job: Job<'_>,
        read: impl Fn(Value) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        let Shared { topology, partitions, .. } = &*self.0;
        let Partition { keys, link, .. } = &partitions[partition];
        let mut slot = link.lock().await;
        if let Some(mut link) = slot.take() {
            match link.run(topology, keys, job).await {
                // The server may only have restarted, or handed over, since the last call.
                Err(error) if job.may_repeat_after(&error) => {}
                reply => {
                    let reply = reply.map_err(|error| error.at(topology))?;
                    *slot = Some(link);
                    return read(reply).map_err(|error| error.at(topology));
                }
            }
        }
        let reconnected = async {
            let (mut link, info) = Link::open(topology, keys).await?;
            let reply = link.run(topology, keys, job).await?;
            // Refusing now would lose more events than it saves: senders give up.
            if let Some(risk) = info.and_then(|info| safety::risk(&info)) {
                tracing::warn!("Redis at {topology} can lose acked events: {risk}");
            }
            *slot = Some(link);
            read(reply)
        };
        reconnected.await.map_err(|error| error.at(topology))
    }
}

impl Shared {
    async fn check(&self, partition: &Partition, purpose: Purpose) -> Result<Survey, StoreError> {
        let checked = async {
            let (mut link, info) = Link::open(&self.topology, &partition.keys).await?;
            let warning = match purpose {
                Purpose::Serve => safety::review(info.as_ref(), link.can_wait())?,
                Purpose::ServeAtRisk | Purpose::Inspect => None,
            };
            let (format, upgraded_at) = link.history(&partition.keys).await?;
            let upgraded_at = if format == Some(1) {
                Some(SystemTime::now())
            } else {
                upgraded_at.map(system_time)
            };
            if purpose != Purpose::Inspect {
                link.run(&self.topology, &partition.keys, Job::Create).await?;
            }
            *partition.link.lock().await = Some(link);
            Ok(Survey { is_used: format.is_some(), upgraded_at, warning })
        };
        checked.await.map_err(|error: Error| error.at(&self.topology))
    }

    async fn watch(&self, partition: &Partition) -> Result<(), Error> {
        let mut slot = partition.watcher.lock().await;
        let (mut connection, seen) = match slot.take() {
            Some(watcher) => watcher,
            None => (
                self.topology.connect(&self.topology.locate(partition.keys.slot).await?).await?,
                "0".into(),
            ),
        };
        let mut read = redis::cmd("XREAD");
        read.arg("BLOCK")
            .arg(WATCH_TIME.as_millis() as u64)
            .arg("STREAMS")
            .arg(partition.keys.wake())
            .arg(&seen);
        type Entries = Vec<(String, Value)>;
        let streams: Option<Vec<(Value, Entries)>> =
            read.query_async(&mut connection.client).await?;
        let latest = streams.and_then(|mut streams| streams.pop()?.1.pop());
        *slot = Some((connection, latest.map_or(seen, |(id, _)| id)));
        Ok(())
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn commit(
        &self,
        partition: usize,
        batch: Arc<Batch>,
    ) -> Result<Vec<Receipt>, StoreError> {
        self.with(partition, Job::Commit(&batch), |reply| replies::read_receipts(&batch, reply))
            .await
    }

    async fn probe(&self, partition: usize) -> Result<(), StoreError> {
        self.with(partition, Job::Probe, |_| Ok(())).await
    }

    async fn stats(&self, partition: usize) -> Result<Vec<Stats>, StoreError> {
        self.with(partition, Job::Stats, replies::read_stats).await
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
        self.with(partition, Job::Read(&list), replies::read_rows).await
    }

    async fn get(
        &self,
        partition: usize,
        endpoint: &str,
        key: Key,
    ) -> Result<Option<Row>, StoreError> {
        let get = requests::get(&self.0.partitions[partition].keys, endpoint, key);
        Ok(self.with(partition, Job::Read(&get), replies::read_rows).await?.pop())
    }

    async fn changed(&self, partition: usize) {
        // Commits report what is wrong, and the worker's poll covers for the wake-ups.
        if !matches!(
            timeout(2 * WATCH_TIME, self.0.watch(&self.0.partitions[partition])).await,
            Ok(Ok(()))
        ) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn partitions(&self) -> usize {
        self.0.partitions.len()
    }

    fn upgraded_at(&self) -> Option<SystemTime> {
        self.0.upgraded_at
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { topology, namespace, .. } = &*self.0;
        f.debug_struct("RedisStore")
            .field("at", &topology.to_string())
            .field("namespace", namespace)
            .finish()
    }
}
