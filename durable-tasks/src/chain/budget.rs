//! How many bytes one call may move, learnt from how fast the store has been.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::store::SLOWEST_BYTES_PER_SECOND;

const SMALLEST: usize = 16 << 10;
const FIRST: usize = 128 << 10;
const LARGEST: usize = 4 << 20;

/// A fixed size would never fit the deadline on a slow link, however often it was sent.
pub(crate) struct ByteBudget {
    bytes: AtomicUsize,
    timeout: Duration,
}

impl ByteBudget {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { bytes: FIRST.into(), timeout }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// A deadline for a call that can't be made smaller than this.
    pub(super) fn time_for(&self, bytes: usize) -> Duration {
        self.timeout + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64)
    }

    /// Learns from a commit that moved, or tried to move, this many bytes in this time.
    pub(super) fn note(&self, moved: usize, took: Duration) {
        let bytes = match self.bytes() {
            bytes if took > self.timeout / 3 && moved >= bytes / 2 => bytes / 2,
            bytes if took < self.timeout / 6 && moved >= bytes => bytes * 2,
            bytes => bytes,
        };
        self.bytes.store(bytes.clamp(SMALLEST, LARGEST), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commits_that_use_the_budget_change_it() {
        let budget = ByteBudget::new(Duration::from_secs(2));
        let after = |moved, millis| {
            (0..20).for_each(|_| budget.note(moved, Duration::from_millis(millis)));
            budget.bytes()
        };
        assert_eq!([after(0, 2000), after(100, 1)], [FIRST, FIRST]);
        assert_eq!(after(LARGEST, 2000), SMALLEST);
        // A store that is far away, but has the bandwidth.
        assert_eq!(after(LARGEST, 250), LARGEST);
    }
}
