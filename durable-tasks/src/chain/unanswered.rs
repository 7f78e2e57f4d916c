//! Counts the writes that a shutdown must wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

use crate::sync::wait_for;

#[derive(Default)]
pub(super) struct Unanswered {
    writes: AtomicUsize,
    ended: Notify,
}

/// Counts as one write until it is dropped.
pub(super) struct Owed(Arc<Unanswered>);

impl Unanswered {
    pub fn add(self: &Arc<Self>) -> Owed {
        self.writes.fetch_add(1, Ordering::SeqCst);
        Owed(Arc::clone(self))
    }

    pub async fn none_left(&self) {
        wait_for(&self.ended, || (self.writes.load(Ordering::SeqCst) == 0).then_some(())).await;
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        if self.0.writes.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.ended.notify_waiters();
        }
    }
}
