//! One partition: its links, which are opened again after trouble, and what is logged about it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;
use redis::Value;
use tokio::sync::Mutex;

use super::connect::Connection;
use super::error::Error;
use super::info::Info;
use super::key_names::KeyNames;
use super::link::{Findings, History, Job, Link};
use super::safety::Risk;
use super::topology::Topology;
use crate::meters;
use crate::store::StoreError;
use crate::store::clock::system_time;

/// How long one wait for a wake-up blocks. A server that says nothing for longer is given up.
pub(super) const WATCH_TIME: Duration = Duration::from_secs(3);
/// The most calls that are under way at once.
pub(super) const LINKS: usize = 4;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// What the partitions of a store share.
pub(super) struct Site {
    pub(super) topology: Arc<Topology>,
    /// Whether a server that can lose events is refused.
    pub(super) is_guarded: bool,
    /// See [`Store::upgraded_at`](crate::store::Store::upgraded_at). `None` until a server answers.
    pub(super) upgraded_at: RwLock<Option<Option<SystemTime>>>,
    pub(super) warned: Once,
    /// As of the latest connection.
    pub(super) is_near: AtomicBool,
}

pub(super) struct Partition {
    pub(super) keys: KeyNames,
    site: Arc<Site>,
    /// Each is taken out while in use, so a call that is cancelled halfway leaves no connection behind.
    /// The later ones are opened only when the earlier ones are busy.
    links: [Mutex<Option<Link>>; LINKS],
    state: parking_lot::Mutex<State>,
    /// A connection that blocks on the wake-up stream, and the last entry that it saw.
    watcher: Mutex<Option<(Connection, String)>>,
}

#[derive(Default)]
struct State {
    /// Those of the latest call.
    findings: Option<Findings>,
    logged: Option<(Risk, Instant)>,
}

/// A reply, and what is known of the server that gave it.
pub(super) struct Reply {
    pub(super) value: Value,
    /// A risk that it had before the call, or after.
    pub(super) risk: Option<Risk>,
    /// Only for [`Job::Stats`].
    pub(super) memory: Option<Info>,
}

impl Partition {
    pub(super) fn new(keys: KeyNames, site: Arc<Site>) -> Self {
        let (links, state, watcher) = Default::default();
        Self { keys, site, links, state, watcher }
    }

    /// Connects, and refuses a server that can lose events before anything is written to it.
    /// Returns whether the partition has been used.
    pub(super) async fn survey(&self, may_create: bool) -> Result<bool, StoreError> {
        let (link, history) = self.open().await.map_err(|error| error.at(&self.site.topology))?;
        if let Some(risk) = link.risk {
            let fault = format!("{risk}. `RedisStore::connect_allowing_data_loss` takes that risk");
            return Err(StoreError::Unsafe(fault.into()));
        }
        *self.links[0].lock().await = Some(link);
        if may_create {
            self.run(Job::Create).await?;
        }
        Ok(history.format.is_some())
    }

    /// Runs `job` on the primary.
    pub(super) async fn run(&self, job: Job<'_>) -> Result<Reply, StoreError> {
        let mut slot = match self.links.iter().find_map(|slot| slot.try_lock().ok()) {
            Some(slot) => slot,
            None => self.links[0].lock().await,
        };
        let reply = async {
            if let Some(link) = slot.take().and_then(|link| self.catch_up(link)) {
                match self.run_on(link, job, &mut slot).await {
                    // The server may only have restarted, or handed over, since the last call.
                    Err(error) if job.may_repeat_after(&error) => {}
                    reply => return reply,
                }
            }
            self.run_on(self.open().await?.0, job, &mut slot).await
        };
        reply.await.map_err(|error| error.at(&self.site.topology))
    }

    /// Waits for another process's wake-up, or for [`WATCH_TIME`].
    pub(super) async fn watch(&self) -> Result<(), Error> {
        let (topology, mut slot) = (&self.site.topology, self.watcher.lock().await);
        let (mut connection, seen) = match slot.take() {
            Some(watcher) => watcher,
            None => (topology.connect(&topology.locate(self.keys.slot).await?).await?, "0".into()),
        };
        let mut read = redis::cmd("XREAD");
        read.arg("BLOCK").arg(WATCH_TIME.as_millis() as u64);
        read.arg("STREAMS").arg(self.keys.wake()).arg(&seen);
        type Entries = Vec<(String, Value)>;
        let streams: Option<Vec<(Value, Entries)>> =
            read.query_async(&mut connection.client).await?;
        let latest = streams.and_then(|mut streams| streams.pop()?.1.pop());
        *slot = Some((connection, latest.map_or(seen, |(id, _)| id)));
        Ok(())
    }

    fn catch_up(&self, link: Link) -> Option<Link> {
        match &self.state.lock().findings {
            Some(latest) => link.catch_up(latest),
            None => Some(link),
        }
    }

    async fn open(&self) -> Result<(Link, History), Error> {
        let Site { topology, is_guarded, upgraded_at, warned, is_near } = &*self.site;
        let earlier_risk = self.state.lock().logged.clone().map(|(risk, _)| risk);
        let (link, history) = Link::open(topology, &self.keys, *is_guarded, earlier_risk).await?;
        is_near.store(link.is_near, Ordering::Relaxed);
        let shows =
            |info: &Info| info.field("maxmemory_policy").and(info.field("aof_enabled")).is_some();
        if *is_guarded && !link.memory().is_some_and(shows) {
            warned.call_once(|| {
                tracing::warn!("Redis hides its settings. Check that it has `maxmemory-policy noeviction` and `appendonly yes`");
            });
        }
        let found = match history.format {
            Some(1) => Some(SystemTime::now()),
            _ => history.upgraded_at.map(system_time),
        };
        let mut latest = upgraded_at.write();
        *latest = Some(latest.flatten().max(found));
        Ok((link, history))
    }

    async fn run_on(
        &self,
        mut link: Link,
        job: Job<'_>,
        slot: &mut Option<Link>,
    ) -> Result<Reply, Error> {
        let earlier_risk = link.risk.clone();
        let value = link.run(&self.keys, job).await?;
        self.report(&link, &mut self.state.lock());
        let memory = link.memory().filter(|_| matches!(job, Job::Stats)).cloned();
        let reply = Reply { value, risk: link.risk.clone().or(earlier_risk), memory };
        *slot = Some(link);
        Ok(reply)
    }

    fn report(&self, link: &Link, state: &mut State) {
        let (place, partition) = (&self.site.topology, self.keys.partition);
        let findings = link.findings();
        let created = findings.created;
        let earlier = state.findings.replace(findings).and_then(|earlier| earlier.created);
        if earlier.is_some() && earlier != created {
            meters::count_store_losses(1);
            tracing::error!(
                partition,
                "Redis at {place} has lost this store's data: it was flushed, or came back empty. \
                 Acked events that were unfinished are gone, and copies of finished ones will run again"
            );
        }
        match (&link.risk, &state.logged) {
            (Some(risk), Some((logged, at))) if risk == logged && at.elapsed() < LOG_INTERVAL => {}
            (Some(risk), _) => {
                state.logged = Some((risk.clone(), Instant::now()));
                tracing::error!(partition, "Redis at {place} gets no new events, since {risk}");
            }
            (None, Some(_)) => {
                state.logged = None;
                tracing::info!(partition, "Redis at {place} is safe again");
            }
            (None, None) => {}
        }
    }
}
