//! The workspace's real binaries.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use hooklatch::Provider;
use hooklatch_tests::client::{self, Reply};
use hooklatch_tests::load::{SECRET, fanvue, message};
use hooklatch_tests::process::Process;
use serde_json::Value;

/// Cargo builds another package's binaries for no test, so this does.
pub fn path(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut build = outside_cargo(env!("CARGO"));
        build.args(["build", "--quiet", "--workspace", "--bins", "--examples"]);
        assert!(
            build
                .args((!cfg!(debug_assertions)).then_some("--release"))
                .status()
                .unwrap()
                .success()
        );
        Path::new(env!("CARGO_BIN_EXE_soak")).parent().unwrap().into()
    });
    DIRECTORY.join(name)
}

/// Build scripts watch cargo's variables, and would run again under this package's values.
pub fn outside_cargo(program: &str) -> Command {
    let mut command = Command::new(program);
    let is_cargos =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_cargos) {
        command.env_remove(name);
    }
    command
}

pub fn sqlite(directory: &tempfile::TempDir) -> String {
    format!("sqlite:{}/webhooks.db", directory.path().display())
}

/// The receiver example, on a free port.
pub struct Receiver {
    pub process: Process,
    pub address: SocketAddr,
}

impl Receiver {
    pub fn configure<'a>(command: &'a mut Command, store: &str) -> &'a mut Command {
        let secrets = Provider::built_in()
            .into_iter()
            .map(|provider| format!("{}_WEBHOOK_SECRET", provider.name().to_uppercase()));
        command
            .envs(secrets.map(|name| (name, SECRET)))
            .env("STORE", store)
            .env("LISTEN", "127.0.0.1:0")
            .env("NAMESPACE", "receiver")
    }

    pub fn command(store: &str) -> Command {
        let mut command = Command::new(path("examples/receiver"));
        Self::configure(&mut command, store);
        command
    }

    pub async fn start(store: &str, work_ms: u64) -> Self {
        Self::spawn(Self::command(store).env("WORK_MS", work_ms.to_string())).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        Self { address: process.address().await, process }
    }

    pub async fn send(&self, number: u64) -> Reply {
        client::send(self.address, &client::delivery(&fanvue(), &message(number))).await.unwrap()
    }

    /// Waits until it has handled `count` events.
    pub async fn handled(&self, count: usize) -> Vec<Value> {
        let lines = self.process.stdout.until(|lines| lines.len() >= count).await;
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Kills it, and returns the numbers of the events that it handled.
    pub async fn kill(mut self) -> Vec<u64> {
        self.process.kill();
        let id = |line: &String| {
            serde_json::from_str::<Value>(line).unwrap()["id"].as_str().unwrap().parse().unwrap()
        };
        self.process.stdout.all().await.iter().map(id).collect()
    }
}

pub fn accepted() -> Reply {
    (200, "accepted".into())
}

pub fn duplicate() -> Reply {
    (200, "duplicate".into())
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// Runs the `hooklatch` command. `words` are separated by spaces.
pub async fn hooklatch(words: &str, secret: &str, stdin: impl Into<Vec<u8>>) -> Ran {
    let mut command = Command::new(path("hooklatch"));
    command
        .args(words.split(' '))
        .env("HOOKLATCH_SECRET", secret)
        .env_remove("STORE")
        .env_remove("NAMESPACE");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(&stdin.into());
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}
