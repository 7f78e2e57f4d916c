use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::Runtime;
use super::hold::Hold;
use super::node::Node;
use super::services::cron;
use super::stop::{StopReason, StopSignal};
use crate::record::{Progress, TaskId};

/// What a running task can know about its run. Take it as a `#[context]` parameter.
#[derive(Clone)]
pub struct Context {
    pub(crate) id: TaskId,
    pub(crate) attempt: u32,
    pub(crate) stop: Arc<StopSignal>,
    pub(crate) runtime: Runtime,
    pub(crate) saved: Option<Bytes>,
    pub(crate) scheduled_at: Option<SystemTime>,
}

impl Context {
    pub(super) fn of(node: &Arc<Node>, hold: &Arc<Hold>) -> Self {
        Self {
            id: hold.call.id,
            attempt: hold.attempt(),
            stop: Arc::clone(&hold.stop),
            runtime: Runtime::of_run(node, hold),
            saved: hold.saved.clone(),
            scheduled_at: hold.entry.options().cron.and_then(|_| cron::tick_in(&hold.call.payload)),
        }
    }

    /// The task's id. It is the same in every run, so it serves as an idempotency key.
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// Which attempt this is, from 1. A crash, a shutdown or a snooze doesn't raise it.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether this run should stop: it was cancelled, it has timed out, its lease is lost, or a
    /// shutdown's time is up. Once this has been true, the run doesn't count as a success, whatever
    /// it returns.
    ///
    /// An `async` task is dropped at that moment anyway. A plain `fn` can't be, so a long one
    /// should look here often.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.stop.show_task()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled), for work that the task has spawned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn cancelled(&self) {
        self.stop.raised().await;
        self.stop.show_task();
    }

    /// The tick that this run of a `cron` task is for, which is the same in its retries. `None` if
    /// the task was submitted.
    #[must_use]
    pub fn scheduled_at(&self) -> Option<SystemTime> {
        self.scheduled_at
    }

    /// Says how far the task has got. It only takes a lock, so call it as often as you like: the
    /// latest values reach the task's record within about a second.
    pub fn progress(&self, done: u64, total: u64) {
        if let Some(hold) = self.runtime.run() {
            let progress = Some(Progress { done, total });
            hold.revise(|state| state.progress = progress).has_unsent_progress = true;
        }
    }

    /// Whether this node has begun to shut down. The task may run on until `shutdown_timeout`; a
    /// long one should [`checkpoint`](Self::checkpoint) and [`give_back`](Self::give_back).
    #[must_use]
    pub fn is_shutting_down(&self) -> bool {
        self.runtime.node.shutdown.has_begun()
    }

    /// Waits until [`is_shutting_down`](Self::is_shutting_down).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn shutting_down(&self) {
        self.runtime.node.pool.closed().await;
    }

    /// Ends this run without spending an attempt, so that the task runs again on a node with room.
    /// Return right after it: what you return is ignored.
    pub fn give_back(&self) {
        self.stop.raise(StopReason::Withdrawn);
        self.stop.show_task();
    }

    /// The runtime, for submitting follow-up tasks.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id)
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
