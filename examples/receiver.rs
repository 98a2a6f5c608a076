//! A receiver for every built-in sender, at `POST /webhooks/NAME`, with `/metrics` and `/healthz`.
//!
//! `--help` lists its variables.

mod stop;

use std::env::{self, VarError};
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use hooklatch::store::{Connecting, Location, Store};
use hooklatch::{
    ConfigError, Delivery, Event, Inbox, MemoryStore, PostgresStore, Provider, RedisStore,
    SqliteStore, Verifier, Worker,
};
use hooklatch_dashboard::Dashboard;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tracing_subscriber::EnvFilter;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HELP: &str = "\
Receives webhooks at POST /webhooks/NAME, and serves /metrics and /healthz.
Each handled event is one line of JSON on stdout. All else goes to stderr.

It takes no arguments, and reads these variables:
  LISTEN               the address to serve [default: 127.0.0.1:3000]
  STORE                sqlite:PATH, memory, or a Postgres or Redis URL [default: sqlite:webhooks.db]
  NAMESPACE            the schema in Postgres, or the namespace in Redis [default: receiver]
  SPOOL                a file that takes events while Postgres or Redis cannot [default: none]
  ENTITY               a JSON pointer, or `usual` for each sender's own. Events that agree on it
                       run one at a time [default: none]
  KEEP_HOURS           how long finished events are kept, to find and replay [default: 0]
  DASHBOARD_PASSWORD   serves /dashboard, behind this password and any user name [default: none]
  WORK_MS              simulated work for each event [default: 0]
  NAME_WEBHOOK_SECRET  a sender's secret, as in FANVUE_WEBHOOK_SECRET [default: random for the
                       first seven senders, and the others are not served]
  PUBLIC_URL           the origin that senders are given, for those that sign the URL
  META_VERIFY_TOKEN    the token that Meta's subscription check must hold
  RUST_LOG             what to log [default: info]";

#[tokio::main]
async fn main() -> ExitCode {
    if let Some(argument) = env::args_os().nth(1) {
        if argument != "--help" && argument != "-h" {
            eprintln!("error: the receiver takes no arguments. --help lists its variables");
            return ExitCode::from(2);
        }
        let names: Vec<&str> = Provider::all().iter().map(Provider::name).collect();
        let lines: Vec<String> = names.chunks(8).map(|line| line.join(", ")).collect();
        println!("{HELP}\n\nThe senders:\n  {}", lines.join(",\n  "));
        return ExitCode::SUCCESS;
    }
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    run()
        .await
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<()> {
    let work = setting("WORK_MS")?
        .map_or(Ok(0), |text| text.trim().parse())
        .or(Err("WORK_MS must be a whole number"))?;
    let senders = (Provider::all().into_iter())
        .filter_map(|provider| verifier(provider).transpose())
        .collect::<Result<Vec<(Verifier, bool)>>>()?;
    let listen = setting("LISTEN")?.unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(listen.trim())
        .await
        .map_err(|error| format!("LISTEN={listen}: {error}"))?;
    let (inbox, worker) = open_inbox().await?;
    let operations = operations(inbox.clone())?;

    let hours = optional("KEEP_HOURS")?.map_or(Some(0.0), |text| text.parse::<f64>().ok());
    let keep = hours.and_then(|hours| Duration::try_from_secs_f64(hours * 3600.0).ok());
    let keep = keep.ok_or("KEEP_HOURS must be a number of hours")?;
    let entity = optional("ENTITY")?;
    let mut webhooks = Router::new();
    for (verifier, _) in &senders {
        let name = verifier.provider().name();
        let mut layer = inbox.layer(name, verifier.clone()).keep(keep);
        layer = match entity.as_deref() {
            None => layer,
            Some("usual") => layer.one_at_a_time(|delivery: &Delivery| delivery.entity())?,
            Some(pointer) => {
                layer.one_at_a_time(pointer).map_err(|error| format!("ENTITY: {error}"))?
            }
        };
        // Not `route_layer`, which would keep Meta's GET from the layer.
        let route = post(handle).layer(layer);
        webhooks = webhooks.route(&format!("/webhooks/{name}"), route);
    }
    let webhooks = webhooks.with_state(Duration::from_millis(work));
    let worker = worker.spawn(webhooks.clone());

    let stop = stop::signal()?;
    greet(listener.local_addr()?, &senders)?;
    let (stop_serving, stopped) = tokio::sync::oneshot::channel::<()>();
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    let server = axum::serve(listener, webhooks.merge(operations))
        .with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());

    stop.await;
    drop(stop_serving);
    // A client that never finishes its request would otherwise hold the exit up for good.
    let _ = timeout(Duration::from_secs(5), server).await;
    Ok(worker.shutdown().await?)
}

async fn handle(State(work): State<Duration>, event: Event, body: Bytes) -> StatusCode {
    if !work.is_zero() {
        sleep(work).await;
    }
    let line = json!({
        "endpoint": event.endpoint(),
        "id": event.id(),
        "type": event.event_type(),
        "key": event.key().to_string(),
        "attempt": event.attempt(),
        "stale": event.is_stale(),
        "bytes": body.len(),
    });
    // One write, so that a kill cannot leave half a line.
    io::stdout()
        .write_all(format!("{line}\n").as_bytes())
        .map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK)
}

