//! For every sender: a real signature lets in no other body, any signed body gets in, and a batch is
//! split as a plain `serde_json::Value` would split it.
//!
//! The seeds hold each sender's sample, really signed.

use std::collections::HashMap;
use std::sync::LazyLock;

use axum::http::{HeaderMap, Method, Request, Uri};
use hooklatch::{Delivery, Incoming, Provider, Received, Refusal, Verifier};
use hooklatch_testkit::test_secret;
use serde_json::Value;

use crate::{delivery, stopped};

/// Their proof does not cover every byte of the body.
const LOOSE: [&str; 6] = ["adyen", "gitlab", "mailgun", "postmark", "telegram", "twilio"];

static PATH: LazyLock<Uri> = LazyLock::new(|| Uri::from_static("/hook"));

/// Each sender's verifier, and its signed sample.
pub static SENDERS: LazyLock<Vec<(Verifier, Request<Vec<u8>>)>> = LazyLock::new(|| {
    let with_sample = |provider: Provider| {
        let provider = stopped(provider).with_public_url("https://example.com");
        let (body, secret) = (provider.sample("1", None).1, test_secret(&provider));
        let verifier = provider.secret(secret).unwrap();
        let sample = verifier.sign_request("1", &PATH, body).unwrap();
        (verifier, sample)
    };
    Provider::all().into_iter().map(with_sample).collect()
});

pub fn check(input: &[u8]) {
    let Some((choice, headers, body)) = delivery(input) else { return };
    let (verifier, sample) = &SENDERS[usize::from(choice) % SENDERS.len()];
    let name = verifier.provider().name();
    if let Ok(Received::Delivery(_)) = receive(verifier, &PATH, &headers, body) {
        assert!(body == sample.body() || LOOSE.contains(&name), "{name} took a forgery");
    }

    // A sender that signs inside the body cannot sign every body.
    let Ok(signed) = verifier.sign_request("1", &PATH, body) else { return };
    match receive(verifier, signed.uri(), signed.headers(), signed.body()) {
        Ok(Received::Delivery(whole)) => check_events(name, &whole),
        Ok(_) => {}
        Err(refusal) => assert!(may_refuse(name, body), "{name}: {refusal}"),
    }
}

fn may_refuse(name: &str, body: &[u8]) -> bool {
    match name {
        // A signature or a signed time is in the body.
        "adyen" | "linear" | "mailgun" => true,
        // Only JSON's bracket marks the border between the signed URL and the body.
        "hubspot" | "square" => !matches!(body.trim_ascii_start(), [b'{' | b'[', ..]),
        _ => false,
    }
}

pub fn receive<'a>(
    verifier: &'a Verifier,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    body: &'a [u8],
) -> Result<Received<'a>, Refusal> {
    verifier.receive(Incoming::new(&Method::POST, uri, headers, body))
}

fn check_events(name: &str, whole: &Delivery<'_>) {
    let Ok(batch) = whole.batch() else { return };
    let events = batch.as_ref().map_or(vec![*whole], |batch| batch.events().collect());
    let mut ids = HashMap::new();
    for event in &events {
        let identity = event.identity();
        let id = identity.id().map(str::to_owned);
        let first = ids.entry(identity.key("e", None, None)).or_insert(id.clone());
        assert_eq!(*first, id, "{name} merged two events");
        // It has no oracle, but must not panic.
        let _ = event.entity();
    }

    let list = match name {
        "hubspot" | "sendgrid" => "",
        "gocardless" | "line" | "xero" => "/events",
        "adyen" => "/notificationItems",
        _ => return,
    };
    // `Value` gives this member's name a meaning of its own.
    let parse = |body: &[u8]| {
        let is_plain = !String::from_utf8_lossy(body).contains("$serde_json");
        serde_json::from_slice::<Value>(body).ok().filter(|_| is_plain)
    };
    let Some(json) = parse(whole.body()) else { return };
    let Some(items) = json.pointer(list).and_then(Value::as_array) else {
        return assert!(batch.is_none(), "{name} split what is no list");
    };
    assert_eq!(events.len(), items.len(), "{name}");
    // LINE's items gain a member, and Adyen's lose their wrapper.
    if !["adyen", "line"].contains(&name) {
        assert!(
            events
                .iter()
                .zip(items)
                .all(|(event, item)| parse(event.body()).as_ref() == Some(item))
        );
    }
}
