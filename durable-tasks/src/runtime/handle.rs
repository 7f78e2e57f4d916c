//! The way to a task's typed result.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use super::results::{Accepted, Mailbox, Verdict};
use super::{Runtime, run};
use crate::error::{SHUT_DOWN, not_found};
use crate::record::TaskId;
use crate::task::Task;
use crate::task::bounds::Shape;

/// Where [`Runtime::submit`] put a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Placement {
    /// In this node's pool, to run from memory.
    Pool,
    /// In a store or a broker only, until it is due and some node has room.
    Stored,
    /// Nowhere: a task with this id, or a `unique` one with this key, exists already. The handle is
    /// that task's.
    Duplicate,
}

/// Why a task has no output to give.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// It failed for good. [`Runtime::retry`] runs it again.
    #[error("the task failed for good (attempts: {attempts}): {error}")]
    Failed {
        /// How many attempts it spent.
        attempts: u32,
        /// Why the last one failed.
        error: String,
    },

    /// It was cancelled.
    #[error("the task was cancelled")]
    Cancelled,

    /// No store has a task with this id: none ever had, it was pruned, or its transaction was
    /// rolled back.
    #[error("{}", not_found(*.0))]
    NotFound(TaskId),

    /// This node has only brokers, which keep no results.
    #[error(
        "this node has no store to read the task's result from; add the store that the nodes \
         which run it use"
    )]
    NoStore,

    /// It succeeded, but is a task of another name, or its output no longer fits the type.
    #[error("the task succeeded, but {0}")]
    Unreadable(String),

    /// The runtime shut down first. The task is in the store, and [`Runtime::result`] on another
    /// runtime gives its result.
    #[error("the task has no result yet, and {SHUT_DOWN}")]
    ShutDown,
}

/// A task that was accepted. Dropping the handle changes nothing for the task.
pub struct TaskHandle<O> {
    subscription: Arc<Subscription>,
    placement: Placement,
    read: fn(Verdict) -> Result<O, TaskError>,
}

impl<O: 'static> TaskHandle<O> {
    pub(super) fn new<T: Task<Output = O>>(
        subscription: Subscription,
        placement: Placement,
    ) -> Self {
        Self { subscription: Arc::new(subscription), placement, read: read::<T> }
    }

    /// The task's id.
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.subscription.mailbox.id()
    }

    /// Where `submit` put the task.
    #[must_use]
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// Waits until the task has succeeded or failed for good: through a spill, a broker, retries,
    /// a run in another process, or an outage of the store.
    ///
    /// A task that awaits it lends its worker to the task that it awaits, so a pool full of waiting
    /// tasks still gets on.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, and the result can be asked for any number of times.
    pub fn result(&self) -> impl Future<Output = Result<O, TaskError>> + Send + use<O> {
        let (subscription, read) = (Arc::clone(&self.subscription), self.read);
        let in_pool = self.placement == Placement::Pool;
        async move {
            let Subscription { runtime, mailbox } = &*subscription;
            if runtime.node.chain.stores.is_empty() {
                return Err(TaskError::NoStore);
            }
            runtime.node.results.watch(mailbox);
            if !in_pool {
                runtime.node.results.newly_awaited.notify_one();
            }
            let node = &runtime.node;
            let waiter =
                run::current().or_else(|| runtime.run()).filter(|_| mailbox.peek().is_none());
            let (_wait, borrower) =
                waiter.and_then(|it| node.pool.begin_wait(&it, mailbox.id())).unzip();
            borrower.flatten().into_iter().for_each(|job| node.launch(job));
            read(mailbox.filled().await)
        }
    }
}

impl<O> Clone for TaskHandle<O> {
    fn clone(&self) -> Self {
        Self { subscription: Arc::clone(&self.subscription), ..*self }
    }
}

impl<O> fmt::Debug for TaskHandle<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle")
            .field("id", &self.subscription.mailbox.id())
            .field("placement", &self.placement)
            .finish()
    }
}

fn read<T: Task>(verdict: Verdict) -> Result<T::Output, TaskError> {
    let (name, output) = match verdict {
        Verdict::Success { name, output } => (name, output),
        Verdict::Error(error) => return Err(error),
    };
    let definition = T::definition();
    if name != T::NAME && !definition.options.aliases.contains(&&*name) {
        return Err(TaskError::Unreadable(format!(
            "it is a {name:?} and not a {:?}; ask for its result with its own task type",
            T::NAME
        )));
    }
    let json = output.as_deref().unwrap_or(b"null");
    let output = (definition.read_output)(json).map_err(|error| error.to_string());
    let output = output.and_then(|it| it.into_output().ok_or("it has no output".to_owned()));
    output.map_err(TaskError::Unreadable)
}

/// A mailbox that is open for as long as this lives.
pub(super) struct Subscription {
    runtime: Runtime,
    mailbox: Arc<Mailbox>,
}

impl Subscription {
    pub fn new(runtime: Runtime, id: TaskId) -> Self {
        Self { mailbox: runtime.node.results.open(id), runtime }
    }

    pub fn after(self, accepted: Accepted) -> Self {
        let own = match accepted {
            Accepted::AsDuplicateOf(first) => Self::new(self.runtime.clone(), first),
            _ => self,
        };
        let _ = own.mailbox.accepted.set(accepted);
        own
    }

    /// The task can't be found until this transaction, on this kind of database, has committed.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub fn after_transaction(self, database: &'static str, number: i64) -> Self {
        let transaction = super::results::Transaction { database, open_as: Some(number) };
        *crate::sync::lock(&self.mailbox.transaction) = Some(transaction);
        self
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.runtime.node.results.remove(&self.mailbox);
    }
}
