//! `hooklatch verify` names each cause.

use std::time::{Duration, UNIX_EPOCH};

use hooklatch::{Provider, Scheme};
use hooklatch_tests::client;
use hooklatch_tests::load::SECRET;

use crate::programs::hooklatch;

const NOW: u64 = 1_800_000_000;
const BODY: &str = r#"{"id":"evt 1","type":"t"}"#;

/// The headers on `BODY`, saved with `body` after them.
fn capture(provider: Provider, secret: &str, time: u64, body: &str) -> String {
    let verifier =
        provider.with_clock(move || UNIX_EPOCH + Duration::from_secs(time)).secret(secret).unwrap();
    let headers = verifier.sign("msg_1", BODY.as_bytes()).unwrap();
    let lines: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()))
        .collect();
    format!("{lines}\n{body}")
}

async fn causes(provider: &str, capture: &str) -> (Vec<String>, String) {
    let ran = hooklatch(&format!("verify {provider} - --at {NOW} --json"), SECRET, capture).await;
    let json = ran.json();
    assert!(
        ran.code == 1 && json["verified"] == false && !ran.stdout.contains(&SECRET[6..]),
        "{ran:?}"
    );
    let causes = json["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["cause"].as_str().unwrap().to_owned());
    (causes.collect(), json["rust"].as_str().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn an_authentic_capture_verifies_however_it_was_saved() {
    let verifier = Provider::fanvue().secret(SECRET).unwrap();
    let headers = verifier.sign("", BODY.as_bytes()).unwrap();
    let raw = String::from_utf8(client::post("/hook", &headers, BODY.as_bytes())).unwrap();
    for saved in [raw.clone(), raw.replace("\r\n", "\n") + "\n", format!("\u{feff}\n{raw}\r\n")] {
        let ran = hooklatch("verify fanvue -", SECRET, saved).await;
        assert_eq!((ran.code, &*ran.stdout), (0, "Verified. id: evt 1, type: t\n"), "{ran:?}");
    }
    let words = format!(
        "verify fanvue --body - -H X-Fanvue-Signature:{}",
        headers["x-fanvue-signature"].to_str().unwrap()
    );
    assert_eq!(hooklatch(&words, SECRET, BODY).await.code, 0);
    let only_a_body = hooklatch("verify fanvue -", SECRET, BODY).await;
    assert!(only_a_body.code == 2 && only_a_body.stderr.contains("--body"), "{only_a_body:?}");
}

#[tokio::test]
async fn each_cause_is_named() {
    let fanvue = Provider::fanvue;
    let decoded = fanvue().with_scheme(fanvue().scheme().clone().base64_secret());
    let undecoded = {
        use base64::Engine;
        base64::engine::general_purpose::STANDARD.encode(SECRET)
    };
    let cases: [(&str, String, &[&str]); 12] = [
        ("standard", capture(Provider::standard(), SECRET, NOW * 1000, BODY), &["milliseconds"]),
        ("fanvue", capture(fanvue(), SECRET, NOW - 400, BODY), &["clock_skew"]),
        ("fanvue", capture(fanvue(), SECRET, NOW * 1000, BODY), &["milliseconds"]),
        ("fanvue", capture(fanvue(), SECRET, NOW, &format!("{BODY}\n")), &["body_changed"]),
        (
            "fanvue",
            capture(fanvue(), SECRET, NOW + 400, &BODY.replace(',', ",\n  ")),
            &["body_changed", "clock_skew"],
        ),
        ("fanvue", capture(decoded, SECRET, NOW, BODY), &["secret_encoding"]),
        ("standard", capture(Provider::standard(), &undecoded, NOW, BODY), &["secret_encoding"]),
        ("fanvue", capture(fanvue(), &SECRET[6..], NOW, BODY), &["secret_encoding"]),
        ("fanvue", capture(Provider::stripe(), SECRET, NOW, BODY), &["other_scheme"]),
        ("fanvue", capture(fanvue(), "other", NOW, BODY), &["wrong_secret_or_body"]),
        ("fanvue", capture(fanvue(), SECRET, NOW, "{}"), &["wrong_secret_or_body"]),
        ("fanvue", "host: test\n\n{}".into(), &["missing_signature"]),
    ];
    for (provider, capture, expected) in cases {
        assert_eq!(causes(provider, &capture).await.0, expected, "{capture}");
    }
}

#[tokio::test]
async fn json_that_a_proxy_rewrote_is_called_reformatted() {
    let value = serde_json::json!({"id": "é/<", "data": [1, {}]});
    let (compact, indented) = (value.to_string(), format!("{value:#}"));
    let escaped = compact.replace('é', "\\u00e9").replace('/', "\\/");
    let spellings = [&compact, &indented, &escaped, &format!("{compact}\n")];
    for (signed, arrived) in spellings.iter().flat_map(|a| spellings.map(|b| (*a, b))) {
        let headers =
            Provider::github().secret(SECRET).unwrap().sign("1", signed.as_bytes()).unwrap();
        let ran =
            hooklatch("verify github -", SECRET, client::post("/", &headers, arrived.as_bytes()))
                .await;
        let expected = if signed == arrived { "Verified" } else { "reformatted" };
        assert!(ran.stdout.contains(expected), "{signed} as {arrived}: {ran:?}");
    }
}

#[tokio::test]
async fn either_of_synapses_default_schemes_is_named() {
    let svix = Provider::synapse().with_scheme(Scheme::standard());
    for (signer, name) in [(Provider::synapse(), "synapse"), (svix, "standard")] {
        let words = format!("verify synapse - --at {NOW} --json");
        let ran = hooklatch(&words, SECRET, capture(signer, SECRET, NOW, BODY)).await;
        assert!(ran.code == 0 && ran.json()["scheme"] == name, "{ran:?}");
    }
}

#[tokio::test]
async fn synapses_scheme_is_found_and_printed_as_rust() {
    macro_rules! schemes {
        ($($scheme:expr,)*) => { [$(($scheme, stringify!($scheme)),)*] };
    }
    let schemes = schemes![
        Scheme::timestamped("x-synapse-signature", "v1"),
        Scheme::timestamped("x-synapse-signature", "v1").base64_secret(),
        Scheme::hmac("x-synapse-signature").base64(),
        Scheme::hmac("x-synapse-signature").prefix("sha256=").base64(),
        Scheme::hmac("x-synapse-signature")
            .timestamp_header("x-synapse-timestamp")
            .signs("{timestamp}.{body}"),
        Scheme::hmac("x-synapse-signature")
            .prefix("v1,")
            .timestamp_header("x-t")
            .id_header("x-id")
            .signs("{id}.{timestamp}.{body}")
            .base64(),
    ];
    for (scheme, source) in schemes {
        let (_, rust) =
            causes("synapse", &capture(Provider::synapse().with_scheme(scheme), SECRET, NOW, BODY))
                .await;
        let bare = |text: &str| text.split_whitespace().collect::<String>();
        assert_eq!(bare(&rust), bare(&format!("Provider::synapse().with_scheme({source})")));
    }
}
