//! Child processes. Each is killed when it is dropped.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{PATIENCE, eventually};

#[derive(Debug)]
pub struct Process {
    child: Child,
    pub stdout: Lines,
    pub stderr: Lines,
}

/// What a process has written so far.
#[derive(Clone, Debug)]
pub struct Lines(watch::Receiver<Vec<String>>);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let (stdout, stderr) = (Lines::of(child.stdout.take()), Lines::of(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    /// Waits for `listening on http://ADDRESS` on stderr.
    pub async fn address(&self) -> SocketAddr {
        let line = self.stderr.find("listening on http://").await;
        line.rsplit("//")
            .next()
            .and_then(|address| address.parse().ok())
            .expect("the line ends in an address")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is ours");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends `signal` unless it has ended, and waits until it has.
    pub fn stop(&mut self, signal: Signal) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(signal);
            let _ = self.child.wait();
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || {
            self.child.try_wait().expect("the process is ours")
        })
        .await
    }

    /// The most memory that it has had resident, in MiB. Linux only.
    pub fn peak_memory(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))
            .expect("/proc is mounted");
        let kib = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
        });
        kib.expect("the process is alive") / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Lines {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let (lines, receiver) = watch::channel(Vec::new());
        let pipe = BufReader::new(pipe.expect("the stream is piped"));
        std::thread::spawn(move || {
            pipe.lines()
                .map_while(Result::ok)
                .for_each(|line| lines.send_modify(|all| all.push(line)))
        });
        Self(receiver)
    }

    pub fn now(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    /// Waits until `is_enough`, and returns the lines so far.
    pub async fn until(&self, is_enough: impl Fn(&[String]) -> bool) -> Vec<String> {
        let mut lines = self.0.clone();
        let waited = timeout(PATIENCE, lines.wait_for(|lines| is_enough(lines))).await;
        let found = waited.ok().and_then(|lines| Some(lines.ok()?.clone()));
        found.unwrap_or_else(|| {
            panic!("the process never wrote what was expected. Its last lines: {:#?}", self.tail())
        })
    }

    /// Waits for a line that holds `text`.
    pub async fn find(&self, text: &str) -> String {
        let lines = self.until(|lines| lines.iter().any(|line| line.contains(text))).await;
        lines.into_iter().find(|line| line.contains(text)).expect("it was just seen")
    }

    /// Waits until the process has closed the stream.
    pub async fn all(&self) -> Vec<String> {
        let mut lines = self.0.clone();
        while lines.changed().await.is_ok() {}
        self.now()
    }

    fn tail(&self) -> Vec<String> {
        let mut lines = self.now();
        lines.split_off(lines.len().saturating_sub(20))
    }
}
