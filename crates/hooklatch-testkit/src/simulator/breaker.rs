//! When a sender switches an endpoint off.

use std::collections::VecDeque;
use std::time::Duration;

use hooklatch::{Provider, SwitchOff};

const HOUR: Duration = Duration::from_secs(3600);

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
    pub(super) fn trips(&mut self, provider: &Provider, now: Duration, has_failed: bool) -> bool {
        match provider.retries().switch_off {
            SwitchOff::AfterFailingFor(span) => {
                self.failing_since = has_failed.then(|| self.failing_since.unwrap_or(now));
                self.failing_since.is_some_and(|since| now >= since + span)
            }
            SwitchOff::WhenMostOfAnHourFails => {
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
            _ => {
                self.failures = if has_failed { self.failures + 1 } else { 0 };
                provider.failure_limit().is_some_and(|limit| self.failures >= limit)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the attempt that trips it, with one attempt each `gap` seconds.
    fn trips_at(provider: Provider, gap: u64, fails: fn(u64) -> bool) -> Option<u64> {
        let mut breaker = Breaker::default();
        (1..5000).find(|n| breaker.trips(&provider, Duration::from_secs(n * gap), fails(*n)))
    }

    #[test]
    fn a_success_starts_the_count_again() {
        assert_eq!(trips_at(Provider::shopify(), 1, |n| n != 5), Some(13));
        assert_eq!(trips_at(Provider::svix(), 3600, |n| n != 5), Some(126));
    }

    #[test]
    fn slack_spares_a_quiet_app_and_one_that_sometimes_answers() {
        assert_eq!(trips_at(Provider::slack(), 1, |n| n % 25 != 0), Some(1001));
        assert_eq!(trips_at(Provider::slack(), 1, |n| n % 10 != 0), None);
        assert_eq!(trips_at(Provider::slack(), 4, |_| true), None);
    }
}
