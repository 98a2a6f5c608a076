use serde_json::json;

use super::Location;
use crate::failure::Result;
use crate::output::{Output, escape};

#[derive(clap::Args)]
pub struct Args {
    /// The name that the service gives its layer
    endpoint: String,
    #[command(flatten)]
    location: Location,
}

impl Args {
    pub async fn run(self, output: Output, pauses: bool) -> Result {
        let (inbox, endpoint) = (self.location.open().await?, self.endpoint);
        let known: Vec<String> =
            inbox.stats().await?.into_iter().map(|stats| stats.endpoint).collect();
        // It may be about to get its first event, so this is no error.
        if !known.contains(&endpoint) {
            eprintln!(
                "{}",
                escape(&format!(
                    "warning: no event was ever stored for {endpoint:?}. The store has {known:?}"
                ))
            );
        }
        if pauses {
            inbox.pause(&endpoint).await?
        } else {
            inbox.resume(&endpoint).await?
        }
        output.print(json!({"endpoint": endpoint, "paused": pauses}), || match pauses {
            true => {
                format!("Paused {endpoint:?}. Running handlers may finish, and new events wait.")
            }
            false => format!("Resumed {endpoint:?}."),
        })
    }
}
