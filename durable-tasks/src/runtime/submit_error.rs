use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::error::SHUT_DOWN;
use crate::record::TaskId;
use crate::store::{StoreError, StoreErrorKind};
use crate::task::codec::CodecError;

/// Why a task was handed back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SubmitErrorKind {
    /// An argument wouldn't come back from JSON as it went in, or the task can't be submitted in
    /// this way.
    Invalid,
    /// The arguments are over `max_payload` or over what every store accepts, or the key is
    /// over 1,024 bytes.
    TooLarge,
    /// The pool was full, and `on_rejected` decided [`Decision::Abort`](crate::Decision::Abort).
    Aborted,
    /// No store has room.
    StoreFull,
    /// Every store is down, silent or locked, or refuses this node.
    StoreUnavailable,
    /// It was submitted within a transaction on a kind of database that is none of the stores.
    WrongDatabase,
    /// The runtime has shut down.
    ShutDown,
}

/// A [`SubmitError`] without its task.
#[derive(Clone)]
pub(super) struct Refusal {
    pub kind: SubmitErrorKind,
    pub reason: String,
    pub may_have_landed: bool,
}

impl Refusal {
    pub fn new(kind: SubmitErrorKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), may_have_landed: false }
    }

    pub fn shut_down() -> Self {
        Self::new(SubmitErrorKind::ShutDown, SHUT_DOWN)
    }
}

impl From<CodecError> for Refusal {
    fn from(error: CodecError) -> Self {
        match error {
            CodecError::TooLarge(reason) => Self::new(SubmitErrorKind::TooLarge, reason),
            CodecError::Invalid(reason) | CodecError::Malformed(reason) => {
                Self::new(SubmitErrorKind::Invalid, reason)
            }
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let kind = match error.kind() {
            StoreErrorKind::Full => SubmitErrorKind::StoreFull,
            StoreErrorKind::TooLarge => SubmitErrorKind::TooLarge,
            _ => SubmitErrorKind::StoreUnavailable,
        };
        Self { kind, reason: error.to_string(), may_have_landed: error.may_have_landed() }
    }
}

/// A task that wasn't accepted. You still have it: see [`into_task`](Self::into_task).
///
/// It is `Debug`, `Send` and `Sync` whatever the task is, and shows none of the arguments.
pub struct SubmitError<T>(Box<Inner<T>>);

struct Inner<T> {
    name: &'static str,
    id: TaskId,
    refusal: Refusal,
    /// Never locked. It is here to make the error `Sync`.
    task: Mutex<T>,
}

impl<T: crate::Task> SubmitError<T> {
    pub(super) fn new(task: T, id: TaskId, refusal: Refusal) -> Self {
        Self(Box::new(Inner { name: T::NAME, id, refusal, task: Mutex::new(task) }))
    }
}

impl<T> SubmitError<T> {
    /// Why the task was handed back.
    #[must_use]
    pub fn kind(&self) -> SubmitErrorKind {
        self.0.refusal.kind
    }

    pub(super) fn reason(&self) -> &str {
        &self.0.refusal.reason
    }

    /// The id that the task was given.
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.0.id
    }

    /// Whether the store may have the task all the same, as when a reply is lost. If so, it will
    /// run; submit it again with [`Submit::id`](crate::Submit::id) to be sure of one task, not two.
    #[must_use]
    pub fn may_have_landed(&self) -> bool {
        self.0.refusal.may_have_landed
    }

    /// The task, exactly as it was submitted.
    #[must_use]
    pub fn into_task(self) -> T {
        self.0.task.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> fmt::Display for SubmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { name, id, refusal, .. } = &*self.0;
        write!(f, "task `{name}` was not accepted: {}. ", refusal.reason)?;
        if refusal.may_have_landed {
            write!(f, "The write may have landed, so submit it again under the same id, {id}")
        } else {
            f.write_str("It was not stored")
        }
    }
}

impl<T> fmt::Debug for SubmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubmitError")
            .field("task", &self.0.name)
            .field("id", &self.0.id)
            .field("kind", &self.kind())
            .field("reason", &self.0.refusal.reason)
            .field("may_have_landed", &self.may_have_landed())
            .finish()
    }
}

impl<T> std::error::Error for SubmitError<T> {}
