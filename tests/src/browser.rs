//! A real Chromium, driven through ChromeDriver on loopback.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::process::Process;
use crate::redis::free_port;

/// The keys for [`Browser::press`] that are no letters.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

#[derive(Debug)]
pub struct Browser {
    /// Chromium is on the other end of its pipe, and ends with it.
    _driver: Process,
    _profile: tempfile::TempDir,
    session: String,
    client: reqwest::Client,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile) =
            (free_port(), tempfile::tempdir().expect("there is a temporary directory"));
        let driver = Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.stdout.find("started successfully").await;
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --remote-debugging-pipe --hide-scrollbars";
        let mut flags: Vec<String> = flags.split_whitespace().map(String::from).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium does not start as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .expect("it needs no set-up");
        let mut browser = Self {
            _driver: driver,
            _profile: profile,
            session: format!("http://127.0.0.1:{port}/session"),
            client,
        };
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let started = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session +=
            &format!("/{}", started["sessionId"].as_str().expect("a session has an id"));
        browser
    }

    pub async fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits until the page shows `text`, and returns all that it shows.
    pub async fn sees(&self, text: &str) -> String {
        for _ in 0..300 {
            if let Some(shown) = self
                .evaluate("document.body?.innerText")
                .await
                .as_str()
                .filter(|shown| shown.contains(text))
            {
                return shown.into();
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        panic!("no {text:?} in {}", self.evaluate("document.body.innerText").await);
    }

    /// Clicks the first link or button that starts with `label`.
    pub async fn click(&self, label: &str) {
        let path =
            format!("//*[self::a or self::button][starts-with(normalize-space(), '{label}')]");
        let found = self.call("/element", json!({"using": "xpath", "value": path})).await;
        let id = found
            .as_object()
            .and_then(|found| found.values().next()?.as_str())
            .expect("an element has an id");
        self.call(&format!("/element/{id}/click"), json!({})).await;
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.call("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]})).await;
    }

    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await;
    }

    /// The whole page, as a PNG.
    pub async fn screenshot(&self) -> Vec<u8> {
        let taken =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true})).await;
        BASE64.decode(taken["data"].as_str().unwrap_or_default()).expect("it is base64")
    }

    /// What the browser's console has said since the last call.
    pub async fn console(&self) -> String {
        self.call("/se/log", json!({"type": "browser"})).await.to_string()
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": params})).await
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let response =
            self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send().await;
        let bytes = response.expect("the driver is up").bytes().await.expect("the driver answers");
        let value =
            serde_json::from_slice::<Value>(&bytes).expect("it answers in JSON")["value"].take();
        assert!(value["error"].is_null(), "{path} {body}: {value}");
        value
    }
}
