//! Receivers that are killed at random points of the load, and replaced.

use std::net::SocketAddr;
use std::process::Command;
use std::time::SystemTime;

use futures_util::future::join_all;
use hooklatch_tests::load::Load;
use hooklatch_tests::process::Process;

use crate::Args;

pub struct Fleet<'a, C> {
    pub receivers: Vec<(Process, SocketAddr)>,
    command: C,
    args: &'a Args,
    random: fastrand::Rng,
}

/// The command is given the receiver's place in the fleet, which its replacement takes over.
impl<'a, C: Fn(usize) -> Command> Fleet<'a, C> {
    pub async fn start(count: usize, command: C, args: &'a Args) -> Self {
        let receivers = join_all((0..count).map(|place| spawn(command(place)))).await;
        Self { receivers, command, args, random: fastrand::Rng::with_seed(args.seed) }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.receivers.iter().map(|(_, address)| *address).collect()
    }

    /// How often the store is to crash after kill number `kill`: evenly, and last halfway through its share.
    pub fn crashes_after(&self, kill: u64) -> u64 {
        let by = |kills: u64| (kills * self.args.crashes + self.args.kills / 2) / self.args.kills;
        by(kill + 1) - by(kill)
    }

    /// Makes kill number `kill`. Returns the killed process, and when it died.
    pub async fn kill_one(&mut self, load: &Load, kill: u64) -> (Process, SystemTime) {
        let Args { events, kills, .. } = *self.args;
        let stride = (events / (kills + 1)).max(1);
        // The senders may run one stride ahead, so that every kill comes under load.
        let at = (kill * stride + self.random.u64(1..=stride)).min(events);
        load.allow((at + stride).min(events));
        load.acked(at).await;
        let index = self.random.usize(..self.receivers.len());
        self.receivers[index].0.kill();
        let (killed_at, replacement) = (SystemTime::now(), spawn((self.command)(index)).await);
        load.replace_receiver(index, replacement.1);
        (std::mem::replace(&mut self.receivers[index], replacement).0, killed_at)
    }
}

async fn spawn(mut command: Command) -> (Process, SocketAddr) {
    let process = Process::spawn(&mut command);
    let address = process.address().await;
    (process, address)
}
