//! Secrets that are looked up for each tenant, and cached.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use hooklatch::{Inbox, MemoryStore, Provider, RequestHead, Secrets, Tenant};
use hooklatch_testkit::{idle, signed};
use http::Request;
use http_body_util::Full;
use tokio::time::{Instant, sleep};

use crate::rig::*;

struct Tenants {
    inbox: Inbox,
    app: Router,
    runs: Runs,
    secrets: Arc<Mutex<HashMap<String, Vec<&'static str>>>>,
    cache: Secrets,
    lookups: Arc<AtomicUsize>,
}

impl Tenants {
    fn new() -> Self {
        let known = [("a", "secret a"), ("b", "secret b"), ("a:b", "secret ab"), ("unset", "")];
        let secrets = Arc::new(Mutex::new(HashMap::from(
            known.map(|(name, secret)| (name.to_owned(), vec![secret])),
        )));
        let (table, lookups) = (secrets.clone(), Arc::new(AtomicUsize::new(0)));
        let counter = lookups.clone();
        let resolver = move |head: RequestHead| {
            let found = table.lock().unwrap().get(head.param("creator").unwrap()).cloned();
            counter.fetch_add(1, Ordering::Relaxed);
            async move {
                assert!(head.uri().path().starts_with("/hooks/"));
                let name = head.param("creator").unwrap();
                // A tenant's first secret can also say what becomes of its lookup.
                match found.as_ref().map_or(name, |secrets| secrets[0]) {
                    "slow" => std::future::pending().await,
                    // What only a failure reads must not change what the cache goes by.
                    "broken" => Err(format!("down, after {} headers", head.headers().len()).into()),
                    "late" => Ok((sleep(SECOND).await, Some(Tenant::new(name, ["late"]))).1),
                    _ => Ok(found.map(|secrets| Tenant::new(name, secrets))),
                }
            }
        };
        let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
        let cache = Secrets::per_tenant(Provider::fanvue(), resolver);
        let layer = inbox.layer("fanvue", cache.clone());
        let app = Router::new().nest(
            "/hooks",
            Router::new().route("/{creator}", runs.route(succeed)).route_layer(layer),
        );
        worker.spawn(app.clone());
        Self { inbox, app, runs, secrets, cache, lookups }
    }

    fn set(&self, tenant: &str, secret: &'static str) {
        self.secrets.lock().unwrap().insert(tenant.into(), vec![secret]);
    }

