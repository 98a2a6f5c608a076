//! Every sender through the receiver and the command, over real sockets.

use hooklatch::Provider;
use hooklatch_testkit::{Message, test_secret};
use hooklatch_tests::client;
use hooklatch_tests::process::Process;
use http_body_util::BodyExt;
use serde_json::json;

use super::{ORIGIN, provider, verifier};
use crate::programs::{Receiver, hooklatch};

#[tokio::test]
async fn send_and_simulate_reach_the_receiver() {
    let mut command = Receiver::command("memory");
    for provider in Provider::all() {
        command.env(
            format!("{}_WEBHOOK_SECRET", provider.name().to_uppercase()),
            test_secret(&provider),
        );
    }
    command
        .env("PUBLIC_URL", format!("{ORIGIN}/"))
        .env("META_VERIFY_TOKEN", "word")
        .env("ENTITY", "usual");
    let receiver = Receiver::spawn(&mut command).await;
    let mut expected = 0;
    for provider in Provider::all() {
        let (name, secret) = (provider.name(), test_secret(&provider));
        let target = format!(
            "{name} http://{}/webhooks/{name} --public-url {ORIGIN} --json",
            receiver.address
        );
        for _ in 0..2 {
            let sent = hooklatch(&format!("send {target} --id once"), secret, "").await;
            assert_eq!(sent.code, 0, "{name}: {sent:?}");
        }
        let options = "--events 5 --duplicates 1 --reorder 0";
        let simulated = hooklatch(&format!("simulate {target} {options}"), secret, "").await;
        assert_eq!((simulated.code, &simulated.json()["delivered"]), (0, &json!(5)), "{name}");
        expected += 6;
        let lines = receiver.handled(expected).await;
        assert_eq!(lines.iter().filter(|line| line["endpoint"] == name).count(), 6, "{name}");
    }
    let check = "/webhooks/meta?hub.mode=subscribe&hub.verify_token=word&hub.challenge=7";
    assert_eq!(client::get(receiver.address, check).await.unwrap(), (200, "7".into()));
    assert_eq!(receiver.handled(expected).await.len(), expected);
}

#[tokio::test]
async fn the_receiver_serves_a_further_sender_only_when_it_is_set_up() {
    let receiver = Receiver::start("memory", 0).await;
    assert_eq!(client::get(receiver.address, "/webhooks/paddle").await.unwrap().0, 404);
    let mut process = Process::spawn(Receiver::command("memory").env("SQUARE_WEBHOOK_SECRET", "s"));
    assert!(!process.exit().await.success());
    assert!(process.stderr.all().await.concat().contains("PUBLIC_URL, for square"));
}

#[tokio::test]
async fn verify_reads_each_senders_capture() {
    for name in Provider::all().iter().map(Provider::name) {
        let (provider, sample) = (provider(name), Message::sample(&provider(name), "evt_1"));
        let (parts, body) = sample.request(&verifier(provider.clone()), "/hook?a=1").into_parts();
        let headers = parts
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        let capture =
            format!("POST {} HTTP/1.1\n{}\n{body}", parts.uri, headers.collect::<String>());
        let (words, secret) = (format!("verify {name} - --json"), test_secret(&provider));

        let ran = hooklatch(&format!("{words} --public-url {ORIGIN}"), secret, &*capture).await;
        assert_eq!(
            (ran.code, &ran.json()["type"]),
            (0, &json!(sample.event_type)),
            "{name}: {ran:?}"
        );
        if ["twilio", "square", "hubspot"].contains(&name) {
            let ran = hooklatch(&words, secret, &*capture).await;
            assert!(ran.code == 2 && ran.stderr.contains("--public-url"), "{ran:?}");
        }
    }
}
