use hooklatch::Stats;
use serde_json::json;

use super::Location;
use crate::failure::Result;
use crate::output::{Output, span, table};

/// Count the events of each endpoint by state
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hooklatch stats --store sqlite:webhooks.db
  STORE=redis://127.0.0.1 hooklatch stats --namespace billing --json")]
pub struct Args {
    #[command(flatten)]
    location: Location,
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        let all = self.location.open().await?.stats().await?;
        let json = all.iter().map(|Stats { endpoint, waiting, running, dead, done, oldest_waiting, is_paused, warning, .. }| {
            json!({
                "endpoint": endpoint, "waiting": waiting, "running": running, "dead": dead, "done": done,
                "oldest_waiting_seconds": oldest_waiting.map(|age| age.as_secs_f64()), "paused": is_paused, "warning": warning,
            })
        });
        output.print(json.collect(), || {
            let header = ["ENDPOINT", "WAITING", "RUNNING", "DEAD", "DONE", "OLDEST WAITING"]
                .map(String::from);
            let rows = all.iter().map(|stats| {
                let [waiting, running, dead, done] =
                    [stats.waiting, stats.running, stats.dead, stats.done].map(|n| n.to_string());
                [
                    stats.endpoint.clone() + if stats.is_paused { " (paused)" } else { "" },
                    waiting,
                    running,
                    dead,
                    done,
                    stats.oldest_waiting.map_or("-".into(), span),
                ]
            });
            if all.is_empty() {
                "No event has been stored yet.".into()
            } else {
                let warning = all.iter().find_map(|stats| stats.warning.as_ref());
                let warning = warning.map(|warning| format!("\n\nWarning: {warning}"));
                table([header].into_iter().chain(rows)) + &warning.unwrap_or_default()
            }
        })
    }
}
