//! The commands that work on a store.

pub mod events;
pub mod stats;
mod view;

use hooklatch::{Inbox, RedisStore, SqliteStore};

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
struct Location {
    /// sqlite:PATH or a Redis URL. Put a URL that has a password in STORE
    #[arg(
        long,
        global = true,
        env = "STORE",
        hide_env_values = true,
        default_value = "sqlite:webhooks.db"
    )]
    store: String,
    /// The service's Redis namespace
    #[arg(long, global = true, env = "NAMESPACE", default_value = "receiver")]
    namespace: String,
}

impl Location {
    /// Opens a store that exists. No worker is started, so nothing is claimed.
    async fn open(&self) -> Result<Inbox> {
        let (inbox, _) = match self.store.trim() {
            "memory" => {
                return Err(Failure::Usage(
                    "a memory store can be seen only from inside its process".into(),
                ));
            }
            store if let Some(path) = store.strip_prefix("sqlite:") => {
                Inbox::new(SqliteStore::open_existing(path).await?)
            }
            url if url.contains("://") => {
                Inbox::new(RedisStore::connect_existing(url, &self.namespace).await?)
            }
            _ => return Err(Failure::Usage("--store must be sqlite:PATH or a Redis URL".into())),
        };
        Ok(inbox)
    }
}
