//! Which server is a slot's primary right now, and how to connect to it.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::Value;
use tokio::time::{timeout, timeout_at};

use super::connect::{Connection, Connector};
use super::error::Error;
use super::info::Info;
use super::url::{Address, Mode, Target};
use crate::store::StoreError;

/// How long one sentinel or cluster node may take to say who the primary is.
const VOTE_TIME: Duration = Duration::from_millis(750);
/// How long a host's name gets to move from a primary to its promoted replica. After that, the
/// replica is taken to have left for some other use.
const MOVE_TIME: Duration = Duration::from_secs(30);

pub(super) struct Topology {
    target: Target,
    connector: Connector,
    /// The sentinels or cluster nodes that the last answers named, beside those in the URL.
    discovered: Mutex<BTreeSet<Address>>,
    /// How many primaries the last answers named.
    primaries: AtomicUsize,
    /// A server whose replica was promoted, and when.
    deposed: Mutex<Option<(Server, Instant)>>,
}

/// One address can lead to different servers over time.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Server {
    pub(super) address: Address,
    /// Its `run_id`, or else the IP address that was reached.
    pub(super) id: String,
}

/// What one sentinel or cluster node believes.
struct Vote {
    primary: Address,
    /// A sentinel's configuration epoch. The highest is the current one.
    epoch: u64,
    is_failing_over: bool,
    peers: Vec<Address>,
    primaries: usize,
}

impl Topology {
    pub(super) fn new(target: Target) -> Result<Self, StoreError> {
        let (discovered, deposed) = Default::default();
        let connector = Connector::new(&target)?;
        Ok(Self { connector, target, discovered, primaries: 1.into(), deposed })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.target.mode == Mode::Cluster
    }

    pub(super) fn is_single(&self) -> bool {
        self.target.mode == Mode::Single
    }

    pub(super) fn is_managed(&self) -> bool {
        self.target.is_managed
    }

    pub(super) fn partitions_per_primary(&self, partitions: usize) -> u64 {
        (partitions / self.primaries.load(Ordering::Relaxed)).max(1) as u64
    }

    /// A primary that has been replaced goes on taking writes for a while, and then drops them.
    pub(super) async fn check_primary(&self, slot: u16, server: &Server) -> Result<(), Error> {
        let deposed = self.deposed.lock().clone();
        if deposed.is_some_and(|(deposed, at)| deposed == *server && at.elapsed() < MOVE_TIME) {
            let fault =
                "its replica has been promoted, and its name still leads to the old primary";
            return Err(Error::Down(fault.into()));
        }
        let is_primary = self.locate(slot).await? == server.address;
        if is_primary { Ok(()) } else { Err(Error::Down("the primary has changed".into())) }
    }

    /// With one host in the URL there is no one else to ask, so this asks the replicas that have
    /// left `server`, whose section on replication is `state`.
    pub(super) async fn note_promotion(&self, server: &Server, state: &Info, lost: &[Address]) {
        let is_promoted = async |replica: &Address| {
            let mut connection = self.connect(replica).await.ok()?;
            let own = Info::read(&mut connection, Some("replication")).await.ok()??;
            // A promoted replica keeps its old primary's id as its second.
            Some(
                own.field("role")? == "master"
                    && own.field("master_replid2")? == state.field("master_replid")?,
            )
        };
        if self.is_single() {
            let answers = lost.iter().map(|replica| timeout(VOTE_TIME, is_promoted(replica)));
            if join_all(answers).await.contains(&Ok(Some(true))) {
                *self.deposed.lock() = Some((server.clone(), Instant::now()));
            }
        }
    }

    /// Asks everyone who may know, since any single one can be behind.
    pub(super) async fn locate(&self, slot: u16) -> Result<Address, Error> {
        if self.is_single() {
            return Ok(self.target.hosts[0].clone());
        }
        let mut voters = self.discovered.lock().clone();
        voters.extend(self.target.hosts.iter().cloned());
        let mut asked: FuturesUnordered<_> =
            voters.iter().map(|voter| self.ask(voter, slot)).collect();
        let (mut votes, mut fault) = (Vec::new(), Error::Down("no one answered in time".into()));
        // The first answer may take longer, since TLS, a far server or a busy machine slows all alike.
        let mut deadline = tokio::time::Instant::now() + 4 * VOTE_TIME;
        while let Ok(Some(answer)) = timeout_at(deadline, asked.next()).await {
            deadline = deadline.min(tokio::time::Instant::now() + VOTE_TIME);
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
        self.primaries.store(winner.primaries, Ordering::Relaxed);
        Ok(winner.primary.clone())
    }

    pub(super) async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        self.connector.connect(address, &self.target.login).await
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
        primaries: 1,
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
    let (mut primary, mut peers, mut primaries) = (None, Vec::new(), BTreeSet::new());
    for range in &ranges {
        let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = range.as_sequence() else {
            return Err(Error::Reply);
        };
        if (*first..=*last).contains(&slot.into()) {
            primary = nodes.first().and_then(address);
        }
        primaries.extend(nodes.first().and_then(address));
        peers.extend(nodes.iter().filter_map(address));
    }
    let primary = primary.ok_or_else(|| Error::Down(format!("no node serves slot {slot}")))?;
    Ok(Vote { primary, epoch: 0, is_failing_over: false, peers, primaries: primaries.len() })
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> =
            self.target.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        f.write_str(&hosts.join(","))
    }
}
