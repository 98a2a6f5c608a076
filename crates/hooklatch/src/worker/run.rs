//! One attempt at one event, and what its end means for the event.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::call::Failure;
use super::dead_letter::DeadLetter;
use super::queue::RunResult;
use super::{Call, Context, Queue};
use crate::endpoint::{Endpoint, Settings};
use crate::event::log_event;
use crate::store::{Change, Fence, Payload, Row, Update};
use crate::{Event, Key, Record, State};

/// After this many lapsed leases in a row, an event may be what kills the process. Such suspects
/// run one at a time, so that those which only ran beside the culprit can finish.
const SUSPECT_LAPSES: u32 = 3;
/// After this many, it is a dead letter, however many attempts it has left.
const FATAL_LAPSES: u32 = 6;
/// A suspect waits this long, for the others to be given back before it can take them down.
const SUSPECT_PAUSE: Duration = Duration::from_millis(100);
/// The others all come back at the start of the next round. Spread over time, one of them would
/// often be on its way through a claim at the moment that the culprit strikes.
const SUSPECT_ROUND_MILLIS: u64 = 500;

/// The right to decide what becomes of one event.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) key: Key,
    pub(super) token: u64,
    pub(super) attempts: u32,
    pub(super) lapses: u32,
}

/// Holds a slot and a lease. However its task ends, dropping it reports a result and frees the slot.
pub(super) struct Run {
    context: Arc<Context>,
    partition: usize,
    endpoint: Arc<Endpoint>,
    lease: Lease,
    event: Event,
    /// Until the attempt ends, this gives the event back.
    update: Update,
    dead_letter: Option<Box<DeadLetter>>,
    is_the_suspect: bool,
}

impl Lease {
    pub(super) fn of(row: &Row, token: u64) -> Self {
        Self { key: row.key, token, attempts: row.attempts, lapses: row.lapses }
    }

    pub(super) fn update(self, state: State, delay: Duration, reason: Option<String>) -> Update {
        let Self { key, token, attempts, lapses } = self;
        Update {
            key,
            fence: Fence::Leased(token),
            change: Change::Set { state, delay, attempts, lapses, reason, head: None },
        }
    }

    /// Gives the event back without using up an attempt.
    pub(super) fn release(self, delay: Duration) -> Update {
        Self { attempts: self.attempts.saturating_sub(1), ..self }.update(
            State::Waiting,
            delay,
            None,
        )
    }
}

impl Run {
    pub(super) fn new(
        context: Arc<Context>,
        partition: usize,
        endpoint: Arc<Endpoint>,
        lease: Lease,
        event: Event,
    ) -> Self {
        let update = lease.release(Duration::ZERO);
        Self {
            context,
            partition,
            endpoint,
            lease,
            event,
            update,
            dead_letter: None,
            is_the_suspect: false,
        }
    }

    pub(super) async fn attempt(mut self, payload: Payload, leased_until: Instant) {
        let settings = self.endpoint.settings();
        let Lease { key, token, attempts, lapses } = self.lease;
        if lapses >= FATAL_LAPSES || (lapses > 0 && attempts > settings.max_attempts) {
            self.lease.attempts -= 1;
            let summary =
                format!("the process died or lost its lease during the last {lapses} attempt(s)");
            return self.bury(&Failure::new(summary), payload);
        }
        if lapses >= SUSPECT_LAPSES || (lapses > 0 && attempts == settings.max_attempts) {
            self.is_the_suspect = !self.context.has_suspect.swap(true, Ordering::AcqRel);
            if !self.is_the_suspect {
                let into_round = (self.context.started.elapsed().as_millis()
                    % u128::from(SUSPECT_ROUND_MILLIS)) as u64;
                self.update =
                    self.lease.release(Duration::from_millis(SUSPECT_ROUND_MILLIS - into_round));
                return;
            }
            Box::pin(sleep(SUSPECT_PAUSE)).await;
        }

        let started = Instant::now();
        let result = self.call(&payload, &settings, leased_until).await;
        let meters = &self.endpoint.monitor.meters;
        meters.handler_time.record(started.elapsed());
        match result {
            Ok(()) => {
                log_event!(debug, &self.event, attempt = attempts, "handled");
                meters.handled.add(1);
                self.update = Update { key, fence: Fence::Leased(token), change: Change::Remove };
            }
            Err(failure) if failure.is_final || attempts >= settings.max_attempts => {
                self.bury(&failure, payload)
            }
            Err(failure) => {
                let delay = settings.backoff(attempts);
                log_event!(warn, &self.event, attempt = attempts, retry_in = ?delay, "{}. `hooklatch events show {key}` has more", failure.summary);
                meters.retries.add(1);
                self.update = Lease { lapses: 0, ..self.lease }.update(
                    State::Waiting,
                    delay,
                    Some(failure.reason()),
                );
            }
        }
    }

