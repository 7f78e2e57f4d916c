//! Callers who each await one submit at a time go round together: commit, answers, next submits.
//!
//! The store would stand idle for the second half of that. So on a tier with two tracks, the upkeep
//! is held back during the callers' commit, and is sent the moment that it has ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

/// Renewals must not wait for a large or a lost commit.
const LONGEST_HOLD: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Rounds {
    is_under_way: AtomicBool,
    /// Keeps the turn for an upkeep that is still busy with its last batch.
    ended: Notify,
}

impl Rounds {
    pub fn begin(&self) {
        self.is_under_way.store(true, Ordering::Relaxed);
    }

    /// Returns when the upkeep has had the chance to go.
    pub async fn end(&self) {
        if self.is_under_way.swap(false, Ordering::Relaxed) {
            self.ended.notify_one();
            tokio::task::yield_now().await;
        }
    }

    pub async fn turn_for_upkeep(&self) {
        if self.is_under_way.load(Ordering::Relaxed) {
            let _ = tokio::time::timeout(LONGEST_HOLD, self.ended.notified()).await;
        }
    }
}
