//! What a link cannot see on its own connection: that another server has taken its primary's place,
//! or, where `INFO` is hidden, that the primary has gained a replica.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::connect::Connection;
use super::error::Error;
use super::info::{Info, unless_hidden};
use super::requests;
use super::topology::{Server, Topology};

const INTERVAL: Duration = Duration::from_secs(1);

/// Looks in the background, because a sentinel or a name server that hangs must not hold up acks.
#[derive(Default)]
pub(super) struct Lookout {
    asked_at: Option<Instant>,
    answer: Option<AbortOnDropHandle<Result<Sighting, Error>>>,
}

/// The server that a new connection reaches.
pub(super) struct Sighting {
    pub(super) server: Server,
    /// How many replicas confirmed, if `INFO` is hidden.
    pub(super) replicas: usize,
}

impl Lookout {
    /// A sighting that has not been taken yet. It starts the next one when that is due.
    pub(super) fn poll(&mut self, topology: &Arc<Topology>, slot: u16) -> Option<Sighting> {
        let finished = self.answer.take_if(|answer| answer.is_finished());
        if self.answer.is_none() && self.asked_at.is_none_or(|at| at.elapsed() >= INTERVAL) {
            self.asked_at = Some(Instant::now());
            let topology = topology.clone();
            let look = async move { Ok(Sighting::take(&topology, slot, Some("server")).await?.0) };
            let in_time = tokio::time::timeout(4 * INTERVAL, look);
            let task = tokio::spawn(in_time.map(|seen| seen.unwrap_or(Err(Error::Reply))));
            self.answer = Some(AbortOnDropHandle::new(task));
        }
        finished?.now_or_never()?.ok()?.ok()
    }
}

impl Sighting {
    /// Connects to the primary of `slot`, and reads a `section` of its `INFO`, or all of it.
    pub(super) async fn take(
        topology: &Topology,
        slot: u16,
        section: Option<&str>,
    ) -> Result<(Self, Connection, Option<Info>), Error> {
        let address = topology.locate(slot).await?;
        let mut connection = topology.connect(&address).await?;
        let info = Info::read(&mut connection, section).await?;
        let run_id = info.as_ref().and_then(|info| info.field("run_id"));
        let id = run_id.map_or_else(|| connection.peer.to_string(), String::from);
        // Without `INFO`, the only way to learn of a replica is to wait for one.
        let replicas = match info {
            Some(_) => None,
            None => unless_hidden(requests::wait(1).query_async(&mut connection.client).await)?,
        };
        let sighting = Self { server: Server { address, id }, replicas: replicas.unwrap_or(0) };
        Ok((sighting, connection, info))
    }
}
