//! Our signatures, checked by the senders' own SDKs and, where there is none, by `openssl`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hooklatch::{Provider, Scheme};
use hooklatch_testkit::{Message, test_secret};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{ORIGIN, PATH, provider};

fn openssl(arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new("openssl");
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "openssl {arguments:?}");
    output.stdout
}

pub fn hmac(hash: &str, key: &str, text: &str) -> Vec<u8> {
    openssl(&["dgst", &format!("-{hash}"), "-hmac", key, "-binary"], text.as_bytes())
}

/// A new private key as a PEM, and its public key in DER.
fn key_pair(options: &str) -> (String, Vec<u8>) {
    let private =
        openssl(&format!("genpkey -algorithm {options}").split(' ').collect::<Vec<_>>(), b"");
    let public = openssl(&["pkey", "-pubout", "-outform", "DER"], &private);
    (String::from_utf8(private).unwrap(), public)
}

pub fn another_p256_key() -> String {
    key_pair("EC -pkeyopt group:P-256").0
}

#[test]
fn senders_without_an_sdk_sign_as_their_documents_say() {
    let (secret, body) = ("a&amp;b", r#"{"n":1}"#);
    let hex = |hash, text: &str| hex::encode(hmac(hash, secret, text));
    let base64 = |key| BASE64.encode(hmac("sha256", key, body));
    let twitch = hex("sha256", &format!("id2027-01-15T08:00:00Z{body}"));
    for (name, header, expected) in [
        ("lemonsqueezy", "x-signature", hex("sha256", body)),
        ("paystack", "x-paystack-signature", hex("sha512", body)),
        ("meta", "x-hub-signature-256", format!("sha256={}", hex("sha256", body))),
        ("twitch", "twitch-eventsub-message-signature", format!("sha256={twitch}")),
        ("vercel", "x-vercel-signature", hex("sha1", body)),
        ("sentry", "sentry-hook-signature", hex("sha256", body)),
        ("intercom", "x-hub-signature", format!("sha1={}", hex("sha1", body))),
        ("typeform", "typeform-signature", format!("sha256={}", base64(secret))),
        ("woocommerce", "x-wc-webhook-signature", base64("a&b")),
        ("xero", "x-xero-signature", base64(secret)),
        ("telegram", "x-telegram-bot-api-secret-token", secret.into()),
        ("gitlab", "x-gitlab-token", secret.into()),
        ("postmark", "authorization", format!("Basic {}", BASE64.encode("user:a&amp;b"))),
    ] {
        let now = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_800_000_000);
        let verifier = provider(name).with_clock(move || now).secret(secret).unwrap();
        assert_eq!(verifier.sign("id", body.as_bytes()).unwrap()[header], expected, "{name}");
    }
}

#[test]
fn headers_and_secrets_are_read_in_each_form_that_a_sender_gives_them() {
    let (key, body) = ("whsec_dGVzdA==", b"{}");
    let as_text = format!("whsec_{}", BASE64.encode(key));
    // The signer's secret, the receiver's, and the signature header with `$` for the signer's value.
    for (name, signer, secret, header, written) in [
        ("polar", &*as_text, key, "webhook-signature", "$"),
        ("openai", "whsec_dGVzdA==", "test", "webhook-signature", "$"),
        ("supabase", key, "v1,whsec_dGVzdA==", "webhook-signature", "v1,AAAA, $"),
        ("mollie", key, key, "x-mollie-signature", &*format!("sha256={}, $", "0".repeat(64))),
        ("paddle", key, key, "paddle-signature", &*format!("$;h1={}", "0".repeat(64))),
        ("postmark", "someone:word", "word", "authorization", "$"),
    ] {
        let mut headers = provider(name).secret(signer).unwrap().sign("id", body).unwrap();
        let value = written.replace('$', headers[header].to_str().unwrap());
        headers.insert(header, value.parse().unwrap());
        assert!(provider(name).secret(secret).unwrap().verify(&headers, body).is_ok(), "{name}");
    }
    let headers = provider("postmark").secret("someone:word").unwrap().sign("id", body).unwrap();
    assert!(provider("postmark").secret("other:word").unwrap().verify(&headers, body).is_err());
}

