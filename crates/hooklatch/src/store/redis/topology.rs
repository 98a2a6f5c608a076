//! Which server is a slot's primary right now, and how to connect to it.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::Value;
use tokio::time::timeout;

use super::connect::{Connection, Connector};
use super::error::Error;
use super::url::{Address, Mode, Target};
use crate::store::StoreError;

/// How long one sentinel or cluster node may take to say who the primary is.
const VOTE_TIME: Duration = Duration::from_millis(750);

pub(super) struct Topology {
    target: Target,
    connector: Connector,
    /// The sentinels or cluster nodes that the last answers named, beside those in the URL.
    discovered: Mutex<BTreeSet<Address>>,
}

/// What one sentinel or cluster node believes.
struct Vote {
    primary: Address,
    /// A sentinel's configuration epoch. The highest is the current one.
    epoch: u64,
    is_failing_over: bool,
    peers: Vec<Address>,
}

impl Topology {
    pub(super) fn new(target: Target) -> Result<Self, StoreError> {
        Ok(Self { connector: Connector::new(&target)?, target, discovered: Mutex::default() })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.target.mode == Mode::Cluster
    }

    pub(super) fn has_sentinels(&self) -> bool {
        matches!(self.target.mode, Mode::Sentinel(_))
    }

    /// Asks everyone who may know, since any single one can be behind.
    pub(super) async fn locate(&self, slot: u16) -> Result<Address, Error> {
        if self.target.mode == Mode::Single {
            return Ok(self.target.hosts[0].clone());
        }
        let mut voters = self.discovered.lock().clone();
        voters.extend(self.target.hosts.iter().cloned());
        let answers =
            join_all(voters.iter().map(|voter| timeout(VOTE_TIME, self.ask(voter, slot)))).await;
        let (mut votes, mut fault) = (Vec::new(), Error::Down("no one answered in time".into()));
        for answer in answers.into_iter().flatten() {
            match answer {
                Ok(vote) => votes.push(vote),
                Err(error) => fault = error,
            }
        }

        let support =
            |vote: &Vote| votes.iter().filter(|other| other.primary == vote.primary).count();
        let winner = votes.iter().max_by_key(|vote| (vote.epoch, support(vote))).ok_or(fault)?;
        *self.discovered.lock() =
            votes.iter().flat_map(|vote| vote.peers.iter().cloned()).collect();
        let current: Vec<&Vote> = votes.iter().filter(|vote| vote.epoch == winner.epoch).collect();
        if current.iter().any(|vote| vote.is_failing_over) || 2 * support(winner) <= current.len() {
            return Err(Error::Down("a failover is under way".into()));
        }
        Ok(winner.primary.clone())
    }

    pub(super) async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        Ok(self.connector.connect(address, &self.target.login).await?)
    }

    async fn ask(&self, voter: &Address, slot: u16) -> Result<Vote, Error> {
        match &self.target.mode {
            Mode::Sentinel(name) => {
                let sentinel = self.connector.connect(voter, &self.target.sentinel_login).await?;
                ask_sentinel(sentinel, name).await
            }
            _ => ask_cluster_node(self.connect(voter).await?, voter, slot).await,
        }
    }
}

async fn ask_sentinel(mut sentinel: Connection, name: &str) -> Result<Vote, Error> {
    type Fields = HashMap<String, String>;
    let address =
        |fields: &Fields| Some((fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?));

    let primary: Fields =
        redis::cmd("SENTINEL").arg("MASTER").arg(name).query_async(&mut sentinel.client).await?;
    let peers: Vec<Fields> =
        redis::cmd("SENTINEL").arg("SENTINELS").arg(name).query_async(&mut sentinel.client).await?;
    let flags = primary.get("flags").ok_or(Error::Reply)?;
    Ok(Vote {
        primary: address(&primary).ok_or(Error::Reply)?,
        epoch: primary
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok())
            .ok_or(Error::Reply)?,
        is_failing_over: flags
            .split(',')
            .any(|flag| matches!(flag, "failover_in_progress" | "o_down")),
        peers: peers.iter().filter_map(address).collect(),
    })
}

async fn ask_cluster_node(mut node: Connection, voter: &Address, slot: u16) -> Result<Vote, Error> {
    let address = |node: &Value| {
        let [host, Value::Int(port), ..] = node.as_sequence()? else { return None };
        // A node that does not know its own name leaves it out.
        let host = redis::from_redis_value_ref::<String>(host).ok().filter(|host| !host.is_empty());
        Some((host.unwrap_or_else(|| voter.0.clone()), u16::try_from(*port).ok()?))
    };
    let ranges: Vec<Value> =
        redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut node.client).await?;
    let (mut primary, mut peers) = (None, Vec::new());
    for range in &ranges {
        let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = range.as_sequence() else {
            return Err(Error::Reply);
        };
        if (*first..=*last).contains(&slot.into()) {
            primary = nodes.first().and_then(address);
        }
        peers.extend(nodes.iter().filter_map(address));
    }
    let primary = primary.ok_or_else(|| Error::Down(format!("no node serves slot {slot}")))?;
    Ok(Vote { primary, epoch: 0, is_failing_over: false, peers })
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> =
            self.target.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        f.write_str(&hosts.join(","))
    }
}
