//! Senders that retry until they get a 200, repeat themselves, and remember what was acked.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hooklatch::{Provider, Verifier};
use hooklatch_testkit::Message;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::PATIENCE;
use crate::client::{self, Connection};

/// The secret of every provider in the tests. It is valid base64.
pub const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHM=";
const SENDERS: u64 = 32;

pub fn fanvue() -> Verifier {
    Provider::fanvue().secret(SECRET).expect("the secret is valid")
}

pub fn gocardless() -> Verifier {
    Provider::gocardless().secret(SECRET).expect("the secret is valid")
}

/// Event `number`, whose id is that number.
pub fn message(number: u64) -> Message {
    Message::sample(&Provider::fanvue(), &number.to_string())
}

/// Sends the events from 0 up, as far as it is allowed.
#[derive(Debug)]
pub struct Load {
    shared: Arc<Shared>,
    senders: JoinSet<()>,
}

#[derive(Debug, Default)]
struct Shared {
    receivers: Mutex<Vec<SocketAddr>>,
    repeats_all: bool,
    next: AtomicU64,
    allowed: watch::Sender<u64>,
    acked: watch::Sender<u64>,
    /// By status, with 0 for no answer.
    answers: Mutex<BTreeMap<u16, u64>>,
}

impl Load {
    /// Fanvue's events, of which one in ten is sent twice, the second time over a new connection.
    pub fn start(receivers: Vec<SocketAddr>) -> Self {
        Self::new(&fanvue(), receivers, false)
    }

    /// The same with GoCardless's batches, each of which also holds the two events before its own.
    pub fn in_batches(receivers: Vec<SocketAddr>) -> Self {
        Self::new(&gocardless(), receivers, false)
    }

    /// Every event is sent twice.
    pub fn twice(verifier: Verifier, receivers: Vec<SocketAddr>) -> Self {
        Self::new(&verifier, receivers, true)
    }

    fn new(verifier: &Verifier, receivers: Vec<SocketAddr>, repeats_all: bool) -> Self {
        let shared =
            Arc::new(Shared { receivers: receivers.into(), repeats_all, ..Shared::default() });
        let senders =
            (0..SENDERS).map(|seed| shared.clone().send(verifier.clone(), seed)).collect();
        Self { senders, shared }
    }

    pub fn replace_receiver(&self, index: usize, address: SocketAddr) {
        self.shared.receivers.lock().expect("no sender panicked")[index] = address;
    }

    /// Lets the senders go on until `events` have been sent in all.
    pub fn allow(&self, events: u64) {
        self.shared.allowed.send_replace(events);
    }

    /// Waits until at least `events` have been acked, for as long as more are.
    pub async fn acked(&self, events: u64) {
        let mut acked = self.shared.acked.subscribe();
        while *acked.borrow_and_update() < events {
            assert!(
                timeout(PATIENCE, acked.changed()).await.is_ok(),
                "only {} of {events} events were acked: {:?}",
                *acked.borrow(),
                self.shared.answers
            );
        }
    }

    /// Waits until exactly the events `0..events` have been acked, and counts the answers by status.
    pub async fn finish(mut self, events: u64) -> BTreeMap<u16, u64> {
        self.allow(events);
        self.acked(events).await;
        self.senders.shutdown().await;
        let answers = self.shared.answers.lock().expect("no sender panicked").clone();
        assert!(
            answers.keys().all(|status| matches!(status, 0 | 200 | 503)),
            "our trouble is never a 4xx: {answers:?}"
        );
        answers
    }
}

impl Shared {
    async fn send(self: Arc<Self>, verifier: Verifier, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut connection = None;
        loop {
            let number = self.next.fetch_add(1, Ordering::Relaxed);
            let _ = self.allowed.subscribe().wait_for(|allowed| number < *allowed).await;
            let message = match verifier.provider().name() {
                "gocardless" => batch(number.saturating_sub(2)..=number),
                _ => Message::sample(verifier.provider(), &number.to_string()),
            };
            let (started, reconnects) = (Instant::now(), random.u8(..10) == 0);
            for copy in 0..1 + u8::from(reconnects || self.repeats_all) {
                connection = connection.filter(|_| copy == 0 || !reconnects);
                while !self
                    .attempt(&mut connection, &mut random, &client::delivery(&verifier, &message))
                    .await
                {
                    assert!(started.elapsed() < PATIENCE, "event {number} was never acked");
                    connection = None;
                    sleep(Duration::from_millis(20)).await;
                }
            }
            self.acked.send_modify(|acked| *acked += 1);
        }
    }

    async fn attempt(
        &self,
        slot: &mut Option<Connection>,
        random: &mut fastrand::Rng,
        request: &[u8],
    ) -> bool {
        let address = random
            .choice(self.receivers.lock().expect("no sender panicked").clone())
            .expect("there is a receiver");
        let exchange = async {
            let connection = match slot {
                Some(connection) => connection,
                None => slot.insert(Connection::open(address).await?),
            };
            connection.exchange(request).await
        };
        // 408 stands for a receiver that outlasted Fanvue's timeout, which `finish` does not allow.
        let status = timeout(Duration::from_secs(10), exchange)
            .await
            .map_or(408, |reply| reply.map_or(0, |reply| reply.0));
        *self.answers.lock().expect("no sender panicked").entry(status).or_default() += 1;
        status == 200
    }
}

fn batch(numbers: impl Iterator<Item = u64>) -> Message {
    let events: Vec<_> = numbers.map(|number| json!({"id": number.to_string()})).collect();
    Message::new(json!({"events": events}).to_string())
}
