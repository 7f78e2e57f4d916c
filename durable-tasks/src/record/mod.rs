//! Plain data: what a store keeps of a task.

mod id;
mod key_rule;
mod progress;
mod time;
mod trace;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use id::{NodeId, ParseTaskIdError, TaskId, Token};
pub use key_rule::{KeyRule, Turn};
pub use progress::Progress;
pub use time::{Timestamp, When};
pub use trace::TraceContext;

/// The name that a task is stored and replayed under.
pub type Name = Cow<'static, str>;

/// The longest name that the attribute allows.
pub(crate) const MAX_NAME_BYTES: usize = 200;
/// The longest that every store can hold, however the task got there.
pub(crate) const MAX_STORED_NAME_BYTES: usize = 255;
pub(crate) const MAX_KEY_BYTES: usize = 1024;

pub(crate) const DEFAULT_MAX_PAYLOAD: usize = 8 << 20;

pub(crate) fn is_a_name(text: &str, most_bytes: usize) -> bool {
    (1..=most_bytes).contains(&text.len()) && !text.contains(char::is_control)
}

pub(crate) const DEFAULT_NAMESPACE: &str = "default";

pub(crate) fn check_namespace(namespace: &str) -> Result<(), String> {
    if namespace.is_empty() || namespace.len() > 128 {
        Err("the namespace is empty or too long; give 1 to 128 bytes".to_owned())
    } else if namespace.contains(char::is_control) || namespace.trim() != namespace {
        Err("the namespace has a control character, or a space at one end; remove it".to_owned())
    } else {
        Ok(())
    }
}

/// The name of the records that say which dead letters are still to be published. They are no tasks.
pub(crate) const DEAD_LETTER_NOTE: &str = "durable_tasks.dead_letter_to_publish";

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

    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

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

impl FromStr for Status {
    type Err = ParseStatusError;

    /// In any letter case.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_meant = |status: &Self| status.as_str().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(is_meant).ok_or(ParseStatusError(()))
    }
}

/// The text given for a [`Status`] is none of the five words.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a status is pending, running, success, failed or cancelled")]
pub struct ParseStatusError(());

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
    /// Once the task has succeeded, its encoded output, with `None` for JSON's `null`. Until then,
    /// the JSON that its runs have saved, which a write with `None` leaves as it is.
    pub output: Option<Bytes>,
    /// It came from outside, and no node has yet given it its key, priority and slot. Part of the
    /// task's lane.
    pub unprepared: bool,
    /// How it uses its slot, for those who can't look its name up.
    pub key_rule: Option<KeyRule>,
    /// What its latest run has reported.
    pub progress: Option<Progress>,
    /// Its submitter's. Every write repeats it, so a store may keep the one from the insert.
    pub trace: Option<TraceContext>,
}

impl State {
    /// The same state with another status.
    #[must_use]
    pub fn with_status(&self, status: Status) -> Self {
        Self { status, ..self.clone() }
    }

    /// Whether it is prepared and has no slot, and no attempt has left a mark on it.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn is_fresh(&self) -> bool {
        matches!(
            self,
            Self {
                failures: 0,
                crashes: 0,
                last_error: None,
                unprepared: false,
                key_rule: None,
                progress: None,
                status: _,
                priority: _,
                output: _,
                trace: _
            }
        )
    }

    /// A broker's message has no room for what became of earlier attempts, or for a slot.
    pub(crate) fn fits_a_message(&self) -> bool {
        let Self { status, priority, unprepared, .. } = *self;
        matches!(status, Status::Pending | Status::Running)
            && *self
                == Self {
                    status,
                    priority,
                    unprepared,
                    trace: self.trace.clone(),
                    ..Self::default()
                }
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
    /// The store's own number for the record, which rises in the order of insertion. A write gives
    /// it back, in case the store finds a record faster by that than by id.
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
    /// Its place in a slot.
    pub turn: Turn,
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

impl Record {
    /// The bytes of its payload and its output together.
    #[must_use]
    pub fn size(&self) -> usize {
        self.payload_len + self.output_len
    }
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
