use std::io::{self, IsTerminal};

use hooklatch::{Cursor, Filter, Inbox, Key, State};
use http::uri::PathAndQuery;
use serde_json::json;

use super::{Location, view};
use crate::failure::{Failure, Result};
use crate::output::{self, Output};

/// List, show, replay and purge stored events. Safe beside a running service
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  export STORE=sqlite:webhooks.db
  hooklatch events list
  hooklatch events show 5f0c9b0e3a6d4c1f8e2b7a9d0c3e6f14
  hooklatch events replay --all --endpoint fanvue --type 'creator.payment.*'
  hooklatch events purge 5f0c9b0e3a6d4c1f8e2b7a9d0c3e6f14 --yes")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List dead letters, or events in another state
    List {
        /// Which events
        #[arg(long, value_enum, default_value_t = StateArg::Dead)]
        state: StateArg,
        #[command(flatten)]
        narrowing: Narrowing,
        /// The most events to list
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        /// Continue from the end of an earlier page
        #[arg(long, value_name = "CURSOR")]
        after: Option<Cursor>,
    },
    /// Show one event, with its reason, headers and body
    Show {
        /// The event's key, from `events list`
        key: Key,
        /// Write only the body, byte for byte, to a file or a pipe
        #[arg(long, conflicts_with = "json")]
        raw: bool,
    },
    /// Give dead letters a fresh set of attempts. The running service handles them
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Deliver to this path instead, for a route that has been renamed
        #[arg(long, value_parser = absolute_path)]
        path: Option<PathAndQuery>,
    },
    /// Delete dead letters for good
    Purge {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StateArg {
    Dead,
    Waiting,
    Running,
}

#[derive(clap::Args)]
struct Narrowing {
    /// Only this endpoint's events
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// Only events of this type, where * stands for any text
    #[arg(long = "type", value_name = "PATTERN")]
    event_type: Option<String>,
}

#[derive(clap::Args)]
struct Selection {
    /// The keys of the dead letters, from `events list`
    #[arg(value_name = "KEY", conflicts_with_all = ["all", "endpoint", "event_type"])]
    keys: Vec<Key>,
    /// Every dead letter that fits --endpoint and --type
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

fn absolute_path(text: &str) -> std::result::Result<PathAndQuery, &'static str> {
    text.parse()
        .ok()
        .filter(|_| text.starts_with('/'))
        .ok_or("expected a path such as /webhooks/fanvue")
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        let inbox = self.location.open().await?;
        match self.action {
            Action::List { state, narrowing, limit, after } => {
                let state = match state {
                    StateArg::Dead => State::Dead,
                    StateArg::Waiting => State::Waiting,
                    StateArg::Running => State::Running,
                };
                let mut filter = narrowing.filter(&inbox).await?.state(state).after(after);
                let mut records = Vec::new();
                // Under a type filter, a page can be short and still not be the last.
                loop {
                    filter.limit = usize::from(limit) - records.len();
                    let page = inbox.list(&filter).await?;
                    records.extend(page.records);
                    filter.after = page.next;
                    if page.next.is_none() || records.len() == usize::from(limit) {
                        return view::page(output, state, &records, page.next);
                    }
                }
            }
            Action::Show { key, raw } => {
                let record = inbox
                    .show(key)
                    .await?
                    .ok_or(Failure::No(format!("{key} is done, purged or unknown")))?;
                match raw {
                    true if io::stdout().is_terminal() => {
                        Err(Failure::Usage("--raw does not write to a terminal".into()))
                    }
                    true => output::write(&record.body),
                    false => view::record(output, &record),
                }
            }
            Action::Replay { selection, path } => {
                let count = inbox.replay(&selection.resolve(&inbox).await?, path).await?;
                output.print(json!({"replayed": count}), || {
                    format!("Replayed {}.", dead_letters(count))
                })
            }
            Action::Purge { selection, yes } => {
                let keys = selection.resolve(&inbox).await?;
                if !yes && !keys.is_empty() {
                    confirm(&format!(
                        "Delete {} for good? The sender does not resend.",
                        dead_letters(keys.len())
                    ))?;
                }
                let count = inbox.purge(&keys).await?;
                output
                    .print(json!({"purged": count}), || format!("Purged {}.", dead_letters(count)))
            }
        }
    }
}

impl Narrowing {
    /// A mistyped endpoint is an error, since an empty list would look like good news.
    async fn filter(self, inbox: &Inbox) -> Result<Filter> {
        let known: Vec<String> =
            inbox.stats().await?.into_iter().map(|stats| stats.endpoint).collect();
        if let Some(endpoint) = self.endpoint.as_ref().filter(|endpoint| !known.contains(endpoint))
        {
            return Err(Failure::No(format!(
                "no event was ever stored for {endpoint:?}. The store has {known:?}"
            )));
        }
        let mut filter = Filter::default().limit(1000);
        (filter.endpoint, filter.event_type) = (self.endpoint, self.event_type);
        Ok(filter)
    }
}

impl Selection {
    /// All keys are gathered before any is changed, or a replayed event could die again and be listed anew.
    async fn resolve(mut self, inbox: &Inbox) -> Result<Vec<Key>> {
        if self.keys.is_empty() && !self.all {
            return Err(Failure::Usage("give the keys from `events list`, or --all".into()));
        }
        for key in &self.keys {
            match inbox.show(*key).await?.map(|record| record.state) {
                Some(State::Dead) => {}
                Some(state) => {
                    return Err(Failure::No(format!(
                        "{key} is {state}, not a dead letter. Nothing was changed"
                    )));
                }
                None => {
                    return Err(Failure::No(format!(
                        "{key} is done, purged or unknown. Nothing was changed"
                    )));
                }
            }
        }
        let mut filter = self.narrowing.filter(inbox).await?;
        while self.all {
            let page = inbox.list(&filter).await?;
            self.keys.extend(page.records.iter().map(|record| record.event.key()));
            (filter.after, self.all) = (page.next, page.next.is_some());
        }
        Ok(self.keys)
    }
}

fn dead_letters(count: usize) -> String {
    format!("{count} dead letter{}", if count == 1 { "" } else { "s" })
}

fn confirm(question: &str) -> Result {
    eprint!("{question} [y/N] ");
    let answer = io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default();
    let is_yes = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
    if is_yes {
        Ok(())
    } else {
        Err(Failure::No("Nothing was purged. In a script, pass --yes.".into()))
    }
}
