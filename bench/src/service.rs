//! What every receiver under test has in common: a log, metrics, and a handler that prints a line.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;

static HANDLED: AtomicU64 = AtomicU64::new(0);

/// Sets up the log and the metrics as the `receiver` example does.
pub fn observe() {
    tracing_subscriber::fmt()
        .with_env_filter("info")
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    let buckets =
        PrometheusBuilder::new().set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0]);
    let recorder = buckets.and_then(PrometheusBuilder::install_recorder).expect("it is the first");
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            recorder.run_upkeep();
        }
    });
}

pub async fn handle(id: &str, body: &[u8]) {
    // A file stands for a redirected stdout. A pipe would make the load generator read each line.
    static OUTPUT: LazyLock<File> = LazyLock::new(|| {
        File::options()
            .create(true)
            .append(true)
            .open("handled.log")
            .expect("the directory is ours")
    });
    let line = format!("{{\"id\":\"{id}\",\"bytes\":{}}}\n", body.len());
    (&*OUTPUT).write_all(line.as_bytes()).expect("the disk has room");
    HANDLED.fetch_add(1, Ordering::Relaxed);
}

pub fn handled() -> u64 {
    HANDLED.load(Ordering::Relaxed)
}