    async fn call(
        &self,

        payload: &Payload,
        settings: &Settings,
        leased_until: Instant,
    ) -> Result<(), Failure> {
        let Some(head) = self.event.head.request().filter(|_| self.event.head.fits(&payload.body))
        else {
            return Err(Failure {
                is_final: true,
                ..Failure::new("the stored request is damaged")
            });
        };
        let uri = head.0.clone();
        let (call, request) =
            Call::rebuild(&self.endpoint, self.event.clone(), head, payload.body.clone());
        // Boxed on first use: the timers are most of the task, and a quick handler needs none. They are
        // polled after the handler, which may have used up the task's budget.
        let cut_off = async {
            Box::pin(unconstrained(self.cut_off(settings.handler_timeout, leased_until))).await
        };
        // A handler can also panic as it is dropped, so that happens in here too.
        let race = async {
            tokio::select! {
                biased;
                status = (self.context.router)(request) => Ok(status),
                failure = cut_off => Err(failure),
            }
        };
        let ended = AssertUnwindSafe(race.instrument(self.event.span()))
            .catch_unwind()
            .await
            .unwrap_or_else(|panic| Err(panicked(panic)));
        // A handler that has finished counts, even if middleware on the way out then failed.
        call.report().unwrap_or_else(|| Err(self.missed_layer(uri.path(), ended?)))
    }

    /// The router answered with `status`, and the layer never saw the request.
    fn missed_layer(&self, path: &str, status: Option<StatusCode>) -> Failure {
        const FIX: &str = "Give `worker.spawn` the router that has this route under its full path, with its \
            hooklatch layer and without auth middleware. If the route was renamed, keep the old one until \
            its events are done, or replay them with a new path";
        let answer = status.map_or_else(|| "an error".to_owned(), |status| status.to_string());
        let summary =
            format!("the router answered {answer}, and {path:?} did not reach its hooklatch layer");
        if self.endpoint.monitor.may_log("missed layer") {
            log_event!(error, &self.event, "{summary}. {FIX}");
        }
        // A 2xx may be the handler's own, on a route without the layer. Each retry would run it again.
        let is_final = status.is_some_and(|status| status.is_success());
        Failure { is_final, ..Failure::new(summary).with_detail(FIX) }
    }

    /// Resolves when the handler must stop.
    async fn cut_off(&self, timeout: Duration, mut leased_until: Instant) -> Failure {
        let lapse = async {
            loop {
                sleep_until(leased_until).await;
                match *self.queue().renewed_until.lock() {
                    Some(renewed_until) if renewed_until > leased_until => {
                        leased_until = renewed_until
                    }
                    _ => break,
                }
            }
        };
        tokio::select! {
            () = sleep(timeout) => Failure::new(format!("the handler timed out after {timeout:?}")),
            () = lapse => Failure::new("the handler was cancelled, because its lease could not be renewed"),
        }
    }

    fn bury(&mut self, failure: &Failure, payload: Payload) {
        let Lease { key, attempts, lapses, .. } = self.lease;
        log_event!(
            error,
            &self.event,
            attempt = attempts,
            "{}. The event is now a dead letter: `hooklatch events show {key}` has more",
            failure.summary
        );
        let reason = Some(failure.reason());
        self.update = self.lease.update(State::Dead, Duration::ZERO, reason.clone());
        let row = Row { state: State::Dead, attempts, lapses, reason, ..Row::new(key, payload, 0) };
        let (context, endpoint) = (self.context.clone(), self.endpoint.clone());
        self.dead_letter = Some(Box::new(DeadLetter {
            context,
            record: Record::new(endpoint.name.clone(), row),
            endpoint,
        }));
    }

    fn queue(&self) -> &Queue {
        &self.context.worker.inbox.0.queues[self.partition]
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (update, dead_letter) = (self.update.clone(), self.dead_letter.take());
        self.context.give_back(&self.endpoint, dead_letter.is_none().into());
        self.queue().report(RunResult { endpoint: self.endpoint.index, update, dead_letter });
        if self.is_the_suspect {
            self.context.has_suspect.store(false, Ordering::Release);
        }
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Failure {
    let message = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    Failure::new("the handler panicked").with_detail(message.unwrap_or_default())
}
