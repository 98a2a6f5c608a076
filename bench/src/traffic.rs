//! Requests that are signed beforehand, and a closed loop that sends them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hooklatch_testkit::Message;
use hooklatch_tests::client::{self, Connection};
use http_body_util::BodyExt;

use crate::receiver::Spec;

/// The most that is signed beforehand. A run ends early if it uses all of it.
const POOL_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mix {
    Distinct,
    /// 100 events, over and over.
    Duplicates,
    Forged,
    /// Distinct events of one tenant and about one entity, which take 50 ms and are not counted.
    Slow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// JSON with a list of like items.
    Items,
    /// Text that does not compress.
    Random,
    /// The sender's own sample, with padding.
    Sample,
    /// GoCardless's batch of this many events.
    Batch(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Traffic {
    pub bytes: usize,
    pub connections: usize,
    pub mix: Mix,
    /// The most events to send.
    pub events: usize,
    pub tenants: usize,
    pub shape: Shape,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            bytes: 1024,
            connections: 64,
            mix: Mix::Distinct,
            events: 400_000,
            tenants: 1000,
            shape: Shape::Items,
        }
    }
}

pub struct Sent {
    /// Events, of which a batch has many.
    pub accepted: u64,
    /// How long each answer took, sorted.
    pub times: Vec<Duration>,
}

pub fn random_id(random: &mut fastrand::Rng) -> String {
    format!("msg_{:024x}", random.u128(..) >> 32)
}

/// JSON of exactly `bytes`, made of short strings, numbers and small objects as real events are.
pub fn body(id: &str, bytes: usize) -> String {
    let mut json = format!(
        r#"{{"id":"{id}","event_id":"{id}","type":"invoice.paid","timestamp":"2026-01-01T00:00:00Z","data":["#
    );
    let item = r#"{"sku":"A-10293","name":"Monthly \"Plus\" plan","amount":1999,"rate":0.19,"paid":true,"tags":["new","eu"]},"#;
    json.push_str(&item.repeat((bytes - json.len() - 4) / item.len()));
    format!(r#"{json}"{}"]}}"#, "x".repeat(bytes - json.len() - 4))
}

impl Traffic {
    fn is_distinct(self) -> bool {
        matches!(self.mix, Mix::Distinct | Mix::Slow)
    }

    pub fn batch_size(self) -> usize {
        if let Shape::Batch(events) = self.shape { events } else { 1 }
    }

    fn body(self, spec: &Spec, id: &str) -> String {
        let padded = |json: String| {
            let padding: String = std::iter::repeat_with(fastrand::alphanumeric)
                .take(self.bytes.saturating_sub(json.len() + 9))
                .collect();
            match json.split_once('{') {
                Some((before, after)) => format!(r#"{before}{{"pad":"{padding}",{after}"#),
                None => format!("{json}&Pad={padding}"),
            }
        };
        match self.shape {
            Shape::Items => body(id, self.bytes),
            Shape::Random => padded(format!(r#"{{"id":"{id}"}}"#)),
            Shape::Sample => padded(spec.provider().sample(id, None).1),
            Shape::Batch(events) => {
                let items = (0..events).map(|number| body(&format!("{id}-{number}"), self.bytes));
                format!(r#"{{"events":[{}]}}"#, items.collect::<Vec<String>>().join(","))
            }
        }
    }

    pub fn sign(self, spec: &Spec) -> Vec<Vec<u8>> {
        let verifier = spec
            .provider()
            .secret(if self.mix == Mix::Forged { "Zm9yZ2Vk" } else { spec.secret() })
            .expect("the secret is valid");
        let mut random = fastrand::Rng::new();
        let count = if self.is_distinct() {
            self.events.min(POOL_BYTES / self.bytes) / self.batch_size()
        } else {
            100
        };
        let request = |number: usize| {
            let (id, tenant) = match self.mix {
                Mix::Slow => (random_id(&mut random), self.tenants),
                _ => (random_id(&mut random), number % self.tenants),
            };
            let body = self.body(spec, if self.mix == Mix::Slow { "slow" } else { &id }).into();
            let message = Message { body, id, event_type: "invoice.paid".into() };
            let path = format!("/{}/tenant-{tenant}", number % spec.endpoints);
            let (parts, body) = message.request(&verifier, &path).into_parts();
            let body =
                body.collect().now_or_never().expect("it is in memory").expect("it cannot fail");
            client::post(&parts.uri.to_string(), &parts.headers, &body.to_bytes())
        };
        (0..count).map(request).collect()
    }

    pub async fn connect(self, address: SocketAddr) -> Vec<Connection> {
        let connections = (0..self.connections).map(|_| Connection::open(address));
        futures_util::future::try_join_all(connections).await.expect("the receiver is up")
    }

    pub async fn send(
        self,
        connections: Vec<Connection>,
        requests: &[Vec<u8>],
        time: Duration,
    ) -> Sent {
        let (started, next, accepted, times) =
            (Instant::now(), Cell::new(0), Cell::new(0), RefCell::new(Vec::new()));
        let send = async |mut connection: Connection| {
            while started.elapsed() < time && (!self.is_distinct() || next.get() < requests.len()) {
                let (request, sent) =
                    (&requests[next.replace(next.get() + 1) % requests.len()], Instant::now());
                let (status, body) =
                    connection.exchange(request).await.expect("the receiver answers");
                assert_eq!(status / 100, if self.mix == Mix::Forged { 4 } else { 2 }, "{body}");
                times.borrow_mut().push(sent.elapsed());
                accepted.set(accepted.get() + u64::from(status < 300 && body != "duplicate"));
            }
        };
        connections.into_iter().map(send).collect::<FuturesUnordered<_>>().count().await;
        let mut times = times.into_inner();
        times.sort();
        assert!(
            !self.is_distinct() || accepted.get() == times.len() as u64,
            "a distinct event was called a duplicate"
        );
        Sent { accepted: accepted.get() * self.batch_size() as u64, times }
    }
}
