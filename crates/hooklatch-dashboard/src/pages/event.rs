//! All that is known of one event.

use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use hooklatch::{Filter, Record};
use maud::{Markup, html};
use serde::Deserialize;

use super::{actions, records};
use crate::body;
use crate::context::{Context, Page, Problem};
use crate::query::Query;
use crate::text::{badge, count, plain, span, time};

/// By name, since the path that the dashboard is nested under may have parameters too.
#[derive(Deserialize)]
pub(crate) struct Named {
    key: String,
}

async fn load(context: &Context, key: &str) -> Result<Record, Problem> {
    let found = match key.parse() {
        Ok(key) => context.or_down(context.inbox().show(key)).await?,
        Err(_) => None,
    };
    let why = html! {
        p { "It has finished and is no longer kept, it was purged, or this store never had it." }
        p { "Finished events stay only for as long as their layer's " code { "keep" } " says." }
        p { a.button href=(context.link("/events")) { "Search the events" } }
    };
    found.ok_or_else(|| context.problem(StatusCode::NOT_FOUND, "This event is not here", why))
}

/// Never with the sender's content type, which a browser might run.
pub(crate) async fn download(context: Context, Path(Named { key }): Path<Named>) -> Page {
    let Record { event, body, .. } = load(&context, &key).await?;
    let name = format!("attachment; filename=\"{}.bin\"", event.key());
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &name)], body)
        .into_response())
}

pub(crate) async fn show(context: Context, Path(Named { key }): Path<Named>) -> Page {
    let record = load(&context, &key).await?;
    let (event, (text, remark)) = (&record.event, body::show(&record.body));
    let own =
        Query { key: event.key().to_string(), state: record.state.to_string(), ..Query::default() };
    let related = related(&context, &record).await?;
    Ok(context.page(&records::name(&record), html! {
        div.heading {
            h1 { span.mono { (records::name(&record)) } " " (badge(record.state)) }
            div.actions { (actions::links(&context, &own, &[record.state], "…")) }
        }
        @if let Some(reason) = &record.reason { p.banner.bad { strong { "Last failure: " } (plain(reason, 2000)) } }
        div.columns {
            div {
                (facts(&context, &record))
                section.card {
                    h2 { "Attempts" }
                    @if record.runs.is_empty() { p.muted { "None has ended yet." } }
                    ol.runs { @for run in &record.runs {
                        li.failed[run.failure.is_some()] {
                            (time(run.started_at)) span.muted { " took " (span(run.duration)) }
                            small { (plain(run.failure.as_deref().unwrap_or("Handled"), 400)) }
                        }
                    } }
                }
            }
            div {
                section.card {
                    div.heading {
                        h2 { "Body " span.muted { (count(record.body.len() as u64, "byte")) } }
                        a href=(context.link(&format!("/events/{}/body", event.key()))) { "Download" }
                    }
                    @if let Some(remark) = remark { p.muted { (remark) } }
                    pre tabindex="0" { (text) }
                }
                section.card {
                    h2 { "Headers" }
                    dl.facts.mono { @for (name, value) in &record.headers { dt { (name) } dd { (plain(&String::from_utf8_lossy(value.as_bytes()), 2000)) } } }
                }
            }
        }
        (related)
    }))
}

fn facts(context: &Context, record: &Record) -> Markup {
    let event = &record.event;
    let link = |text: &str, query: Query| html! { a href=(context.link(&query.at("/events"))) { (plain(text, 200)) } };
    let all = Query { endpoint: event.endpoint().into(), ..Query::default() };
    // A link holds its text, which a sender can make as long as a body.
    let short = |text: &str| text[..text.floor_char_boundary(1000)].to_owned();
    html! {
        section.card {
            h2 { "Details" }
            dl.facts {
                dt { "Endpoint" } dd { (link(event.endpoint(), all.clone())) }
                @if let Some(text) = event.event_type() { dt { "Type" } dd { (link(text, Query { event_type: short(text), ..all.clone() })) } }
                @if let Some(text) = event.tenant() { dt { "Tenant" } dd { (link(text, Query { tenant: short(text), ..all.clone() })) } }
                @if let Some(text) = event.entity() { dt { "Entity" } dd { (link(text, Query { entity: short(text), ..all.clone() })) } }
                @for (name, moment) in [("Occurred", event.occurred_at()), ("Received", Some(event.received_at())), ("Finished", record.finished_at())] {
                    @if let Some(moment) = moment { dt { (name) } dd { (time(moment)) " UTC" } }
                }
                dt { "Path" } dd.mono { (plain(&record.uri.to_string(), 500)) }
                dt { "Key" } dd.mono { (event.key()) }
            }
        }
    }
}

async fn related(context: &Context, Record { event, .. }: &Record) -> Result<Markup, Problem> {
    let Some(entity) = event.entity() else { return Ok(html! {}) };
    let mut filter = Filter::all().endpoint(event.endpoint()).entity(entity).limit(20);
    filter.tenant = event.tenant().map(String::from);
    let (mut found, next) =
        context.or_down(records::find(context.inbox(), filter, Duration::from_millis(100))).await?;
    found.retain(|other| other.event.key() != event.key());
    Ok(html! {
        section.card {
            h2 { "Other events about " span.mono { (plain(entity, 60)) } }
            @if !found.is_empty() { (records::table(context, &found)) } @else if next.is_none() { p.muted { "There are none." } }
            @if next.is_some() { p.muted { "The entity's link above leads to more." } }
        }
    })
}
