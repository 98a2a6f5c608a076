//! One partition's connection to its primary, and what makes a write on it safe to ack.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, Value};
use tokio::task::JoinHandle;

use super::connect::Connection;
use super::error::Error;
use super::key_names::KeyNames;
use super::requests::{self, Memory};
use super::safety::Info;
use super::topology::Topology;
use super::url::Address;
use crate::store::Batch;

/// How long one `WAIT` blocks before the replicas are counted again.
const WAIT_MILLIS: u64 = 250;

/// One call of the store.
#[derive(Clone, Copy)]
pub(super) enum Job<'a> {
    Create,
    Probe,
    Commit(&'a Batch),
    Stats,
    Read(&'a Cmd),
}

impl Job<'_> {
    /// A commit that may have run is left to the caller, who must learn that its claim is in doubt.
    pub(super) fn may_repeat_after(self, error: &Error) -> bool {
        let was_dropped = matches!(error, Error::Redis(error) if error.is_connection_dropped());
        matches!(error.code(), Some("MOVED" | "NOSCRIPT" | "READONLY"))
            || was_dropped && !matches!(self, Self::Commit(_))
    }
}

pub(super) struct Link {
    connection: Connection,
    address: Address,
    /// How many replicas must have a write. All live ones must, because any may be promoted.
    replicas: usize,
    can_wait: bool,
    can_see_info: bool,
    /// When the sentinels were last asked in the background, and for their answer.
    sentinel_check: Option<(Instant, JoinHandle<Option<Address>>)>,
}

impl Link {
    /// Connects to the primary. The `Info` is `None` if the server refuses to give it.
    pub(super) async fn open(
        topology: &Topology,
        keys: &KeyNames,
    ) -> Result<(Self, Option<Info>), Error> {
        let address = topology.locate(keys.slot).await?;
        let mut connection = topology.connect(&address).await?;
        let info =
            unless_hidden(redis::cmd("INFO").query_async(&mut connection.client).await)?.map(Info);
        info.iter().try_for_each(|info| info.check_kind(topology.is_cluster()))?;

        // Without `INFO`, the only way to learn of a replica is to wait for one.
        let wanted = usize::from(info.is_none());
        let acks = unless_hidden(wait(wanted).query_async::<usize>(&mut connection.client).await)?;
        let replicas = acks.map_or(0, |acks| info.as_ref().map_or(acks, Info::live_replicas));
        let mut link = Self {
            connection,
            address,
            replicas,
            can_wait: acks.is_some(),
            can_see_info: info.is_some(),
            sentinel_check: None,
        };
        link.check_still_primary(topology, keys).await?;
        link.send(&requests::load()).await?;
        Ok((link, info))
    }

    pub(super) fn can_wait(&self) -> bool {
        self.can_wait
    }

    /// The partition's format, if it has been used, and when it was upgraded, if it was.
    pub(super) async fn history(
        &mut self,
        keys: &KeyNames,
    ) -> Result<(Option<i64>, Option<i64>), Error> {
        let mut read = redis::cmd("HMGET");
        read.arg(keys.meta()).arg("format").arg("upgraded_at");
        Ok(read.query_async(&mut self.connection.client).await?)
    }

    pub(super) async fn run(
        &mut self,
        topology: &Arc<Topology>,
        keys: &KeyNames,
        job: Job<'_>,
    ) -> Result<Value, Error> {
        let commit = |batch, memory| requests::commit(keys, batch, memory);
        let no_work = Batch::default();
        match job {
            // A full server must still let a worker start, or it could never be drained.
            Job::Create => self.write(topology, keys, commit(&no_work, Memory::Full)).await,
            Job::Probe => self.write(topology, keys, commit(&no_work, Memory::Free)).await,
            Job::Commit(batch) => {
                if batch.work.iter().any(|work| !work.accepts.is_empty()) {
                    match self.write(topology, keys, commit(batch, Memory::Free)).await {
                        Err(error) if error.code() == Some("OOM") => {}
                        reply => return reply,
                    }
                }
                self.write(topology, keys, commit(batch, Memory::Full)).await
            }
            Job::Stats => {
                let fields: Vec<String> = redis::cmd("HKEYS")
                    .arg(keys.meta())
                    .query_async(&mut self.connection.client)
                    .await?;
                Ok(requests::stats(keys, &fields).query_async(&mut self.connection.client).await?)
            }
            Job::Read(read) => Ok(read.query_async(&mut self.connection.client).await?),
        }
    }

