//! The committer's rules, with no store, no task and no waiting.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hooklatch_providers::Key;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::outage::RETRY_INTERVAL;
use super::plan::{BATCH_EVENTS, Plan};
use super::state::{Committer, Config, RESULT_LINGER};
use crate::commit::endpoint::Endpoint;
use crate::commit::queue::{Accept, Inputs, Phase, Queue, Waiter};
use crate::commit::runner::{Conclusion, Lease, Runner, Stop};
use crate::commit::slots::Slot;
use crate::monitor::Monitor;
use crate::store::{Admission, Change, NewEvent, Payload, Receipt, Row, Verdict, Work};

const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
struct Recorder {
    started: Rc<RefCell<Vec<Lease>>>,
    stopped: Rc<RefCell<Vec<Stop>>>,
}

impl Runner for Recorder {
    type Run = Slot;

    fn start(&self, _: &Arc<Endpoint>, row: Row, slot: Slot) -> (Slot, Duration) {
        self.started.borrow_mut().push(Lease::of(&row));
        (slot, TIMEOUT)
    }

    fn dispatch(&self, _: bool) {}

    fn stop(&self, _: &mut Slot, why: Stop) {
        self.stopped.borrow_mut().push(why);
    }

    fn conclude(&self, _: Slot) -> Conclusion {
        Change::Remove.into()
    }
}

struct Bench {
    committer: Committer<Recorder>,
    runs: Recorder,
    phase: Phase,
    now: Instant,
}

impl Bench {
    /// A committer that has made its first poll, and found nothing.
    fn new(most_in_flight: usize) -> Self {
        let (runs, now) = (Recorder::default(), Instant::now());
        let config = Config { partition: 0, partitions: 1, lease_time: 15 * SECOND, seed: 1 };
        let mut committer = Committer::new(config, runs.clone(), now);
        committer.allow_in_flight(most_in_flight);
        let endpoint = Endpoint::new(Monitor::new("e", None), 0, [Queue::default()].into());
        endpoint.is_served.store(true, std::sync::atomic::Ordering::Relaxed);
        endpoint.configure(|settings| settings.concurrency = 4);
        committer.add_endpoints(&[Arc::new(endpoint)], now);
        let mut bench = Self { committer, runs, phase: Phase::Working, now };
        bench.pass(Duration::ZERO);
        bench.commit(Verdict::Applied);
        bench
    }

    fn absorb(&mut self, inputs: Inputs) {
        self.committer.absorb(Inputs { phase: self.phase, ..inputs }, self.now);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.absorb(Inputs::default());
    }

    fn accept(&mut self, number: u16) -> oneshot::Receiver<Admission> {
        let key = Key(u128::from(number).to_be_bytes());
        let event = NewEvent::new(key, SECOND, Payload::default());
        let (reply, admission) = oneshot::channel();
        let accepts = vec![Accept { endpoint: 0, event, waiter: Waiter { reply, _bytes: None } }];
        self.absorb(Inputs { accepts, ..Inputs::default() });
        admission
    }

    fn end_runs(&mut self) {
        let ended = self.runs.started.take().iter().map(|lease| (lease.key, lease.token)).collect();
        self.absorb(Inputs { ended, ..Inputs::default() });
    }

    fn plan(&mut self) -> Option<Plan> {
        self.committer.plan(self.now)
    }

    /// Admits and leases all that the plan can, and gives each update `verdict`.
    fn settle(&mut self, plan: Plan, verdict: Verdict) -> Work {
        let work = plan.batch.work.first().cloned().unwrap_or_default();
        let lease = |event: &NewEvent| {
            let mut row = Row::new(event.key, event.payload.clone(), 0);
            row.claim(&plan.batch, 0);
            row
        };
        let receipt = Receipt {
            verdicts: vec![verdict; work.updates.len()],
            admissions: vec![Admission::New; work.accepts.len()],
            claimed: work.accepts.iter().take(work.claim.events).map(lease).collect(),
            next_due: None,
        };
        self.committer.settle(plan, vec![receipt], self.now);
        work
    }

    fn commit(&mut self, verdict: Verdict) -> Work {
        let plan = self.plan().expect("a commit is due");
        self.settle(plan, verdict)
    }

    /// Fails the next commit after `time`, and returns its token.
    fn fail(&mut self, time: Duration) -> u64 {
        let plan = self.plan().expect("a commit is due");
        let token = plan.batch.lease;
        self.pass(time);
        self.committer.fail(plan, self.now);
        assert!(self.plan().is_none(), "the retry waits");
        self.pass(RETRY_INTERVAL);
        token
    }
}

#[test]
fn an_accept_is_acked_only_by_its_receipt_and_later_ones_share_a_commit() {
    let mut bench = Bench::new(1);
    assert!(bench.plan().is_none());
    let mut first = bench.accept(0);
    let plan = bench.plan().unwrap();
    let _later: Vec<_> = (1..2000).map(|number| bench.accept(number)).collect();
    assert!(bench.plan().is_none() && first.try_recv().is_err());
    bench.settle(plan, Verdict::Applied);
    assert_eq!(first.try_recv(), Ok(Admission::New));
    let work = bench.commit(Verdict::Applied);
    assert_eq!((work.accepts.len(), work.claim.events), (BATCH_EVENTS, 3));
}

