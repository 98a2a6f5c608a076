//! The manual's alert rules, run by `promtool` over what a real inbox exports.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use hooklatch::{Inbox, MemoryStore, Provider};
use hooklatch_testkit::idle;
use hooklatch_tests::load::{SECRET, message};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};

use crate::rig::*;

const MINUTES: u64 = 20;

fn rules() -> &'static str {
    let page = include_str!("../../docs/operations.md");
    page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()
}

/// A scrape as series that last [`MINUTES`], under Prometheus Operator's `endpoint` label.
fn series(scrape: &str, silent_for: f64) -> Value {
    let samples = scrape.lines().filter(|line| line.starts_with("hooklatch_"));
    let series = samples.map(|line| {
        let (name, value) = line.rsplit_once(' ').unwrap();
        let value: f64 = value.parse().unwrap();
        let values = if name.contains("_total") {
            format!("0+{value}x{MINUTES}")
        } else if name.contains("_timestamp_") {
            // promtool's clock starts in 1970, and the series two days later.
            let age = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - value + silent_for;
            format!("{}x{MINUTES}", (2 * 86400) as f64 - age)
        } else {
            format!("{value}x{MINUTES}")
        };
        json!({"series": name.replacen('{', r#"{endpoint="http","#, 1), "values": format!("_x2880 {values}")})
    });
    series.collect()
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn each_alert_fires_in_trouble_and_none_before() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::on(
        MemoryStore::new(),
        |layer| layer.concurrency(1).backlog_limit(2).handler_timeout(3600 * SECOND),
        async |event| match event.id() {
            Some("0") => StatusCode::OK,
            Some("1") => StatusCode::BAD_REQUEST,
            _ => hang(event).await,
        },
    );
    rig.send(0).await;
    idle(&rig.inbox).await;
    let healthy = series(&recorder.handle().render(), 0.0);

    rig.send(1).await;
    idle(&rig.inbox).await;
    for number in 2..14 {
        rig.send(number).await;
    }
    for _ in 0..5 {
        call(&rig.app, message(0).request(&Provider::fanvue().secret("old").unwrap(), PATH)).await;
    }
    tokio::time::sleep(700 * SECOND).await;
    let mut troubled = series(&recorder.handle().render(), 90_000.0);

    // Another replica has a spool, and a store that comes back empty and then goes down.
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    rig.worker.shutdown().await.unwrap_err();
    let (store, directory) = (Flaky::new(MemoryStore::new()), tempfile::tempdir().unwrap());
    let spooled = Inbox::with_spool(store.clone().into(), directory.path().join("spool")).await;
    let long_ago = || SystemTime::now() - 100 * SECOND;
    let (inbox, worker) = spooled.unwrap();
    let layer =
        inbox.layer("fanvue", Provider::fanvue().with_clock(long_ago).secret(SECRET).unwrap());
    let app = axum::Router::new().route(PATH, Runs::default().route(succeed)).route_layer(layer);
    worker.spawn(app.clone());
    call(&app, delivery(0)).await;
    tokio::time::sleep(5 * SECOND).await;
    store.wipe();
    store.set(Fault::Down);
    futures_util::future::join_all((0..1001).map(|number| call(&app, delivery(number)))).await;
    tokio::time::sleep(5 * SECOND).await;
    let scrape = recorder.handle().render();
    let own = scrape.lines().filter(|line| {
        line.contains("spooled{") || line.contains("spooled_") || line.contains("losses")
    });
    let own = series(
        &own.filter(|line| !line.contains("deliveries")).collect::<Vec<_>>().join("\n"),
        0.0,
    );
    let all = troubled.as_array_mut().unwrap();
    all.retain(|series| !series.to_string().contains("losses"));
    all.extend(own.as_array().unwrap().iter().cloned());

    let alerts = rules().split("alert: ").skip(1).map(|rule| rule.split_whitespace().next());
    let alerts: Vec<&str> = alerts.flatten().collect();
    let test = |series: Value, expected: Value| {
        let at = format!("{}m", 2880 + MINUTES);
        let check = |name: &&str| {
            let is_about_the_store = *name == "WebhookStoreLostData" && expected != json!([]);
            let expected = if is_about_the_store { json!([{}]) } else { expected.clone() };
            json!({"eval_time": at, "alertname": name, "exp_alerts": expected})
        };
        json!({"interval": "1m", "input_series": series, "alert_rule_test": Value::from_iter(alerts.iter().map(check))})
    };
    let firing = json!([{"exp_labels": {"webhook_endpoint": "fanvue"}}]);
    let tests = [test(healthy, json!([])), test(troubled, firing)];

    let directory = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    write("rules.yml", rules());
    write("tests.yml", &json!({"rule_files": ["rules.yml"], "tests": tests}).to_string());
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["test", "rules", "tests.yml"]).current_dir(&directory).output();
    assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{output:?}");
    assert!(alerts.len() >= 9);
}