    /// Runs a script, and returns once a crash or a failover cannot undo it. As a rule that takes
    /// one round trip.
    async fn write(
        &mut self,
        topology: &Arc<Topology>,
        keys: &KeyNames,
        script: Cmd,
    ) -> Result<Value, Error> {
        if self.replicas == 0 && topology.has_sentinels() {
            self.check_with_sentinels(topology, keys)?;
        }
        let mut pipeline = redis::pipe();
        pipeline.add_command(script);
        let mut result = None;
        loop {
            let waits = self.replicas > 0;
            if self.can_see_info {
                pipeline.cmd("INFO").arg("replication").arg("persistence");
            }
            if waits {
                pipeline.add_command(wait(self.replicas));
            }
            let mut replies = self.send(&pipeline).await?;
            pipeline.clear();
            let mut last = || replies.pop().ok_or(Error::Reply);
            let acks: usize = if waits { redis::from_redis_value(last()?)? } else { 0 };
            let info = if self.can_see_info {
                Some(Info(redis::from_redis_value(last()?)?))
            } else {
                None
            };
            result = result.or(replies.pop());

            let live =
                info.as_ref().filter(|_| self.can_wait).map_or(self.replicas, Info::live_replicas);
            if live < self.replicas {
                // The replica has either died, or been promoted in this server's place.
                self.check_still_primary(topology, keys).await?;
            }
            self.replicas = live;
            if info.is_some_and(|info| info.is_holding_writes_back()) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else if acks >= live {
                return result.ok_or(Error::Reply);
            } else if !self.can_see_info {
                return Err(Error::Down("the replica did not confirm the write".into()));
            }
        }
    }

    /// A primary that has been replaced goes on taking writes for a while, and then drops them.
    async fn check_still_primary(&self, topology: &Topology, keys: &KeyNames) -> Result<(), Error> {
        let is_primary = topology.locate(keys.slot).await? == self.address;
        if is_primary { Ok(()) } else { Err(Error::Down("the primary has changed".into())) }
    }

    /// With no replica, nothing on this connection would show a failover. So the sentinels are asked
    /// each second, in the background, because one that hangs must not hold up acks.
    fn check_with_sentinels(
        &mut self,
        topology: &Arc<Topology>,
        keys: &KeyNames,
    ) -> Result<(), Error> {
        let is_over = |(asked, answer): &mut (Instant, JoinHandle<_>)| {
            answer.is_finished() && asked.elapsed().as_secs() >= 1
        };
        let primary = self
            .sentinel_check
            .take_if(is_over)
            .and_then(|(_, answer)| answer.now_or_never()?.ok()?);
        if primary.is_some_and(|primary| primary != self.address) {
            return Err(Error::Down("the primary has changed".into()));
        }
        self.sentinel_check.get_or_insert_with(|| {
            let (topology, slot) = (topology.clone(), keys.slot);
            (Instant::now(), tokio::spawn(async move { topology.locate(slot).await.ok() }))
        });
        Ok(())
    }

    /// The replies, or the first error among them.
    async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let replies =
            self.connection.client.req_packed_commands(pipeline, 0, pipeline.len()).await?;
        let checked = |reply| match reply {
            Value::ServerError(error) => Err(RedisError::from(error).into()),
            reply => Ok(reply),
        };
        replies.into_iter().map(checked).collect()
    }
}

fn wait(replicas: usize) -> Cmd {
    let mut wait = redis::cmd("WAIT");
    wait.arg(replicas).arg(WAIT_MILLIS);
    wait
}

/// `None` if the server has the command disabled, or denies it to this user.
fn unless_hidden<T>(reply: Result<T, RedisError>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if error.detail().is_some_and(|detail| detail.contains("replica")) => {
            Err(Error::Down("the server is a replica, and hooklatch needs the primary".into()))
        }
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        reply => Ok(Some(reply?)),
    }
}
