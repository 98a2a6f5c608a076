//! Dead letters, grouped by why they failed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use hooklatch::{Filter, Record, State};
use maud::html;

use super::{actions, records};
use crate::context::{Context, Page};
use crate::query::Query;
use crate::text::{count, number, plain, time};

const MOST_READ: usize = 10_000;
const MOST_GROUPS: usize = 100;

pub(crate) async fn show(context: Context) -> Page {
    let finding = records::find(
        context.inbox(),
        Filter::default().limit(MOST_READ),
        Duration::from_millis(150),
    );
    let (found, next) = context.or_down(finding).await?;
    let mut groups: BTreeMap<(&str, &str), Vec<&Record>> = BTreeMap::new();
    for record in &found {
        // After the colon come the handler's own words, which differ for each event.
        let summary = record.reason.as_deref().and_then(|reason| reason.split(": ").next());
        groups
            .entry((record.event.endpoint(), summary.unwrap_or_default()))
            .or_default()
            .push(record);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, records)| Reverse(records.len()));
    Ok(context.page("Dead letters", html! {
        @if found.is_empty() {
            section.card.empty { h1 { "No dead letters" } p { "An event lands here when its handler refuses it, or fails for the last time." } }
        } @else {
            h1 { "Dead letters" }
            @if next.is_some() || groups.len() > MOST_GROUPS { p.muted { "These are the largest groups among the oldest " (number(found.len() as u64)) ". An action covers later ones too." } }
        }
        @for ((endpoint, reason), members) in groups.iter().take(MOST_GROUPS) {
            @let query = Query { endpoint: endpoint.to_string(), reason: reason.to_string(), state: "dead".into(), ..Query::default() };
            @let latest = members[members.len() - 1];
            section.card {
                div.heading {
                    h2 { (plain(reason, 200)) }
                    div.actions { (actions::links(&context, &query, &[State::Dead], " all…")) }
                }
                p { a href=(context.link(&query.at("/events"))) { (count(members.len() as u64, "event")) } " of " (plain(endpoint, 60)) ", the latest received " (time(latest.event.received_at())) " UTC" }
                @if let Some((_, detail)) = latest.reason.as_deref().and_then(|reason| reason.split_once(": ")) { pre { (plain(detail, 300)) } }
            }
        }
    }))
}
