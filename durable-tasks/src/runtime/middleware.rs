//! Code of the application's that wraps every run.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Context;
use super::hold::Hold;
use super::node::Node;
use crate::lifecycle::Ending;
use crate::task::Retry;

pub(crate) type Middleware = Arc<dyn Fn(Next) -> BoxFuture<'static, RunOutcome> + Send + Sync>;

/// The rest of a run, as [`Builder::around`](crate::Builder::around) is given it: the middleware
/// that was added later, and then the task.
#[must_use = "the task runs only when you await `run()`"]
pub struct Next {
    hold: Arc<Hold>,
    context: Context,
    rest: BoxFuture<'static, Ending>,
}

impl Next {
    /// The task's name.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.hold.entry.options().name
    }

    /// Its `#[key]` argument, as text.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.hold.call.key.as_deref()
    }

    /// The run's context, with the task's id and attempt.
    #[must_use]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Runs the task. An error, a panic and a timeout all come back as an outcome.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops an `async` task where it is. A plain `fn` runs on, and keeps its
    /// worker until it returns.
    pub async fn run(self) -> RunOutcome {
        RunOutcome(self.rest.await)
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut next = f.debug_struct("Next");
        next.field("name", &self.name()).field("context", &self.context).finish_non_exhaustive()
    }
}

/// How a run ended. Middleware returns the one that [`Next::run`] gave, or a failure of its own.
///
/// A run that was stopped, as by a shutdown or a cancel, is neither a success nor an error.
#[must_use = "middleware returns this"]
pub struct RunOutcome(Ending);

impl RunOutcome {
    /// Ends the run as if the task had returned this error, and `on_error` had given `retry`.
    pub fn failure(error: impl fmt::Display, retry: Retry) -> Self {
        Self(Ending::Failed { reason: error.to_string(), retry })
    }

    /// Whether the task succeeded.
    #[must_use]
    pub fn is_success(&self) -> bool {
        matches!(self.0, Ending::Succeeded(_))
    }

    /// The text of its error, its panic or its timeout.
    #[must_use]
    pub fn error(&self) -> Option<&str> {
        if let Ending::Failed { reason, .. } = &self.0 { Some(reason) } else { None }
    }
}

impl fmt::Debug for RunOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut outcome = f.debug_struct("RunOutcome");
        outcome.field("is_success", &self.is_success()).field("error", &self.error()).finish()
    }
}

pub(super) fn wrap(
    node: &Arc<Node>,
    hold: &Arc<Hold>,
    task: BoxFuture<'static, Ending>,
) -> BoxFuture<'static, Ending> {
    node.middleware.iter().rev().cloned().fold(task, |rest, middleware| {
        let next = Next { hold: Arc::clone(hold), context: Context::of(node, hold), rest };
        Box::pin(async move { middleware(next).await.0 })
    })
}
