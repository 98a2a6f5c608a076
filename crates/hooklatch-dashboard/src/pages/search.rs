//! Finding events. The whole search is in the address.

use std::time::Duration;

use axum::extract::Query as InUrl;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use hooklatch::{Key, Record, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::{actions, records};
use crate::context::{Context, Page, Problem};
use crate::query::{Query, STATES};
use crate::text::plain;

/// After this, a page shows what it has found, and a link to search on.
const PATIENCE: Duration = Duration::from_millis(150);

/// The field in every page's header.
#[derive(Deserialize)]
pub(crate) struct Quick {
    find: Option<String>,
}

pub(crate) async fn show(
    context: Context,
    InUrl(query): InUrl<Query>,
    InUrl(quick): InUrl<Quick>,
) -> Page {
    if let Some(text) = quick.find.as_deref().map(str::trim) {
        // An id can look like a key.
        let found = match text.parse::<Key>() {
            Ok(key) => {
                context.or_down(context.inbox().show(key)).await?.map(|_| format!("/events/{key}"))
            }
            Err(_) => None,
        };
        let path =
            found.unwrap_or_else(|| Query { id: text.into(), ..Query::default() }.at("/events"));
        return Ok(Redirect::to(&context.link(&path)).into_response());
    }
    let endpoints =
        context.or_down(context.inbox().stats()).await?.into_iter().map(|stats| stats.endpoint);
    let form = form(&context, &query, endpoints.collect());
    let filter = query.filter().map_err(|fault| {
        let page = context.page("Events", html! { (form) p.banner.bad role="alert" { (fault) } });
        Problem::new(StatusCode::BAD_REQUEST, page)
    })?;
    let (found, next) =
        context.or_down(records::find(context.inbox(), filter.clone(), PATIENCE)).await?;
    let first_page = Query { after: String::new(), ..query.clone() };
    let next = next.map(|next| {
        context.link(&Query { after: next.to_string(), ..query.clone() }.at("/events"))
    });
    let states: Vec<State> = found.iter().map(|record: &Record| record.state).collect();
    Ok(context.page("Events", html! {
        (form)
        section.card.empty[found.is_empty()] {
            @if !found.is_empty() {
                div.heading { h2 { "Events" } div.actions { (actions::links(&context, &first_page, &states, " all…")) } }
                (records::table(&context, &found))
            } @else if next.is_some() {
                h2 { "Nothing so far" }
                p { "There are more events to look through. An id or an entity is quicker to find." }
            } @else {
                h2 { "No such events" }
                p { "A finished event can be found only while its layer keeps it. One that was refused, or is of a type outside the layer's filter, was never stored." }
            }
            @if let Some(next) = &next { p.more { a.button rel="next" href=(next) { @if found.len() < filter.limit { "Search on" } @else { "Next page" } } } }
        }
    }))
}

fn form(context: &Context, query: &Query, mut endpoints: Vec<String>) -> Markup {
    endpoints.extend(
        Some(query.endpoint.clone()).filter(|name| !name.is_empty() && !endpoints.contains(name)),
    );
    let field = |label: &str, name: &str, kind: &str, value: &str| html! { label { (label) input type=(kind) name=(name) value=(value); } };
    let choice = |label: &str, name: &str, options: &[String], chosen: &str| {
        html! {
            label { (label) select name=(name) {
                option value="" { "Any" }
                @for value in options { option value=(value) selected[value == chosen] { (plain(value, 60)) } }
            } }
        }
    };
    let more = [
        ("Tenant", "tenant", "text", &query.tenant),
        ("Entity", "entity", "text", &query.entity),
        ("Key", "key", "text", &query.key),
        ("Reason starts with", "reason", "text", &query.reason),
        ("From (UTC)", "since", "datetime-local", &query.since),
        ("Until (UTC)", "until", "datetime-local", &query.until),
    ];
    html! {
        h1.hidden { "Events" }
        form.card action=(context.link("/events")) aria-label="Filter" {
            div.fields {
                (field("Sender's id", "id", "text", &query.id))
                (field("Type (* for any text)", "type", "text", &query.event_type))
                (choice("Endpoint", "endpoint", &endpoints, &query.endpoint))
                (choice("State", "state", &STATES.map(|state| state.to_string()), &query.state))
                button.primary { "Search" }
            }
            details open[more.iter().any(|(.., value)| !value.is_empty())] {
                summary { "More filters" }
                div.fields { @for (label, name, kind, value) in more { (field(label, name, kind, value)) } }
            }
        }
    }
}
