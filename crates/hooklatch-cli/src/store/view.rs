//! Stored events, for people and for scripts.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hooklatch::{Cursor, Record, State};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{Output, shorten, table, time};

pub fn page(output: Output, state: State, records: &[Record], next: Option<Cursor>) -> Result {
    let json = json!({"events": records.iter().map(summary).collect::<Value>(), "next": next.map(|next| next.to_string())});
    output.print(json, || {
        if records.is_empty() {
            return if state == State::Dead {
                "No dead letters.".into()
            } else {
                format!("No {state} events.")
            };
        }
        let header =
            ["KEY", "ENDPOINT", "ID", "TYPE", "RECEIVED", "ATTEMPTS", "REASON"].map(String::from);
        let rows = records.iter().map(|Record { event, reason, .. }| {
            let short = |text: Option<&str>, width| shorten(text.unwrap_or("-"), width);
            let (key, endpoint, attempts) =
                (event.key().to_string(), event.endpoint().into(), event.attempt().to_string());
            let (id, event_type) = (short(event.id(), 40), short(event.event_type(), 40));
            [
                key,
                endpoint,
                id,
                event_type,
                time(event.received_at()),
                attempts,
                short(reason.as_deref(), 100),
            ]
        });
        let more = next.map(|next| format!("\n\nThere are more: add --after {next}"));
        table([header].into_iter().chain(rows)) + &more.unwrap_or_default()
    })
}

pub fn record(output: Output, record: &Record) -> Result {
    let headers: Vec<(&str, Cow<'_, str>)> = record
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect();
    let mut json = summary(record);
    let fields = [
        "key",
        "endpoint",
        "state",
        "tenant",
        "id",
        "type",
        "occurred_at",
        "received_at",
        "attempts",
        "path",
        "reason",
    ];
    let rows = fields.into_iter().filter(|name| !json[name].is_null());
    let rows: Vec<[String; 2]> = rows
        .map(|name| {
            [
                name.into(),
                json[name]
                    .as_str()
                    .map_or_else(|| json[name].to_string(), |text| shorten(text, 2000)),
            ]
        })
        .collect();

    json["headers"] = json!(headers);
    match str::from_utf8(&record.body) {
        Ok(body) => json["body"] = body.into(),
        Err(_) => json["body_base64"] = BASE64.encode(&record.body).into(),
    }
    output.print(json, || {
        let headers =
            table(headers.iter().map(|(name, value)| [format!("{name}:"), shorten(value, 2000)]));
        format!("{}\n\n{headers}\n\n{}", table(rows), String::from_utf8_lossy(&record.body))
    })
}

fn summary(Record { event, state, reason, uri, .. }: &Record) -> Value {
    json!({
        "key": event.key().to_string(),
        "endpoint": event.endpoint(),
        "state": state.to_string(),
        "tenant": event.tenant(),
        "id": event.id(),
        "type": event.event_type(),
        "occurred_at": event.occurred_at().map(time),
        "received_at": time(event.received_at()),
        "attempts": event.attempt(),
        "path": uri.to_string(),
        "reason": reason,
    })
}
