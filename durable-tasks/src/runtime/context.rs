use std::fmt;
use std::sync::Arc;

use super::Runtime;
use super::stop::StopSignal;
use crate::record::TaskId;

/// What a running task can know about its run. Take it as a `#[context]` parameter.
#[derive(Clone)]
pub struct Context {
    pub(crate) id: TaskId,
    pub(crate) attempt: u32,
    pub(crate) stop: Arc<StopSignal>,
    pub(crate) runtime: Runtime,
}

impl Context {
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

    /// Whether this run should stop: it has timed out, its lease is lost, or a shutdown's time is
    /// up. Once this has been true, the run doesn't count as a success, whatever it returns.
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
