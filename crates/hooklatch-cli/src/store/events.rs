use std::io::{self, IsTerminal};
use std::time::SystemTime;

use hooklatch::{Cursor, Filter, Inbox, Key, State};
use http::uri::PathAndQuery;
use serde_json::json;

use super::selection::{Narrowing, Selection};
use super::{Location, view};
use crate::failure::{Failure, Result};
use crate::output::{self, Output};

/// Find, show, replay, hasten and purge stored events. Safe beside a running service
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  export STORE=sqlite:webhooks.db
  hooklatch events list
  hooklatch events list --id evt_123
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
    /// List dead letters or, given --id, --key, --entity or --state, other events
    List {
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
    /// Run dead or finished events again, under the same key. The running service handles them
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Deliver to this path instead, for a route that has been renamed
        #[arg(long, value_parser = absolute_path)]
        path: Option<PathAndQuery>,
    },
    /// Run waiting events now, and not at their next retry
    Run {
        #[command(flatten)]
        selection: Selection,
    },
    /// Delete events for good
    Purge {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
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
            Action::List { narrowing, limit, after } => {
                let mut filter = narrowing.for_listing(&inbox).await?.after(after);
                let mut records = Vec::new();
                // A page can be short and still not be the last.
                loop {
                    filter.limit = usize::from(limit) - records.len();
                    let page = inbox.list(&filter).await?;
                    records.extend(page.records);
                    filter.after = page.next;
                    if page.next.is_none() || records.len() == usize::from(limit) {
                        return view::page(output, filter.state, &records, page.next);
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
                let mut count = 0;
                for filter in selection.resolve(&inbox, &[State::Dead, State::Done]).await? {
                    count += inbox.replay_all(&filter, path.clone()).await?;
                }
                output.print(json!({"replayed": count}), || format!("Replayed {}.", events(count)))
            }
            Action::Run { selection } => {
                let mut count = 0;
                for filter in selection.resolve(&inbox, &[State::Waiting]).await? {
                    count += inbox.run_now(&filter).await?;
                }
                output.print(json!({"hastened": count}), || {
                    format!("Made {} due now.", events(count))
                })
            }
            Action::Purge { selection, yes } => {
                let filters = selection.resolve(&inbox, &[State::Dead, State::Done]).await?;
                let count = purge(&inbox, filters, yes).await?;
                output.print(json!({"purged": count}), || format!("Purged {}.", events(count)))
            }
        }
    }
}

/// What arrives, finishes or dies while the question is open is not part of the answer.
async fn purge(inbox: &Inbox, filters: Vec<Filter>, is_confirmed: bool) -> Result<usize> {
    let (now, mut dead, mut others, mut found) = (SystemTime::now(), Vec::new(), Vec::new(), 0);
    for filter in filters {
        let wants = |state: &State| filter.state.is_none_or(|wanted| wanted == *state);
        for state in [State::Waiting, State::Done].into_iter().filter(wants) {
            let until = filter.until.map_or(now, |until| until.min(now));
            let part = filter.clone().state(state).until(until);
            found += if is_confirmed { 0 } else { inbox.count(&part).await? };
            others.push(part);
        }
        let mut next = wants(&State::Dead).then(|| filter.clone().state(State::Dead).limit(1000));
        while let Some(part) = next {
            let page = inbox.list(&part).await?;
            dead.extend(page.records.iter().map(|record| record.event.key()));
            next = page.next.map(|cursor| part.after(cursor));
        }
    }
    if !is_confirmed {
        match found + dead.len() {
            0 => return Ok(0),
            all => {
                confirm(&format!("Delete {} for good? The sender does not resend.", events(all)))?
            }
        }
    }
    let mut count = inbox.purge(&dead).await?;
    for filter in others {
        count += inbox.purge_all(&filter).await?;
    }
    Ok(count)
}

fn events(count: usize) -> String {
    format!("{count} event{}", if count == 1 { "" } else { "s" })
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
