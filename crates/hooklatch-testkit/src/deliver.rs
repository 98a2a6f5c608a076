//! One delivery, followed to its outcome.

use std::fmt::Debug;

use bytes::Bytes;
use hooklatch::test_util::{Outcome, Step, Watch};
use hooklatch::{Filter, Inbox, Key};
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tower::{Service, ServiceExt};

use crate::Answer;

/// A delivery whose events have each had an attempt.
#[derive(Debug)]
pub struct Delivered {
    /// What became of its event. For a batch, that is the first event that is not done, if there is one.
    pub outcome: Outcome,
    inbox: Inbox,
    steps: UnboundedReceiver<Step>,
    /// Each stored event, with its outcome unless an attempt is awaited.
    events: Vec<(Key, Option<Outcome>)>,
}

/// Sends `request` to `router`, and waits until its event has had its first attempt and the store has
/// the result. It needs no port and no paused clock, and works on any store.
///
/// `inbox`'s worker must have been spawned, with the endpoint not paused. An event that fails is not
/// retried until [`Delivered::retry`] is called.
///
/// ```
/// use axum::{Router, http::StatusCode, routing::post};
/// use hooklatch::{Event, Inbox, MemoryStore, Provider};
/// use hooklatch_testkit::{Outcome, deliver, signed};
///
/// async fn on_event(event: Event) -> StatusCode {
///     if event.attempt() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let stripe = Provider::stripe().secret("test secret")?;
/// let (inbox, worker) = Inbox::new(MemoryStore::new());
/// let app = Router::new().route("/hook", post(on_event)).route_layer(inbox.layer("stripe", stripe.clone()));
/// worker.spawn(app.clone());
///
/// let mut delivered = deliver(&inbox, app, signed(&stripe, "/hook", r#"{"id":"evt_1"}"#)).await;
/// assert!(matches!(delivered.outcome, Outcome::Retry { .. }));
/// assert_eq!(delivered.retry().await, Outcome::Done);
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// If `router` gives an error in place of a response.
pub async fn deliver<B: Body>(
    inbox: &Inbox,
    router: impl Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug>,
    mut request: Request<Full<Bytes>>,
) -> Delivered {
    let (sender, steps) = mpsc::unbounded_channel();
    request.extensions_mut().insert(Watch(sender));
    let response = router.oneshot(request).await.expect("the router gave an error");
    let mut delivered =
        Delivered { outcome: Outcome::Ignored, inbox: inbox.clone(), steps, events: Vec::new() };
    match Answer::of(async { Ok(response) }).await {
        Answer::Response(status, body) if !status.is_success() => {
            delivered.outcome = Outcome::Refused(status.as_u16(), body);
        }
        _ => delivered.wait().await,
    }
    delivered
}

impl Delivered {
    /// Runs the next attempt now, and returns the new [`outcome`](Self::outcome).
    ///
    /// # Panics
    ///
    /// If no event waits for a retry, or the store fails.
    pub async fn retry(&mut self) -> Outcome {
        let mut has_any = false;
        for (key, outcome) in &mut self.events {
            if outcome.take_if(|outcome| matches!(outcome, Outcome::Retry { .. })).is_some() {
                let hastened = self.inbox.run_now(&Filter::all().key(*key)).await;
                assert_eq!(
                    hastened.expect("the store failed"),
                    1,
                    "the event is not waiting in this inbox"
                );
                has_any = true;
            }
        }
        assert!(has_any, "there is nothing to retry: the outcome is {:?}", self.outcome);
        self.wait().await;
        self.outcome.clone()
    }

    async fn wait(&mut self) {
        // The layer has said what it stored, though an attempt may have ended before that.
        while let Ok(step) = self.steps.try_recv() {
            self.note(step);
        }
        while self.events.iter().any(|(_, outcome)| outcome.is_none()) {
            let step = self.steps.recv().await.expect("the inbox is alive");
            self.note(step);
        }
        let outcomes = self.events.iter().filter_map(|(_, outcome)| outcome.clone());
        if let Some(outcome) = outcomes.min_by_key(|outcome| *outcome == Outcome::Done) {
            self.outcome = outcome;
        }
    }

    fn note(&mut self, step: Step) {
        let (key, outcome) = match step {
            Step::Duplicate => return self.outcome = Outcome::Duplicate,
            Step::Stored(key) => (key, None),
            Step::Ran(key, outcome) => (key, Some(outcome)),
        };
        match self.events.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) => *known = outcome.or(known.take()),
            None => self.events.push((key, outcome)),
        }
    }
}