    fn take_lookups(&self) -> usize {
        self.lookups.swap(0, Ordering::Relaxed)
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
    sleep(10 * SECOND).await;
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

#[tokio::test(start_paused = true)]
async fn one_lookup_serves_a_crowd_and_forgeries_cause_few_more() {
    let tenants = Tenants::new();
    tenants.set("a", "late");
    let crowd = (0..100).map(async |id| tenants.send("a", "late", &id.to_string()).await);
    assert_eq!(futures_util::future::join_all(crowd).await, ["200 accepted"; 100]);
    assert_eq!(tenants.take_lookups(), 1);

    tenants.set("a", "new");
    assert_eq!(
        (&*tenants.send("a", "new", "x").await, tenants.take_lookups()),
        ("200 accepted", 1)
    );
    for _ in 0..100 {
        assert_eq!(tenants.send("a", "late", "y").await, "401 wrong_signature");
    }
    assert_eq!(tenants.take_lookups(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_last_good_secret_outlasts_a_database_in_trouble_for_a_day() {
    for trouble in ["slow", "broken"] {
        let tenants = Tenants::new();
        assert_eq!(tenants.send("a", "secret a", "0").await, "200 accepted");
        tenants.set("a", trouble);
        sleep(3600 * SECOND).await;
        let started = Instant::now();
        for id in 1..100 {
            assert_eq!(tenants.send("a", "secret a", &id.to_string()).await, "200 accepted");
        }
        assert!(started.elapsed() < SECOND && tenants.take_lookups() == 2);
        // It may be a new secret, which the database would know.
        assert_eq!(tenants.send("a", "other", "x").await, "503 lookup_failed");
        sleep(23 * 3600 * SECOND).await;
        assert_eq!(tenants.send("a", "secret a", "y").await, "503 lookup_failed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_secret_is_dropped_on_request_and_with_its_tenant() {
    let tenants = Tenants::new();
    for (tenant, secret) in [("a", "secret a"), ("b", "secret b"), ("a:b", "secret ab")] {
        assert_eq!(tenants.send(tenant, secret, "1").await, "200 accepted");
    }
    tenants.set("a", "broken");
    tenants.cache.forget("a");
    assert_eq!(tenants.send("a", "secret a", "2").await, "503 lookup_failed");
    tenants.secrets.lock().unwrap().remove("b");
    tenants.set("a:b", "");
    sleep(10 * SECOND).await;
    assert_eq!(tenants.send("b", "secret b", "2").await, "401 unknown_tenant");
    assert_eq!(tenants.send("a:b", "secret ab", "2").await, "503 lookup_failed");

    // This lookup reads the secret before it is revoked, and ends after.
    tenants.set("a", "late");
    tokio::join!(tenants.send("a", "late", "3"), async {
        sleep(SECOND / 2).await;
        tenants.set("a", "new");
        tenants.cache.forget("a");
    });
    assert_eq!(tenants.send("a", "late", "4").await, "401 wrong_signature");
}

#[tokio::test(start_paused = true)]
async fn tenants_that_share_a_secret_and_a_path_are_told_apart_by_their_header() {
    for reads_all in [false, true] {
        let secrets =
            Secrets::per_tenant(Provider::fanvue(), move |head: RequestHead| async move {
                // Nothing has been read yet while the first requests arrive together.
                sleep(SECOND).await;
                let shop = if reads_all {
                    head.headers()["shop"].to_str().ok()
                } else {
                    head.header("shop")
                };
                Ok(shop.map(|shop| Tenant::new(shop, [hooklatch_tests::load::SECRET])))
            });
        let ((inbox, worker), runs) = (Inbox::new(MemoryStore::new()), Runs::default());
        let app = Router::new().route(PATH, runs.route(succeed));
        let app = app.route_layer(inbox.layer("fanvue", secrets));
        worker.spawn(app.clone());
        let send = async |shop: &str| {
            let mut request = delivery(1);
            request.headers_mut().insert("shop", shop.parse().unwrap());
            call(&app, request).await
        };
        assert_eq!(
            futures_util::future::join_all(["a", "b", "c"].map(send)).await,
            ["200 accepted"; 3]
        );
        assert_eq!([send("b").await, send("d").await], ["200 duplicate", "200 accepted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenants_wrong_secret_is_not_hidden_by_the_others() {
    take_log();
    let tenants = Tenants::new();
    for id in (0..20).map(|id| id.to_string()) {
        assert_eq!(tenants.send("a", "rotated", &id).await, "401 wrong_signature");
        assert_eq!(tenants.send("b", "secret b", &id).await, "200 accepted");
    }
    let (log, health) = (take_log(), tenants.inbox.health().remove(0));
    for words in ["switches this endpoint off at 20", "has switched this endpoint off"] {
        assert!(log.lines().any(|line| line.contains(words) && line.contains(r#"tenant="a""#)));
    }
    assert_eq!((health.refusals, health.worst_tenant.as_deref()), (20, Some("a")));
}

#[tokio::test(start_paused = true)]
async fn an_unusable_secret_counts_against_its_own_tenant() {
    let tenants = Tenants::new();
    for id in ["1", "2", "3"] {
        assert_eq!(tenants.send("unset", "any", id).await, "503 lookup_failed");
        assert_eq!(tenants.send("b", "secret b", id).await, "200 accepted");
    }
    let health = tenants.inbox.health().remove(0);
    assert_eq!((health.failures, health.worst_tenant.as_deref()), (3, Some("unset")));
}