async fn open_inbox() -> Result<(Inbox, Worker)> {
    let store = setting("STORE")?.unwrap_or("sqlite:webhooks.db".into());
    let namespace = setting("NAMESPACE")?.unwrap_or("receiver".into());
    let spool = optional("SPOOL")?;
    Ok(match store.parse().map_err(|error| format!("STORE: {error}"))? {
        Location::Memory | Location::Sqlite(_) if spool.is_some() => {
            return Err("SPOOL is for a STORE in Postgres or Redis".into());
        }
        Location::Memory => Inbox::new(MemoryStore::new()),
        Location::Sqlite(path) => Inbox::new(SqliteStore::open(path).await?),
        Location::Postgres(url) => shared(PostgresStore::connect(&url, &namespace), spool).await?,
        Location::Redis(url) => shared(RedisStore::connect(&url, &namespace), spool).await?,
    })
}

async fn shared(store: Connecting<impl Store>, spool: Option<String>) -> Result<(Inbox, Worker)> {
    Ok(match spool {
        Some(path) => Inbox::with_spool(store, path).await?,
        None => Inbox::new(store.await?),
    })
}

fn operations(inbox: Inbox) -> Result<Router> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0])?
        .install_recorder()?;
    let upkeep = recorder.clone();
    // The recorder keeps every sample until it is drained.
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });
    let metrics = async move |State(inbox): State<Inbox>| {
        // This refreshes the gauges. If the store is down, the last values stand.
        let _ =
            timeout(Duration::from_secs(1), async { tokio::join!(inbox.stats(), inbox.spooled()) })
                .await;
        recorder.render()
    };
    let healthz = async |State(inbox): State<Inbox>| match inbox.ready().await {
        Ok(()) => (StatusCode::OK, "ok"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not ready: the log says why"),
    };
    let mut routes = Router::new().route("/metrics", get(metrics)).route("/healthz", get(healthz));
    if let Some(password) = optional("DASHBOARD_PASSWORD")? {
        routes = routes
            .nest_service("/dashboard", Dashboard::with_password(&inbox, password)?.router::<()>());
    }
    Ok(routes.with_state(inbox))
}

/// The provider's verifier if it is served, and whether its secret is a random one.
fn verifier(provider: Provider) -> Result<Option<(Verifier, bool)>> {
    let name = format!("{}_WEBHOOK_SECRET", provider.name().to_uppercase());
    if let Some(secret) = setting(&name)? {
        let verifier = configure(provider)?.secret(secret);
        return Ok(Some((verifier.map_err(|error| format!("{name}: {error}"))?, false)));
    } else if !Provider::built_in().iter().any(|first| first.name() == provider.name()) {
        return Ok(None);
    }
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|error| error.to_string())?;
    // Hex digits are also valid base64, so this suits every scheme.
    Ok(Some((provider.secret(hex::encode(random))?, true)))
}

/// Adds what the provider needs besides its secret.
fn configure(mut provider: Provider) -> Result<Provider> {
    let name = provider.name();
    if provider.check() == Err(ConfigError::PublicUrl) {
        let base = optional("PUBLIC_URL")?.unwrap_or_default();
        provider =
            provider.with_public_url(&format!("{}/webhooks/{name}", base.trim_end_matches('/')));
        provider.check().map_err(|error| format!("PUBLIC_URL, for {name}: {error}"))?;
    }
    if let Some(token) = optional("META_VERIFY_TOKEN")?.filter(|_| name == "meta") {
        provider = provider.with_verify_token(&token);
        provider.check().map_err(|error| format!("META_VERIFY_TOKEN: {error}"))?;
    }
    Ok(provider)
}

fn greet(address: SocketAddr, senders: &[(Verifier, bool)]) -> Result<()> {
    let random: Vec<&Verifier> =
        senders.iter().filter(|(_, is_random)| *is_random).map(|(verifier, _)| verifier).collect();
    let names: Vec<&str> = random.iter().map(|verifier| verifier.provider().name()).collect();
    if !names.is_empty() {
        eprintln!(
            "Random secrets for {}. Set NAME_WEBHOOK_SECRET to use your own.",
            names.join(", ")
        );
    }
    // Synapse's scheme signs no time, so the command does not expire.
    if let Some(synapse) = random.iter().find(|verifier| verifier.provider().name() == "synapse") {
        let body = r#"{"id":"evt_1","type":"email.delivered"}"#;
        let headers = synapse.sign("evt_1", body.as_bytes())?;
        let signature = headers["x-synapse-signature"].to_str()?;
        eprintln!("Try this, twice:\n");
        eprintln!(
            "curl -w '\\n' http://{address}/webhooks/synapse -H 'x-synapse-signature: {signature}' -d '{body}'\n"
        );
    }
    eprintln!("listening on http://{address}");
    Ok(())
}

fn setting(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(format!("{name} is not UTF-8").into()),
        value => Ok(value.ok()),
    }
}

/// An empty value, as a template leaves it, counts as none.
fn optional(name: &str) -> Result<Option<String>> {
    Ok(setting(name)?.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
}
