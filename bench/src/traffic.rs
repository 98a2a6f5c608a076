//! Requests that are signed beforehand, and a closed loop that sends them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hooklatch_testkit::Message;
use hooklatch_tests::client::{self, Connection};
use hooklatch_tests::load::SECRET;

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
pub struct Traffic {
    pub bytes: usize,
    pub connections: usize,
    pub mix: Mix,
    /// The most events to send.
    pub events: usize,
    pub tenants: usize,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { bytes: 1024, connections: 64, mix: Mix::Distinct, events: 400_000, tenants: 1000 }
    }
}

pub struct Sent {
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

    pub fn sign(self, spec: &Spec) -> Vec<Vec<u8>> {
        let verifier = spec
            .provider()
            .secret(if self.mix == Mix::Forged { "Zm9yZ2Vk" } else { SECRET })
            .expect("the secret is valid");
        let mut random = fastrand::Rng::new();
        let count = if self.is_distinct() { self.events.min(POOL_BYTES / self.bytes) } else { 100 };
        let request = |number: usize| {
            let (id, tenant) = match self.mix {
                Mix::Slow => (random_id(&mut random), self.tenants),
                _ => (random_id(&mut random), number % self.tenants),
            };
            let body = body(if self.mix == Mix::Slow { "slow" } else { &id }, self.bytes).into();
            let message = Message { body, id, event_type: "invoice.paid".into() };
            let path = format!("/{}/tenant-{tenant}", number % spec.endpoints);
            client::post(&path, &message.headers(&verifier).expect("it can sign"), &message.body)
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
                assert_eq!(status, if self.mix == Mix::Forged { 401 } else { 200 }, "{body}");
                times.borrow_mut().push(sent.elapsed());
                accepted.set(accepted.get() + u64::from(body == "accepted"));
            }
        };
        connections.into_iter().map(send).collect::<FuturesUnordered<_>>().count().await;
        let mut times = times.into_inner();
        times.sort();
        assert!(
            !self.is_distinct() || accepted.get() == times.len() as u64,
            "a distinct event was called a duplicate"
        );
        Sent { accepted: accepted.get(), times }
    }
}
