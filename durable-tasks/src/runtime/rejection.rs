//! What the application sees of, and may decide about, a task that finds the pool full.

use std::any::Any;
use std::fmt;

use crate::record::TaskId;
use crate::task::Task;

pub(crate) type RejectionHandler = Box<dyn Fn(&Rejected<'_>) -> Decision + Send + Sync>;

/// What becomes of a task that finds no room in the pool. None of these discards it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Decision {
    /// Store it. It is replayed when this or another node has room.
    #[default]
    Persist,
    /// Make `submit` wait for room. It goes to the store instead if shutdown begins or the store
    /// fails, and if a running task submitted it: workers that wait for workers could wait forever.
    Wait,
    /// Make `submit` return an error that holds the task.
    Abort,
}

/// A task that found no room in the pool, as [`Builder::on_rejected`](crate::Builder::on_rejected)
/// sees it.
pub struct Rejected<'a> {
    pub(super) id: TaskId,
    pub(super) name: &'static str,
    pub(super) key: Option<&'a str>,
    pub(super) payload: &'a [u8],
    pub(super) task: &'a dyn Any,
}

impl Rejected<'_> {
    /// The task's name.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The id that it will have.
    #[must_use]
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// Its `#[key]` argument, as text.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.key
    }

    /// Its arguments, as the JSON object that would be stored.
    #[must_use]
    pub fn payload(&self) -> &str {
        // serde_json wrote it, so it is UTF-8.
        std::str::from_utf8(self.payload).unwrap_or_default()
    }

    /// The task itself, if it is a `T`.
    #[must_use]
    pub fn downcast_ref<T: Task>(&self) -> Option<&T> {
        self.task.downcast_ref()
    }
}

impl fmt::Debug for Rejected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("name", &self.name)
            .field("id", &self.id)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