/// A sample, for the SDK of `sdk`. The SDK is given `secret`, and the sample is signed with `signer`.
async fn delivery(
    sdk: &str,
    provider: &Provider,
    signer: &str,
    secret: &str,
    body: Option<&str>,
) -> Value {
    let sample = Message::sample(provider, "evt_1");
    let message = body.map_or(sample, |body| Message::new(body.to_owned()));
    let (parts, body) = message
        .request(&provider.clone().secret(signer).unwrap(), &format!("{PATH}?a=1"))
        .into_parts();
    // Synapse's SDK reads only Svix's names for the headers.
    let rename =
        |name: &str| if sdk == "synapse" { name.replace("webhook-", "svix-") } else { name.into() };
    let headers: BTreeMap<String, &str> = parts
        .headers
        .iter()
        .map(|(name, value)| (rename(name.as_str()), value.to_str().unwrap()))
        .collect();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    json!({"sender": sdk, "secret": secret, "url": format!("{ORIGIN}{}", parts.uri), "headers": headers, "body": body})
}

/// For each check, a delivery that is right and then one that another key has signed.
async fn deliveries(keys: &[[(String, Vec<u8>); 2]; 2]) -> Vec<Value> {
    let mut checks: Vec<(&str, Provider, Option<&str>)> =
        Provider::all().iter().map(|own| (own.name(), provider(own.name()), None)).collect();
    checks.retain(|(name, ..)| *name != "synapse");
    checks.extend([
        ("synapse", provider("synapse").with_scheme(Scheme::standard()), None),
        ("twilio", provider("twilio"), Some(r#"{"a":"b"}"#)),
        ("adyen", provider("adyen"), Some(r#"{"type":"merchant.created"}"#)),
        ("standard", provider("gitlab"), None),
        ("standard", provider("supabase"), None),
    ]);
    let mut all = Vec::new();
    for (sdk, provider, body) in checks {
        let shared = test_secret(&provider);
        let prefix =
            if ["standard", "synapse", "polar", "openai"].contains(&sdk) { "whsec_" } else { "" };
        let [right, wrong, public] = match (sdk, keys) {
            ("discord", [[own, other], _]) => {
                [own.0.clone(), other.0.clone(), hex::encode(&own.1[12..])]
            }
            ("sendgrid", [_, [own, other]]) => {
                [own.0.clone(), other.0.clone(), BASE64.encode(&own.1)]
            }
            _ => [shared, &shared.replace('7', "8"), shared]
                .map(|secret| format!("{prefix}{secret}")),
        };
        all.push(delivery(sdk, &provider, &right, &public, body).await);
        all.push(delivery(sdk, &provider, &wrong, &public, body).await);
    }
    all
}

#[tokio::test]
#[ignore = "installs the SDKs, and needs Python and Node.js"]
async fn each_official_sdk_accepts_what_we_sign() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let installed = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdks");
    assert!(Command::new(root.join("sdks/install")).arg(&installed).status().unwrap().success());
    let keys = ["ed25519", "EC -pkeyopt group:P-256"]
        .map(|options| [key_pair(options), key_pair(options)]);

    let mut checked = Vec::new();
    for (program, script) in
        [(installed.join("venv/bin/python"), "check.py"), ("node".into(), "check.mjs")]
    {
        let mut command = Command::new(program);
        command.arg(root.join("sdks").join(script)).arg(&installed);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().as_deref(), Some("ready"));
        let deliveries = deliveries(&keys).await;
        child.stdin.take().unwrap().write_all(json!(deliveries).to_string().as_bytes()).unwrap();
        let verdicts: Vec<Option<bool>> = serde_json::from_str(&lines.collect::<String>()).unwrap();
        assert!(child.wait().unwrap().success());
        for (pair, verdicts) in deliveries.chunks(2).zip(verdicts.chunks(2)) {
            if verdicts != [None, None] {
                assert_eq!(verdicts, [Some(true), Some(false)], "{}", pair[0]);
                checked.push(pair[0]["sender"].as_str().unwrap().to_owned());
            }
        }
    }
    checked.sort();
    checked.dedup();
    let expected = "adyen discord github gocardless hubspot line linear mailgun mollie openai paddle polar \
        razorpay sendgrid shopify slack square standard stripe synapse twilio workos zoom";
    assert_eq!(checked.join(" "), expected);
}
