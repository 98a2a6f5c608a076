//! A batch becomes separate events.

use hooklatch::{Batch, MemoryStore, SqliteStore};
use hooklatch_tests::{postgres, redis, storage};
use serde_json::{Value, json};

use super::{Hook, provider, with_header};

fn batch(ids: impl IntoIterator<Item: ToString>) -> String {
    let item = |id: String| json!({"id": id, "resource_type": "payments", "action": id});
    json!({"events": ids.into_iter().map(|id| item(id.to_string())).collect::<Vec<Value>>()})
        .to_string()
}

async fn ids(hook: &Hook) -> Vec<String> {
    let mut ids: Vec<String> =
        hook.runs().await.iter().map(|run| run.0.id().unwrap().into()).collect();
    ids.sort();
    ids
}

#[tokio::test(start_paused = true)]
async fn each_item_has_its_own_key_body_and_retries() {
    let hook = Hook::new("gocardless");
    assert_eq!(hook.post(&batch(["a", "flaky", "a"])).await, "200 accepted");
    assert_eq!(hook.post(&batch(["flaky", "b"])).await, "200 accepted");
    assert_eq!(hook.post(&batch(["b", "a"])).await, "200 duplicate");
    assert_eq!(ids(&hook).await, ["a", "b", "flaky", "flaky"]);
    assert_eq!(hook.bodies().await[0], r#"{"action":"a","id":"a","resource_type":"payments"}"#);
}

#[tokio::test(start_paused = true)]
async fn an_empty_batch_gets_its_2xx_and_what_is_no_batch_is_one_event() {
    for (name, empty, reply) in [
        ("gocardless", r#"{"events":[]}"#, "200 ignored"),
        ("line", r#"{"destination":"U1","events":[]}"#, "200 ignored"),
        ("xero", r#"{"events":[],"entropy":"A"}"#, "200 "),
        ("meta", r#"{"object":"page","entry":[]}"#, "200 ignored"),
        ("sendgrid", "[]\r\n", "200 ignored"),
        ("hubspot", "[]", "200 ignored"),
    ] {
        let hook = Hook::new(name);
        assert_eq!(hook.post(empty).await, reply, "{name}");
        assert_eq!(hook.bodies().await, [""; 0], "{name}");
        for odd in [r#"{"events":{},"entry":7}"#, "[1,"] {
            assert!(hook.post(odd).await.starts_with("200"), "{name}");
        }
        assert_eq!(hook.bodies().await, ["[1,", r#"{"events":{},"entry":7}"#], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_stored_in_part_gets_a_503_and_its_retry_adds_the_rest() {
    let hook =
        Hook::with(provider("gocardless"), MemoryStore::new(), |layer| layer.backlog_limit(2));
    assert_eq!(hook.post(&batch(["a", "b", "c"])).await, "503 store_full");
    assert_eq!(ids(&hook).await, ["a", "b"]);
    assert_eq!(hook.post(&batch(["a", "b", "c"])).await, "200 accepted");
    assert_eq!(ids(&hook).await, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn types_are_filtered_item_by_item() {
    let hook =
        Hook::with(provider("gocardless"), MemoryStore::new(), |layer| layer.only(["payments.b"]));
    assert_eq!(hook.post(&batch(["a", "c"])).await, "200 ignored");
    assert_eq!(hook.post(&batch(["a", "b"])).await, "200 accepted");
    assert_eq!(ids(&hook).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn too_many_items_or_too_many_bytes_of_headers_store_nothing() {
    let hook = Hook::new("gocardless");
    assert_eq!(hook.post(&batch(0..=Batch::MAX_EVENTS)).await, "413 batch_too_large");
    let padded = with_header(hook.sign("", &batch(0..2000)), "x-padding", &"x".repeat(60_000));
    assert_eq!(hook.send(padded).await, "413 batch_too_large");
    assert_eq!(ids(&hook).await, [""; 0]);
}

async fn the_largest_batch_runs_once(store: impl hooklatch::store::Store) {
    // A debug build beside other tests is slower than any sender allows.
    let provider = provider("gocardless").with_timeout(hooklatch_tests::PATIENCE);
    let hook = Hook::with(provider, store, |layer| layer);
    for reply in ["200 accepted", "200 duplicate"] {
        assert_eq!(hook.post(&batch(0..Batch::MAX_EVENTS)).await, reply);
    }
    let mut ids = ids(&hook).await;
    assert_eq!(ids.len(), Batch::MAX_EVENTS);
    ids.dedup();
    assert_eq!(ids.len(), Batch::MAX_EVENTS);
}

#[tokio::test]
#[ignore = "needs Redis and Postgres"]
async fn the_largest_batch_runs_once_on_each_durable_store() {
    let directory = tempfile::tempdir().unwrap();
    the_largest_batch_runs_once(SqliteStore::open(directory.path().join("a.db")).await.unwrap())
        .await;
    let (redis, postgres) = (redis::Server::start("").await, postgres::Postgres::start("").await);
    for url in [redis.url(), postgres.url()] {
        the_largest_batch_runs_once(storage::open(&url).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_meta_event_is_the_envelope_around_one_item() {
    let hook = Hook::new("meta");
    let envelope =
        |entries: Value| json!({"object": "whatsapp_business_account", "entry": entries});
    let entry =
        |value: Value| json!({"id": "1", "changes": [{"field": "messages", "value": value}]});
    let [ada, bob] = ["ada", "bob"].map(|name| json!({"wa_id": name}));
    let [first, second] = ["ada", "bob"].map(|name| json!({"from": name, "id": name}));
    let (status, unknown) =
        (json!({"id": "ada", "status": "read"}), json!({"id": "2", "news": [1, 2]}));
    let value = json!({"metadata": 7, "contacts": [ada, bob], "messages": [first, second], "statuses": [status]});
    hook.post(&envelope(json!([entry(value), unknown])).to_string()).await;

    let expected = [
        entry(json!({"metadata": 7, "contacts": [ada], "messages": [first]})),
        entry(json!({"metadata": 7, "contacts": [bob], "messages": [second]})),
        entry(json!({"metadata": 7, "contacts": [ada, bob], "statuses": [status]})),
        unknown,
    ];
    let bodies: Vec<Value> = hook.bodies().await.iter().map(|body| body.parse().unwrap()).collect();
    assert_eq!(bodies.len(), expected.len());
    for entry in expected {
        assert!(bodies.contains(&envelope(json!([entry]))), "{entry} is not in {bodies:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_event_names_its_bot_and_keeps_its_numbers() {
    let hook = Hook::new("line");
    hook.post(
        r#"{"destination":"U1","events":[{"webhookEventId":"e","n":12345678901234567890.10}]}"#,
    )
    .await;
    assert_eq!(
        hook.bodies().await,
        [r#"{"webhookEventId":"e","n":12345678901234567890.10,"destination":"U1"}"#]
    );
}

#[tokio::test(start_paused = true)]
async fn a_batchs_own_signed_id_does_not_merge_its_items() {
    let lines = provider("standard").with_splitter(|batch| {
        Some(batch.body().split(|byte| *byte == b'\n').map(Into::into).collect())
    });
    let hook = Hook::with(lines, MemoryStore::new(), |layer| layer);
    hook.send(hook.sign("batch 1", "a\nb")).await;
    hook.send(hook.sign("batch 2", "b\nc")).await;
    assert_eq!(hook.bodies().await, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn what_surrounds_a_meta_item_is_not_copied_without_bound() {
    let hook = Hook::new("meta");
    let wide = json!({"object": "x".repeat(100_000), "entry": vec![json!({}); 1000]});
    assert_eq!(hook.post(&wide.to_string()).await, "413 batch_too_large");

    let each = |name: &str| (0..2000).map(|id| json!({name: id, "id": id})).collect::<Vec<Value>>();
    let value = json!({"contacts": each("wa_id"), "messages": each("from")});
    let batch = json!({"object": "o", "entry": [{"id": 1, "changes": [{"value": value}]}]});
    assert_eq!(hook.post(&batch.to_string()).await, "200 accepted");
    assert_eq!(hook.bodies().await.iter().filter(|body| body.len() < 200).count(), 2000);
}
