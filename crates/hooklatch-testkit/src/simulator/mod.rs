//! A sender, with its timeouts, retries and circuit breaker.

mod breaker;
mod log;
mod target;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use hooklatch::Provider;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use self::breaker::Breaker;
pub use self::log::{Attempt, LogFilter, Report};
pub use self::target::{Answer, Target};
use crate::Message;

/// The most attempts in flight, which keeps a large run within a process's open files.
const IN_FLIGHT: usize = 256;

/// Plays a sender: it signs, times out, retries, gives up, and switches endpoints off.
///
/// It runs on tokio's clock. Pause that to run a day of retries in an instant, or use
/// [`speed`](Self::speed) against a real server. Each failed *attempt* counts toward the failure
/// limit, which is the stricter reading of the senders' documents.
///
/// ```
/// use axum::{Router, http::StatusCode, routing::post};
/// use hooklatch::Provider;
/// use hooklatch_testkit::{Message, Simulator, Target};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let fanvue = Provider::fanvue().secret("test secret")?;
/// let broken = Router::new().route("/hook", post(async || StatusCode::INTERNAL_SERVER_ERROR));
///
/// let mut sender = Simulator::new(fanvue.provider());
/// sender.subscribe(Target::service(&fanvue, broken, "/hook"));
/// sender.emit(Message::sample(fanvue.provider(), "evt_1"));
/// let report = sender.settle().await;
/// assert_eq!((report.retries, report.lost), (5, 1));
/// # Ok(()) }
/// ```
pub struct Simulator {
    sender: Arc<Sender>,
    speed: f64,
    duplicates: f64,
    reorder: Duration,
    random: fastrand::Rng,
}

struct Sender {
    provider: Provider,
    started: (SystemTime, Instant),
    state: Mutex<State>,
    in_flight: Semaphore,
    /// How many deliveries have not ended.
    unsettled: watch::Sender<usize>,
}

#[derive(Default)]
struct State {
    endpoints: Vec<Endpoint>,
    log: Vec<Attempt>,
    report: Report,
}

struct Endpoint {
    target: Target,
    is_enabled: bool,
    breaker: Breaker,
    /// Goes up when it is switched off, which ends the deliveries begun before.
    generation: u32,
}

/// One event on its way to one endpoint.
struct Delivery {
    sender: Arc<Sender>,
    endpoint: usize,
    generation: u32,
    message: Message,
    speed: f64,
}

impl Simulator {
    /// A sender that follows `provider`'s rules, with no endpoints yet.
    pub fn new(provider: &Provider) -> Self {
        let sender = Sender {
            provider: provider.clone(),
            started: (provider.now(), Instant::now()),
            state: Mutex::default(),
            in_flight: Semaphore::new(IN_FLIGHT),
            unsettled: watch::Sender::new(0),
        };
        Self {
            sender: Arc::new(sender),
            speed: 1.0,
            duplicates: 0.0,
            reorder: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Makes the waits between attempts this many times shorter, from 1. The timeout stays, since
    /// the receiver is no faster.
    #[must_use]
    pub fn speed(self, factor: f64) -> Self {
        Self { speed: factor.max(1.0), ..self }
    }

    /// Sends this share of the delivered events, from 0 to 1, a second time.
    #[must_use]
    pub fn duplicates(self, share: f64) -> Self {
        Self { duplicates: share, ..self }
    }

    /// Holds each event and each duplicate back for a random time, up to `window`.
    #[must_use]
    pub fn reorder(self, window: Duration) -> Self {
        Self { reorder: window, ..self }
    }

    /// Seeds the duplicates and the reordering. Default: 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), ..self }
    }

    /// The sum of the waits before the sender gives up on an event, at normal speed.
    pub fn retry_span(&self) -> Duration {
        self.sender.provider.retries().waits.iter().sum()
    }

    /// Adds an endpoint, and returns its number.
    pub fn subscribe(&mut self, target: Target) -> usize {
        let endpoints = &mut self.sender.state().endpoints;
        endpoints.push(Endpoint {
            target,
            is_enabled: true,
            breaker: Breaker::default(),
            generation: 0,
        });
        endpoints.len() - 1
    }

    /// Starts delivering `message` to every endpoint that is subscribed to it, each with its own retries.
    pub fn emit(&mut self, message: Message) {
        let State { endpoints, report, .. } = &mut *self.sender.state();
        for (number, endpoint) in
            endpoints.iter().enumerate().filter(|(_, endpoint)| endpoint.target.wants(&message))
        {
            let [first, second] = [(); 2].map(|()| self.reorder.mul_f64(self.random.f64()));
            let duplicate = (self.random.f64() < self.duplicates).then_some(second);
            report.events += 1;
            if !endpoint.is_enabled {
                report.lost += 1;
                continue;
            }
            self.sender.unsettled.send_modify(|count| *count += 1);
            let (sender, generation, message) =
                (self.sender.clone(), endpoint.generation, message.clone());
            tokio::spawn(
                Delivery { sender, endpoint: number, generation, message, speed: self.speed }
                    .run(first, duplicate),
            );
        }
    }

    /// Waits until every emitted event is delivered or lost.
    pub async fn settle(&self) -> Report {
        // The sender of the channel is `self`'s, so it cannot close.
        let _ = self.sender.unsettled.subscribe().wait_for(|count| *count == 0).await;
        self.report()
    }

    /// The totals so far.
    pub fn report(&self) -> Report {
        let state = self.sender.state();
        Report {
            disabled: state.endpoints.iter().filter(|endpoint| !endpoint.is_enabled).count(),
            ..state.report
        }
    }

    /// Entries of the delivery log, newest first.
    pub fn log(&self, filter: &LogFilter) -> Vec<Attempt> {
        filter.select(&self.sender.state().log)
    }

    /// Whether the sender still delivers to `endpoint`.
    pub fn is_enabled(&self, endpoint: usize) -> bool {
        self.sender.state().endpoints[endpoint].is_enabled
    }

    /// Switches `endpoint` on and resets its count of failures. Nothing that it missed is sent.
    pub fn enable(&self, endpoint: usize) {
        let endpoint = &mut self.sender.state().endpoints[endpoint];
        (endpoint.is_enabled, endpoint.breaker) = (true, Breaker::default());
    }

    /// Sends a test delivery: one attempt, logged as number 0, that does not count as a failure.
    pub async fn test(&self, endpoint: usize) -> Answer {
        let message =
            Message::samples(&self.sender.provider).next().expect("the samples never end");
        self.sender.attempt(endpoint, &message, 0, self.speed).await
    }
}

impl Sender {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time that would have passed at normal speed.
    fn elapsed(&self, speed: f64) -> Duration {
        self.started.1.elapsed().mul_f64(speed.min(1e6))
    }

