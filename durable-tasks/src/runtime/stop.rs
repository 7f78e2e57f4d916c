//! Telling a run to stop, and why.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

use crate::sync::wait_for;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopReason {
    Timeout,
    /// By a shutdown, a pause, a cancel, a lost lease, or the task itself.
    Withdrawn,
}

/// Raised at most once: the first reason stands.
#[derive(Default)]
pub(crate) struct StopSignal {
    reason: OnceLock<StopReason>,
    raised: Notify,
    seen_by_task: AtomicBool,
}

impl StopSignal {
    pub fn raise(&self, reason: StopReason) {
        if self.reason.set(reason).is_ok() {
            self.raised.notify_waiters();
        }
    }

    pub fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }

    pub async fn raised(&self) {
        wait_for(&self.raised, || self.reason()).await;
    }

    /// The task's own look at the signal. One that saw it may have returned `Ok` half done.
    pub fn show_task(&self) -> bool {
        let raised = self.reason().is_some();
        self.seen_by_task.fetch_or(raised, Ordering::Relaxed);
        raised
    }

    pub fn seen_by_task(&self) -> bool {
        self.seen_by_task.load(Ordering::Relaxed)
    }
}
