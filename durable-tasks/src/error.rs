use crate::record::{Status, TaskId};
use crate::store::StoreError;

/// Why a call on a [`Runtime`](crate::Runtime) or its [`Builder`](crate::Builder) failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A builder setting is wrong, two tasks share a name, or a `#[state]` value is missing.
    #[error("{0}")]
    Setup(String),

    /// The store's URL is wrong, or the store couldn't do what was asked.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The store has no task with this id.
    #[error("{}", not_found(*.0))]
    NotFound(TaskId),

    /// The task's status doesn't allow what was asked.
    #[error("the status of task {id} is {status}; {rule}")]
    WrongStatus {
        /// The task.
        id: TaskId,
        /// The status that it has.
        status: Status,
        /// What the call needs.
        rule: &'static str,
    },

    /// A `unique` task can't be retried, because a later task has its key.
    #[error(
        "task {id} is unique, and task {other} has its key now; cancel that one, or let it end"
    )]
    KeyTaken {
        /// The task.
        id: TaskId,
        /// The one that has the key.
        other: TaskId,
    },

    /// An argument of the call is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The store was still out of reach when the shutdown's time ran out. The runtime keeps
    /// trying for as long as the process lives, and another `shutdown` waits again.
    #[error(
        "the shutdown could not store the state of {unsettled} tasks: {cause}. Those that the \
         store already has will run again; {only_in_memory} exist only in this process and are \
         lost if it exits, so restore the store and call shutdown again"
    )]
    ShutdownIncomplete {
        /// Tasks whose latest state isn't stored.
        unsettled: usize,
        /// How many of those aren't stored at all. Always zero under `Durability::Always`.
        only_in_memory: usize,
        /// As in [`ShutdownReport`](crate::ShutdownReport).
        left_in_fallbacks: u64,
        /// As in [`ShutdownReport`](crate::ShutdownReport).
        unreachable_fallbacks: u64,
        /// What is wrong with the store.
        cause: StoreError,
    },

    /// The runtime has shut down, and has closed its store.
    #[error("{SHUT_DOWN}")]
    ShutDown,
}

pub(crate) const SHUT_DOWN: &str = "the runtime has shut down; start a new one on the same store";

pub(crate) fn not_found(id: TaskId) -> String {
    format!(
        "the store has no task {id}; check the id and the namespace, and that its \
         transaction committed, or raise keep_finished if it may have been pruned"
    )
}
