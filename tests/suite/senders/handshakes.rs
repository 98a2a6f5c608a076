//! Handshakes are answered, are no events, and give nothing away.

use hooklatch::MemoryStore;
use hooklatch_testkit::test_secret;
use http::Request;
use http_body_util::Full;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::oracles::hmac;
use super::{Hook, PATH, altered, provider, with_header};

fn unsigned(body: &str) -> Request<Vec<u8>> {
    Request::post(PATH).body(body.into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn zoom_signs_a_token_only_for_zoom() {
    let (hook, body) = (
        Hook::new("zoom"),
        r#"{"event":"endpoint.url_validation","payload":{"plainToken":"a\"b"}}"#,
    );
    let answer: Value = hook.post(body).await.strip_prefix("200 ").unwrap().parse().unwrap();
    let expected = hex::encode(hmac("sha256", test_secret(hook.verifier.provider()), "a\"b"));
    assert_eq!(answer, json!({"plainToken": "a\"b", "encryptedToken": expected}));
    assert_eq!(hook.send(unsigned(body)).await, "401 missing_signature");
    assert_eq!(
        hook.send(altered(&hook.sign("", body), "b\"}", "c\"}")).await,
        "401 wrong_signature"
    );
    assert_eq!(hook.runs().await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn twitch_is_answered_by_its_signed_body_and_not_its_label() {
    let hook = Hook::new("twitch");
    let subscription = |status| json!({"type": "channel.follow", "status": status});
    let challenge = json!({"challenge": "<b>", "subscription": subscription("webhook_callback_verification_pending")});
    let relabelled = with_header(
        hook.sign("1", &challenge.to_string()),
        "twitch-eventsub-message-type",
        "notification",
    );
    assert_eq!(hook.send(relabelled).await, "200 <b>");
    assert_eq!(hook.send(unsigned(&challenge.to_string())).await, "401 missing_signature");
    hook.post(&json!({"subscription": subscription("authorization_revoked")}).to_string()).await;
    let types: Vec<_> =
        hook.runs().await.iter().map(|run| run.0.event_type().map(str::to_owned)).collect();
    assert_eq!(types, [Some("revocation".into())]);
}

#[tokio::test(start_paused = true)]
async fn meta_gets_its_challenge_back_only_with_the_verify_token() {
    let hook =
        Hook::with(provider("meta").with_verify_token("a b\n"), MemoryStore::new(), |layer| layer);
    let get = |token: &str| {
        let uri = format!("{PATH}?hub.mode=subscribe&hub.challenge=12%33&hub.verify_token={token}");
        Request::get(uri).body(Vec::new()).unwrap()
    };
    assert_eq!(hook.send(get("a+b")).await, "200 123");
    for wrong in ["", "a", test_secret(hook.verifier.provider())] {
        assert_eq!(hook.send(get(wrong)).await, "403 wrong_verify_token");
    }
    assert_eq!(Hook::new("meta").send(get("")).await, "403 no_verify_token_is_configured");
    assert_eq!(
        hook.send(Request::get(PATH).body(Vec::new()).unwrap()).await,
        "405 method_not_allowed"
    );
    assert!(provider("meta").with_verify_token(" ").secret("s").is_err());
}

#[tokio::test(start_paused = true)]
async fn discord_xero_and_woocommerce_get_the_very_replies_that_they_check_for() {
    let discord = Hook::new("discord");
    let ping = discord.sign("", r#"{"version":1,"type":0}"#);
    let pong =
        discord.app.clone().oneshot(ping.clone().map(Full::<bytes::Bytes>::from)).await.unwrap();
    assert!(pong.status() == 204 && pong.headers().contains_key("content-type"));
    assert_eq!(discord.send(altered(&ping, "1", "2")).await, "401 wrong_signature");

    let xero = Hook::new("xero");
    let intent = xero.sign("", r#"{"events":[],"entropy":"A"}"#);
    assert_eq!(
        [xero.send(altered(&intent, "A", "B")).await, xero.send(intent).await],
        ["401 ", "200 "]
    );

    let woocommerce = Hook::new("woocommerce");
    assert_eq!(woocommerce.send(unsigned("webhook_id=12")).await, "200 ");
    assert_eq!(woocommerce.send(unsigned("webhook_id=12&a=b")).await, "401 missing_signature");
    for hook in [discord, xero, woocommerce] {
        assert_eq!(hook.runs().await.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn only_standard_webhooks_itself_answers_its_challenge() {
    for provider in hooklatch::Provider::all() {
        let name = provider.name();
        let answer =
            Hook::new(name).send(with_header(unsigned("{}"), "webhook-challenge", "a")).await;
        assert_eq!(answer.starts_with("200"), ["standard", "svix"].contains(&name), "{name}");
    }
}
