//! When a sender switches an endpoint off.

use std::collections::VecDeque;
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// After the provider's failure limit, if it has one.
    FailuresInARow(Option<u32>),
    /// Once every attempt has failed for this long.
    FailingFor(Duration),
    /// Slack's: when 95% of the last hour's attempts failed, unless there were few.
    MostOfAnHour,
}

/// One endpoint's record. Times are since the simulator started, as the sender would count them.
#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    failing_since: Option<Duration>,
    last_hour: VecDeque<(Duration, bool)>,
    failures_in_last_hour: usize,
}

impl Breaker {
    /// Records an attempt, and says whether the sender now gives up.
    pub(super) fn trips(&mut self, rule: Rule, now: Duration, has_failed: bool) -> bool {
        match rule {
            Rule::FailuresInARow(limit) => {
                self.failures = if has_failed { self.failures + 1 } else { 0 };
                limit.is_some_and(|limit| self.failures >= limit)
            }
            Rule::FailingFor(span) => {
                self.failing_since = has_failed.then(|| self.failing_since.unwrap_or(now));
                self.failing_since.is_some_and(|since| now >= since + span)
            }
            Rule::MostOfAnHour => {
                self.last_hour.push_back((now, has_failed));
                self.failures_in_last_hour += usize::from(has_failed);
                while let Some((_, failed)) =
                    self.last_hour.pop_front_if(|(at, _)| *at + HOUR < now)
                {
                    self.failures_in_last_hour -= usize::from(failed);
                }
                let attempts = self.last_hour.len();
                attempts > 1000 && self.failures_in_last_hour * 100 >= attempts * 95
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the attempt that trips it, with one attempt each `gap` seconds.
    fn trips_at(rule: Rule, gap: u64, fails: fn(u64) -> bool) -> Option<u64> {
        let mut breaker = Breaker::default();
        (1..5000).find(|n| breaker.trips(rule, Duration::from_secs(n * gap), fails(*n)))
    }

    #[test]
    fn a_success_starts_the_count_again() {
        assert_eq!(trips_at(Rule::FailuresInARow(Some(8)), 1, |n| n != 5), Some(13));
        assert_eq!(trips_at(Rule::FailingFor(HOUR), 60, |n| n != 5), Some(66));
    }

    #[test]
    fn slack_spares_a_quiet_app_and_one_that_sometimes_answers() {
        assert_eq!(trips_at(Rule::MostOfAnHour, 1, |n| n % 25 != 0), Some(1001));
        assert_eq!(trips_at(Rule::MostOfAnHour, 1, |n| n % 10 != 0), None);
        assert_eq!(trips_at(Rule::MostOfAnHour, 4, |_| true), None);
    }
}