#[test]
fn several_commits_can_be_in_flight_and_end_in_any_order() {
    let mut bench = Bench::new(2);
    let (mut first, first_plan) = (bench.accept(1), bench.plan().unwrap());
    let (mut second, second_plan) = (bench.accept(2), bench.plan().unwrap());
    let _third = bench.accept(3);
    assert!(bench.plan().is_none());
    bench.settle(second_plan, Verdict::Applied);
    assert!(first.try_recv().is_err() && second.try_recv().is_ok());
    bench.settle(first_plan, Verdict::Applied);
    assert_eq!(bench.runs.started.borrow().len(), 2, "neither claim took the other's slot");
}

#[test]
fn a_few_accepts_wait_for_a_larger_commit_unless_that_is_stuck() {
    let mut bench = Bench::new(2);
    let _first = [bench.accept(1), bench.accept(2)];
    let _stuck = bench.plan().unwrap();
    let _few = bench.accept(3);
    assert!(bench.plan().is_none());
    let wait = bench.committer.wake_at(bench.now) - bench.now;
    bench.pass(wait);
    assert!(wait <= SECOND / 100 && bench.plan().is_some());
}

#[test]
fn a_result_waits_briefly_for_company_and_is_sent_again_if_its_row_is_busy() {
    let mut bench = Bench::new(1);
    bench.accept(1);
    bench.commit(Verdict::Applied);
    bench.end_runs();
    assert!(bench.plan().is_none());
    assert_eq!(bench.committer.wake_at(bench.now), bench.now + RESULT_LINGER);
    bench.pass(RESULT_LINGER);
    assert_eq!(bench.commit(Verdict::Busy).updates.len(), 1);
    bench.pass(RETRY_INTERVAL);
    assert_eq!(bench.commit(Verdict::Applied).updates[0].change, Change::Remove);
    assert!(bench.plan().is_none());
}

#[test]
fn a_failed_commit_is_repeated_for_those_who_still_wait_and_its_claim_is_released() {
    let mut bench = Bench::new(1);
    let (mut waiting, _) = (bench.accept(1), drop(bench.accept(2)));
    let token = bench.fail(Duration::ZERO);
    bench.fail(Duration::ZERO);
    let work = bench.commit(Verdict::Applied);
    assert_eq!((work.accepts.len(), work.releases, work.claim.is_open()), (1, vec![token], false));
    assert_eq!(waiting.try_recv(), Ok(Admission::New));
    let work = bench.commit(Verdict::Applied);
    assert_eq!((work.claim.events, work.claim.skips_lapsed, work.releases.len()), (4, false, 0));
}

#[test]
fn a_claim_that_times_out_gets_smaller() {
    let mut bench = Bench::new(1);
    bench.pass(SECOND);
    bench.fail(4 * SECOND);
    bench.commit(Verdict::Applied);
    assert_eq!(bench.commit(Verdict::Applied).claim.bytes, 2 << 20);
}

#[test]
fn a_run_is_renewed_until_its_timeout() {
    let mut bench = Bench::new(1);
    bench.accept(1);
    bench.commit(Verdict::Applied);
    for _ in 0..12 {
        assert_eq!(*bench.runs.stopped.borrow(), []);
        bench.pass(5 * SECOND);
        assert_eq!(bench.commit(Verdict::Applied).updates[0].change, Change::Renew);
    }
    assert_eq!(*bench.runs.stopped.borrow(), [Stop::TimedOut]);
}

#[test]
fn a_run_whose_renewal_is_refused_is_stopped() {
    let mut bench = Bench::new(1);
    bench.accept(1);
    bench.commit(Verdict::Applied);
    bench.pass(5 * SECOND);
    bench.commit(Verdict::Busy);
    assert_eq!(*bench.runs.stopped.borrow(), []);
    bench.pass(RETRY_INTERVAL);
    bench.commit(Verdict::Taken);
    assert_eq!(*bench.runs.stopped.borrow(), [Stop::Taken]);
}

#[test]
fn in_a_long_outage_runs_stop_and_afterwards_lapsed_leases_are_left_for_a_while() {
    let mut bench = Bench::new(1);
    bench.accept(1);
    bench.commit(Verdict::Applied);
    bench.pass(5 * SECOND);
    bench.fail(8 * SECOND);
    assert_eq!(*bench.runs.stopped.borrow(), []);
    bench.fail(SECOND);
    assert_eq!(*bench.runs.stopped.borrow(), [Stop::Lapsed]);
    bench.commit(Verdict::Applied);
    assert!(bench.commit(Verdict::Applied).claim.skips_lapsed);
    bench.pass(5 * SECOND);
    assert!(!bench.commit(Verdict::Applied).claim.skips_lapsed);
}

#[test]
fn it_ends_only_once_its_runs_are_stopped_and_written() {
    let mut bench = Bench::new(1);
    bench.accept(1);
    bench.commit(Verdict::Applied);
    bench.phase = Phase::Closed;
    bench.pass(SECOND);
    assert_eq!(*bench.runs.stopped.borrow(), [Stop::ShuttingDown]);
    assert!(bench.plan().is_none() && !bench.committer.has_ended());
    bench.end_runs();
    bench.pass(RESULT_LINGER);
    bench.fail(Duration::ZERO);
    assert!(!bench.committer.has_ended());
    bench.commit(Verdict::Applied);
    assert!(bench.committer.has_ended());
}

#[test]
fn it_tries_to_release_an_unanswered_claim_before_it_ends() {
    let mut bench = Bench::new(1);
    bench.pass(SECOND);
    bench.fail(Duration::ZERO);
    bench.phase = Phase::Closed;
    bench.pass(Duration::ZERO);
    assert!(!bench.committer.has_ended());
    bench.fail(Duration::ZERO);
    assert!(bench.committer.has_ended());
}
