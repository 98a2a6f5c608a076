//! Secrets that are looked up for each request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use hooklatch::{Inbox, MemoryStore, Provider, RequestHead, Secrets, Tenant};
use hooklatch_testkit::{idle, signed};
use http::Request;
use http_body_util::Full;
use tokio::time::Instant;

use crate::rig::*;

struct Tenants {
    inbox: Inbox,
    app: Router,
    runs: Runs,
    secrets: Arc<Mutex<HashMap<String, Vec<&'static str>>>>,
}

impl Tenants {
    fn new() -> Self {
        let known = [("a", "secret a"), ("b", "secret b"), ("a:b", "secret ab"), ("unset", "")];
        let secrets = Arc::new(Mutex::new(HashMap::from(
            known.map(|(name, secret)| (name.to_owned(), vec![secret])),
        )));
        let table = secrets.clone();
        let resolver = move |head: RequestHead| {
            let found = table.lock().unwrap().get(head.param("creator").unwrap()).cloned();
            async move {
                assert!(head.uri().path().starts_with("/hooks/"));
                match head.param("creator").unwrap() {
                    "slow" => std::future::pending().await,
                    "broken" => Err("the database is down".into()),
                    name => Ok(found.map(|secrets| Tenant::new(name, secrets))),
                }
            }
        };
        let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
        let layer = inbox.layer("fanvue", Secrets::per_tenant(Provider::fanvue(), resolver));
        let app = Router::new().nest(
            "/hooks",
            Router::new().route("/{creator}", runs.route(succeed)).route_layer(layer),
        );
        worker.spawn(app.clone());
        Self { inbox, app, runs, secrets }
    }

    async fn send(&self, tenant: &str, secret: &str, id: &str) -> String {
        let verifier = Provider::fanvue().secret(secret).unwrap();
        call(
            &self.app,
            signed(&verifier, &format!("/hooks/{tenant}"), format!(r#"{{"id":"{id}"}}"#)),
        )
        .await
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenant_can_neither_deliver_as_another_nor_use_up_its_ids() {
    let tenants = Tenants::new();
    assert_eq!(tenants.send("b", "secret a", "1").await, "401 wrong_signature");
    assert_eq!(tenants.send("a", "secret a", "1").await, "200 accepted");
    assert_eq!(tenants.send("b", "secret b", "1").await, "200 accepted");
    assert_eq!(tenants.send("%62", "secret b", "1").await, "200 duplicate");
    assert_eq!(tenants.send("a:b", "secret ab", "c").await, "200 accepted");
    assert_eq!(tenants.send("a", "secret a", "b:c").await, "200 accepted");
    idle(&tenants.inbox).await;
    let events = tenants.runs.events();
    assert_eq!(
        events.iter().map(|event| event.tenant().unwrap()).collect::<Vec<_>>(),
        ["a", "b", "a:b", "a"]
    );
}

#[tokio::test(start_paused = true)]
async fn secrets_change_without_a_restart() {
    let tenants = Tenants::new();
    assert_eq!(tenants.send("c", "old", "1").await, "401 unknown_tenant");
    tenants.secrets.lock().unwrap().insert("c".into(), vec!["new\n", "old"]);
    assert_eq!(
        [tenants.send("c", "old", "1").await, tenants.send("c", "new", "1").await],
        ["200 accepted", "200 duplicate"]
    );
    tenants.secrets.lock().unwrap().insert("c".into(), vec!["new"]);
    assert_eq!(tenants.send("c", "old", "2").await, "401 wrong_signature");
}

#[tokio::test(start_paused = true)]
async fn a_failed_lookup_is_our_trouble() {
    take_log();
    let (tenants, started) = (Tenants::new(), Instant::now());
    assert_eq!(tenants.send("unset", "any", "1").await, "503 lookup_failed");
    assert!(take_log().contains("it is empty"));
    assert_eq!(tenants.send("broken", "any", "1").await, "503 lookup_failed");
    assert_eq!(tenants.send("slow", "any", "1").await, "503 lookup_failed");
    assert_eq!((started.elapsed(), tenants.inbox.health()[0].failures), (8 * SECOND, 3));
}

#[tokio::test(start_paused = true)]
async fn the_probe_needs_no_tenant() {
    let probe = Request::post("/hooks/slow")
        .body(Full::from(r#"{"type":"fanvue.webhook.verification"}"#))
        .unwrap();
    assert_eq!(call(&Tenants::new().app, probe).await, "200 ");
}
