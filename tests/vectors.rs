//! Published test vectors, from the JSON file that `HOOKLATCH_VECTORS` names.

use std::time::{Duration, SystemTime};

use hooklatch::{Provider, Scheme};
use http::HeaderMap;
use serde_json::Value;

#[test]
fn every_published_vector_passes() {
    let path =
        std::env::var("HOOKLATCH_VECTORS").expect("HOOKLATCH_VECTORS names the file of vectors");
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        check(vector);
        println!("ok {}", vector["name"]);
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
