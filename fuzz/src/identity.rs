//! Identity agrees with a plain `serde_json::Value`, and two events never share a key.
//!
//! The input is two Fanvue bodies with a NUL between them.

use hooklatch::Key;
use serde_json::Value;

use crate::{SECRET, provider, split_once};

pub fn check(input: &[u8]) {
    let (first, second) = split_once(input, 0).unwrap_or((input, b""));
    let ((first_key, first_parts), (second_key, second_parts)) =
        (identify(first), identify(second));
    if let (Some(first_parts), Some(second_parts)) = (first_parts, second_parts) {
        let is_whole = first_parts.iter().all(Option::is_some);
        let is_one_event = first == second || is_whole && first_parts == second_parts;
        assert!(first_key != second_key || is_one_event, "two events were merged");
        // A number is taken as it is written, so only text has to agree both ways.
        let is_text = first_parts.iter().flatten().all(Value::is_string);
        assert!(first_key == second_key || !(is_one_event && is_text), "one event has two keys");
    }
}

/// The key, and the parts of the identity if the oracle can parse the body.
fn identify(body: &[u8]) -> (Key, Option<Vec<Option<Value>>>) {
    let verifier = provider(0).secret(SECRET).unwrap();
    let identity = verifier.verify(&verifier.sign("", body).unwrap(), body).unwrap().identity();
    // `Value` gives this member's name a meaning of its own.
    let json = serde_json::from_slice(body)
        .ok()
        .filter(|_| !String::from_utf8_lossy(body).contains("$serde_json"));
    let parts = json.map(|json: Value| {
        let field = |name: &str| json.get(name).filter(|value| !value.is_null() && *value != "");
        let scalar = |value: Option<&Value>| {
            value.filter(|value| value.is_string() || value.is_number()).cloned()
        };
        let (id, event_type) = (scalar(field("id").or(field("eventId"))), scalar(field("type")));
        for (ours, expected) in [(identity.id(), &id), (identity.event_type(), &event_type)] {
            let is_number = expected.as_ref().is_some_and(Value::is_number);
            let ours =
                ours.map(|text| if is_number { text.parse().unwrap() } else { Value::from(text) });
            assert_eq!(&ours, expected);
        }
        let event_type = event_type.as_ref().and_then(Value::as_str).unwrap_or_default();
        let reuses_ids = field("readMessagesCount").is_some()
            || ["creator.message.read", "message.read"].contains(&event_type)
            || event_type.contains("subscription.");
        [id].into_iter().chain(reuses_ids.then(|| scalar(field("timestamp")))).collect()
    });
    (identity.key("e", None, None), parts)
}
