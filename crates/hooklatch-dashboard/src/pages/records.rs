//! A list of events, as several pages show it.

use std::time::{Duration, Instant};

use hooklatch::{Cursor, Filter, Inbox, Record, StoreError};
use maud::{Markup, html};

use crate::context::Context;
use crate::text::{badge, plain, time};

/// Up to the filter's limit, or as many as are found in `patience`, and where to go on.
pub(super) async fn find(
    inbox: &Inbox,
    mut filter: Filter,
    patience: Duration,
) -> Result<(Vec<Record>, Option<Cursor>), StoreError> {
    let (started, wanted, mut records) = (Instant::now(), filter.limit, Vec::new());
    loop {
        let page = inbox.list(&filter).await?;
        records.extend(page.records);
        if page.next.is_none() || records.len() >= wanted || started.elapsed() >= patience {
            return Ok((records, page.next));
        }
        filter = filter.after(page.next).limit(wanted - records.len());
    }
}

pub(super) fn name(record: &Record) -> String {
    record.event.id().map_or_else(|| record.event.key().to_string(), |id| plain(id, 60))
}

pub(super) fn table(context: &Context, records: &[Record]) -> Markup {
    html! {
        table.rows {
            thead { tr { @for name in ["Event", "State", "Type", "Endpoint", "Received (UTC)"] { th scope="col" { (name) } } th.number scope="col" { "Attempts" } } }
            tbody {
                @for record @ Record { event, state, reason, .. } in records {
                    tr {
                        th scope="row" {
                            a.mono href=(context.link(&format!("/events/{}", event.key()))) { (name(record)) }
                            @if let Some(reason) = reason { small { (plain(reason, 110)) } }
                        }
                        td data-label="State" { (badge(*state)) }
                        td data-label="Type" { (plain(event.event_type().unwrap_or("–"), 60)) }
                        td data-label="Endpoint" { (plain(event.endpoint(), 60)) @if let Some(tenant) = event.tenant() { small { (plain(tenant, 40)) } } }
                        td data-label="Received" { (time(event.received_at())) }
                        td.number data-label="Attempts" { (event.attempt()) }
                    }
                }
            }
        }
    }
}
