use std::path::PathBuf;
use std::time::{Duration, Instant};

use hooklatch::{Inbox, PostgresStore, RedisStore, Stats, store};
use indicatif::ProgressBar;
use serde_json::json;

use super::Location;
use crate::failure::{Failure, Result};
use crate::output::Output;

/// How long the store may take no event before the command gives up.
const PATIENCE: Duration = Duration::from_secs(10);

/// Forward the spool that a replica has left behind to its store
#[derive(clap::Args)]
#[command(after_help = "\
It is safe to stop it, and to run it again.

Example:
  STORE=postgres://… hooklatch forward /var/lib/billing/spool.db --namespace hooklatch")]
pub struct Args {
    /// The spool's file. Its -wal file, if it has one, must be beside it
    spool: PathBuf,
    /// Forward to a Redis that may evict events, or forget them in a restart
    #[arg(long)]
    allow_data_loss: bool,
    #[command(flatten)]
    location: Location,
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        if !self.spool.is_file() {
            return Err(Failure::Usage(format!("there is no file at {}", self.spool.display())));
        }
        // A mistyped namespace would otherwise be created, and get the events.
        drop(self.location.open().await?);
        let (namespace, spool) = (&self.location.namespace, &self.spool);
        let (inbox, worker) = match self.location.store()? {
            store::Location::Postgres(url) => {
                Inbox::with_spool(PostgresStore::connect(&url, namespace), spool).await?
            }
            store::Location::Redis(url) if self.allow_data_loss => {
                Inbox::with_spool(RedisStore::connect_allowing_data_loss(&url, namespace), spool)
                    .await?
            }
            store::Location::Redis(url) => {
                Inbox::with_spool(RedisStore::connect(&url, namespace), spool).await?
            }
            _ => return Err(Failure::Usage("a spool belongs to a Postgres or Redis store".into())),
        };
        let count = async || inbox.spooled().await.map(|all| all.iter().map(Stats::backlog).sum());
        let total: u64 = count().await?;
        let worker = worker.drain_timeout(Duration::ZERO).accept_only();

        let (bar, mut left, mut moved_at) = (ProgressBar::new(total), total, Instant::now());
        while left > 0 && moved_at.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let now = count().await?;
            (left, moved_at) = (now, if now < left { Instant::now() } else { moved_at });
            bar.set_position(total.saturating_sub(left));
        }
        bar.finish_and_clear();
        // What it would report is in the count.
        let _ = worker.shutdown().await;
        let forwarded = total.saturating_sub(left);
        output.print(json!({"forwarded": forwarded, "left": left}), || {
            format!("Forwarded {forwarded} event(s), and {left} are left.")
        })?;
        match left {
            0 => Ok(()),
            _ => {
                Err(Failure::Unavailable("the store is down or full: run this again later".into()))
            }
        }
    }
}