    async fn attempt(&self, endpoint: usize, message: &Message, number: u32, speed: f64) -> Answer {
        let target = self.state().endpoints[endpoint].target.clone();
        let time = self.started.0 + self.elapsed(speed);
        let sent = Instant::now();
        let answer = target.send(message).await;
        let Message { id: event_id, event_type, .. } = message.clone();
        let log = &mut self.state().log;
        let (id, duration) = (log.len() + 1, sent.elapsed());
        log.push(Attempt {
            id,
            endpoint,
            event_id,
            event_type,
            number,
            answer: answer.clone(),
            time,
            duration,
        });
        answer
    }
}

impl Delivery {
    async fn run(self, first_wait: Duration, duplicate_wait: Option<Duration>) {
        let retries = self.sender.provider.retries();
        for (number, wait) in (1..).zip([first_wait].iter().chain(&retries.waits)) {
            let Some(answer) = self.attempt_after(*wait, number).await else { break };
            self.sender.state().report.retries += u64::from(number > 1);
            if answer.status().is_some_and(retries.is_success) {
                self.sender.state().report.delivered += 1;
                if let Some(wait) = duplicate_wait {
                    let is_sent = self.attempt_after(wait, number + 1).await.is_some();
                    self.sender.state().report.duplicates += u64::from(is_sent);
                }
                return;
            }
            if !answer.status().is_none_or(retries.is_retried) || !self.is_wanted() {
                break;
            }
        }
        self.sender.state().report.lost += 1;
    }

    /// `None` if the endpoint has been switched off meanwhile.
    async fn attempt_after(&self, wait: Duration, number: u32) -> Option<Answer> {
        sleep(wait.div_f64(self.speed)).await;
        let _permit = self.sender.in_flight.acquire().await.ok().filter(|_| self.is_wanted())?;
        let answer = self.sender.attempt(self.endpoint, &self.message, number, self.speed).await;

        let endpoint = &mut self.sender.state().endpoints[self.endpoint];
        if endpoint.generation == self.generation {
            let (provider, now) = (&self.sender.provider, self.sender.elapsed(self.speed));
            let has_failed = !answer.status().is_some_and(provider.retries().is_success);
            if answer.status().is_some_and(provider.retries().is_fatal)
                || endpoint.breaker.trips(provider, now, has_failed)
            {
                (endpoint.is_enabled, endpoint.generation) = (false, endpoint.generation + 1);
            }
        }
        Some(answer)
    }

    fn is_wanted(&self) -> bool {
        self.sender.state().endpoints[self.endpoint].generation == self.generation
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.sender.unsettled.send_modify(|count| *count -= 1);
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("report", &self.report()).finish_non_exhaustive()
    }
}
