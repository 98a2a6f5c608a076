use hooklatch_dashboard::Dashboard;
use serde_json::json;
use tokio::net::TcpListener;

use super::Location;
use crate::failure::{Failure, Result};
use crate::output::Output;

/// Serve the dashboard for a store, on this machine only
#[derive(clap::Args)]
#[command(after_help = "\
The password is DASHBOARD_PASSWORD or else a random one, which is part of the address that it prints.

Example:
  hooklatch dashboard --store sqlite:webhooks.db")]
pub struct Args {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, default_value_t = 3100)]
    port: u16,
    /// Show everything, and change nothing
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    location: Location,
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        let usage = |error: &dyn std::fmt::Display| Failure::Usage(error.to_string());
        let inbox = self.location.open().await?;
        // Other users of this machine, and pages in its browsers, can reach loopback too.
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| usage(&error))?;
        let (given, random) = (std::env::var("DASHBOARD_PASSWORD").ok(), hex::encode(random));
        let dashboard = Dashboard::with_password(&inbox, given.as_ref().unwrap_or(&random))
            .map_err(|error| usage(&error))?;
        let dashboard = if self.read_only { dashboard.read_only() } else { dashboard };

        let listener = TcpListener::bind(("127.0.0.1", self.port)).await;
        let listener =
            listener.map_err(|error| Failure::Usage(format!("port {}: {error}", self.port)))?;
        let address = listener.local_addr().map_err(|error| usage(&error))?;
        let login = if given.is_some() { String::new() } else { format!("admin:{random}@") };
        let url = format!("http://{login}{address}/");
        output.print(json!({"url": url}), || format!("The dashboard is at {url}"))?;
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
        axum::serve(listener, dashboard.router::<()>()).await.map_err(|error| usage(&error))
    }
}
