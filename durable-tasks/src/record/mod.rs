//! Plain data: what a store keeps of a task.

mod id;
mod time;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use id::{NodeId, ParseTaskIdError, TaskId, Token};
pub use time::{Timestamp, When};

/// The name that a task is stored and replayed under.
pub type Name = Cow<'static, str>;

/// The longest name that the attribute allows, and that every store can hold.
pub(crate) const MAX_NAME_BYTES: usize = 200;
pub(crate) const MAX_KEY_BYTES: usize = 1024;

/// Where a task is in its life.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Stored, and waiting for its time or for a node with room.
    #[default]
    Pending,
    /// Leased to a node, which is running it or is about to.
    Running,
    /// Ran to its end.
    Success,
    /// Failed for good. It is kept until you retry or delete it.
    Failed,
    /// Withdrawn before it ran to its end.
    Cancelled,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Running, Self::Success, Self::Failed, Self::Cancelled];

    /// The lowercase word that stands for this status in the store and in logs.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Success => "success",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The part of a record that a write replaces as a whole.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct State {
    /// Where the task is in its life.
    pub status: Status,
    /// Part of the task's lane. Higher is claimed first.
    pub priority: i8,
    /// Attempts that ended in an error, a panic or a timeout.
    pub failures: u32,
    /// How often a node died while it held the task. Part of the task's lane.
    pub crashes: u8,
    /// Why the latest failed attempt failed. It never holds NUL.
    pub last_error: Option<Arc<str>>,
    /// The encoded output of a task that succeeded. `None` stands for JSON's `null`.
    pub output: Option<Bytes>,
}

impl State {
    /// The same state with another status.
    #[must_use]
    pub fn with_status(&self, status: Status) -> Self {
        Self { status, ..self.clone() }
    }
}

// By hand, to keep the output and the error text out of logs.
impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State")
            .field("status", &self.status)
            .field("priority", &self.priority)
            .field("failures", &self.failures)
            .field("crashes", &self.crashes)
            .finish_non_exhaustive()
    }
}

/// A task as a store returns it.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// The task's id.
    pub id: TaskId,
    /// The store's own number for the record, if it finds a record faster by that than by id.
    pub row: Option<i64>,
    /// The name that it was submitted under.
    pub name: Name,
    /// Its business key.
    pub key: Option<String>,
    /// Its encoded arguments. Empty if the read didn't ask for payloads.
    pub payload: Bytes,
    /// The size of the stored payload, whether or not it was read.
    pub payload_len: usize,
    /// The size of the stored output, whether or not it was read.
    pub output_len: usize,
    /// What the latest write set. It has no output unless the read asked for outputs.
    pub state: State,
    /// The token of the latest claim.
    pub token: Token,
    /// The node that made the latest claim.
    pub owner: Option<NodeId>,
    /// When the lease ends. It has a meaning only while the task is running.
    pub lease_until: Timestamp,
    /// When it was inserted.
    pub created_at: Timestamp,
    /// When it was last inserted, set or claimed.
    pub updated_at: Timestamp,
    /// When it is or was due.
    pub due_at: Timestamp,
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("key", &self.key)
            .field("state", &self.state)
            .field("due_at", &self.due_at)
            .finish_non_exhaustive()
    }
}
