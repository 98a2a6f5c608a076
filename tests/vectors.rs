//! Published test vectors, from the JSON files that `HOOKLATCH_VECTORS` and
//! `HOOKLATCH_SENDER_VECTORS` name.

use std::time::{Duration, SystemTime};

use hooklatch::{Incoming, Provider, Scheme};
use http::{HeaderMap, HeaderName, Method, Uri};
use serde_json::Value;

fn vectors(variable: &str) -> Vec<Value> {
    let path = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must name a file"));
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let vectors = file.get("vectors").unwrap_or(&file).as_array().unwrap();
    assert!(!vectors.is_empty());
    vectors.clone()
}

#[test]
fn every_published_vector_passes() {
    for vector in vectors("HOOKLATCH_VECTORS") {
        check(&vector);
        println!("ok {}", vector["name"]);
    }
}

#[test]
fn every_senders_vector_passes() {
    for vector in vectors("HOOKLATCH_SENDER_VECTORS") {
        let name = match vector["sender"].as_str().unwrap() {
            "adyen-platform" => "adyen",
            "replicate" => "standard",
            name => name,
        };
        check_sender(
            Provider::all().into_iter().find(|own| own.name() == name).expect(name),
            &vector,
        );
        println!("ok {name}");
    }
}

fn check_sender(provider: Provider, vector: &Value) {
    let text = |field: &str| vector[field].as_str();
    let uri: Uri = text("url").unwrap_or("https://example.com/").parse().unwrap();
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(vector["now"].as_u64().unwrap_or(0));
    let headers: HeaderMap = (vector["headers"].as_object().unwrap().iter())
        .map(|(name, value)| {
            (name.parse::<HeaderName>().unwrap(), value.as_str().unwrap().parse().unwrap())
        })
        .collect();
    let origin = format!("{}://{}", uri.scheme().unwrap(), uri.authority().unwrap());
    for public_url in [origin, uri.to_string()] {
        let provider = provider.clone().with_clock(move || now).with_public_url(&public_url);
        let verifier = provider.secret(text("secret").or(text("public_key")).unwrap()).unwrap();
        let verifies = |body: &str| {
            verifier
                .verify_request(Incoming::new(&Method::POST, &uri, &headers, body.as_bytes()))
                .is_ok()
        };
        let body = text("body").unwrap();
        assert_eq!(verifies(body), vector["valid"], "{vector}");
        assert!(!verifies(&format!("{body}x").replace('5', "6")), "altered: {vector}");
    }
}

fn check(vector: &Value) {
    let text = |field: &str| vector[field].as_str().unwrap_or_default();
    let (name, time) = (text("name"), vector["timestamp"].as_u64().unwrap_or(0));
    let standard = |scheme| (Provider::standard().with_scheme(scheme), "webhook-signature");
    let (provider, header) = match text("scheme") {
        "standard-v2a" | "standard-challenge" if vector["endpoint_id"].is_string() => {
            standard(Scheme::standard_v2a(text("endpoint_id")))
        }
        "standard-v1" | "standard-challenge" => standard(Scheme::standard()),
        "standard-v1a" => standard(Scheme::standard_v1a()),
        "github" => (Provider::github(), "x-hub-signature-256"),
        "slack" => (Provider::slack(), "x-slack-signature"),
        "shopify" => (Provider::shopify(), "x-shopify-hmac-sha256"),
        "stripe" => (Provider::stripe(), "stripe-signature"),
        other => panic!("{name}: unknown scheme {other}"),
    };
    let provider = provider.with_clock(move || SystemTime::UNIX_EPOCH + Duration::from_secs(time));
    let secret = |other: &str| vector["secret"].as_str().unwrap_or(text(other));
    let verifier = provider.clone().secret(secret("public_key")).unwrap();

    let mut headers = HeaderMap::new();
    if text("scheme") == "standard-challenge" {
        headers.insert("webhook-challenge", text("challenge").parse().unwrap());
        let answer = verifier.handshake(&headers, b"").unwrap();
        return assert_eq!(
            answer.headers()["webhook-challenge-response"],
            text("response"),
            "{name}"
        );
    }
    let repeat = &vector["body_repeat"];
    let body = repeat["char"]
        .as_str()
        .map_or(text("body").into(), |c| c.repeat(repeat["count"].as_u64().unwrap() as usize));
    headers.insert(header, text("signature").parse().unwrap());
    headers.insert("webhook-id", text("id").parse().unwrap());
    headers.insert("webhook-timestamp", time.into());
    headers.insert("x-slack-request-timestamp", time.into());

    let is_valid = vector["expect_valid"].as_bool().unwrap();
    assert_eq!(verifier.verify(&headers, body.as_bytes()).is_ok(), is_valid, "{name}: verifying");
    assert!(
        verifier.verify(&headers, format!("{body} ").as_bytes()).is_err(),
        "{name}: an altered body"
    );
    let ours =
        provider.secret(secret("secret_key")).unwrap().sign(text("id"), body.as_bytes()).unwrap();
    // Stripe's vector goes on with a `v0` entry.
    assert_eq!(
        text("signature").starts_with(ours[header].to_str().unwrap()),
        is_valid,
        "{name}: signing"
    );
}
