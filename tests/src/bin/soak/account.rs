//! The account of every run of every event.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

/// A kill explains a finished run only this soon after it: its result may not have been stored yet.
const UNSTORED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Account {
    /// For each event, its runs by the time that they started.
    runs: HashMap<u64, BTreeMap<u128, End>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Done,
    DoneJustBeforeKill,
    Failed,
    Killed,
    /// It stopped with no kill to blame.
    Vanished,
}

impl Account {
    /// Takes in one process's output: `EVENT STARTED_AT WHAT NOW` on each line, in nanoseconds.
    pub fn add(&mut self, lines: &[String], killed_at: Option<SystemTime>) {
        for line in lines {
            let [event, started, what, now] = line.split(' ').collect::<Vec<&str>>()[..] else {
                panic!("odd line: {line}")
            };
            let now = SystemTime::UNIX_EPOCH + Duration::from_nanos(now.parse().expect("a time"));
            let end = match (what, killed_at) {
                ("start", Some(_)) => End::Killed,
                ("start", None) => End::Vanished,
                ("done", Some(killed_at)) if killed_at < now + UNSTORED_FOR => {
                    End::DoneJustBeforeKill
                }
                ("done", _) => End::Done,
                _ => End::Failed,
            };
            self.runs
                .entry(event.parse().expect("an event"))
                .or_default()
                .insert(started.parse().expect("a time"), end);
        }
    }

    /// Prints the account of the acked events `0..events`, and returns whether it is clean.
    pub fn report(&self, events: u64) -> bool {
        let is_done = |end: &End| matches!(end, End::Done | End::DoneJustBeforeKill);
        let lost = (0..events)
            .filter(|event| !self.runs.get(event).is_some_and(|runs| runs.values().any(is_done)))
            .count();
        let repeats_after = |causes: &[End]| {
            self.runs
                .values()
                .flat_map(|runs| runs.values().rev().skip(1))
                .filter(|end| causes.contains(end))
                .count()
        };
        let unexplained = repeats_after(&[End::Done, End::Vanished]);
        println!("acked: {events}");
        println!("acked and never handled: {lost}");
        println!("repeats after a failure or a panic: {}", repeats_after(&[End::Failed]));
        println!("repeats after a kill during the handler: {}", repeats_after(&[End::Killed]));
        println!(
            "repeats after a kill just after the handler: {}",
            repeats_after(&[End::DoneJustBeforeKill])
        );
        println!("repeats without an explanation: {unexplained}");
        lost == 0 && unexplained == 0
    }
}
