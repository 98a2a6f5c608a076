//! How many bytes one commit may carry, so that a slow link still makes progress.

use std::time::Duration;

const LARGEST: usize = 8 << 20;
/// A slow disk makes every commit slow, and tiny batches would then make things worse.
const SMALLEST: usize = 256 << 10;
const SLOW: Duration = Duration::from_secs(1);

/// The bound on a batch's accepts, and on each of its claims.
pub(super) struct BatchSize(usize);

impl BatchSize {
    pub(super) fn new() -> Self {
        Self(LARGEST)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0
    }

    /// Learns from a commit that carried `bytes`.
    pub(super) fn record(&mut self, bytes: usize, took: Duration) {
        if bytes < self.0 / 2 {
            return;
        }
        if took >= SLOW {
            self.0 = (self.0 / 4).max(SMALLEST);
        } else if took < SLOW / 4 {
            self.0 = (self.0 * 2).min(LARGEST);
        }
    }

    /// Learns from a commit that failed, and may have carried `bytes`. A quick failure says nothing.
    pub(super) fn record_failure(&mut self, bytes: usize, took: Duration) {
        if took >= SLOW {
            self.record(bytes, took);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size after many full commits over a link of this speed.
    fn settle(size: &mut BatchSize, bytes_per_second: f64) -> usize {
        for _ in 0..20 {
            size.record(
                size.bytes(),
                Duration::from_secs_f64(size.bytes() as f64 / bytes_per_second),
            );
        }
        size.bytes()
    }

    #[test]
    fn it_follows_the_link_both_ways() {
        let mut size = BatchSize::new();
        assert_eq!(settle(&mut size, 1.25e6), 512 << 10);
        assert_eq!(settle(&mut size, 1e3), SMALLEST);
        assert_eq!(settle(&mut size, 1e8), LARGEST);
    }

    #[test]
    fn a_small_commit_says_nothing_about_size() {
        let mut size = BatchSize::new();
        size.record(1024, 4 * SLOW);
        assert_eq!(size.bytes(), LARGEST);
    }
}
