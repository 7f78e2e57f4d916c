//! What is told about a stored task.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use crate::compression;
use crate::record::{KeyRule, Progress, Record, Status, TaskId, TraceContext, Turn};

/// A stored task, from [`Runtime::get`](crate::Runtime::get). Its `Debug` leaves out the payload
/// and the output.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskRecord {
    /// Its id.
    pub id: TaskId,
    /// The name that it was submitted under.
    pub name: String,
    /// Its `#[key]` argument, as text.
    pub key: Option<String>,
    /// Where it is in its life.
    pub status: Status,
    /// Higher runs first.
    pub priority: i8,
    /// Whether it waits for an earlier `ordered` task of its key.
    pub is_blocked: bool,
    /// What its runs last told [`Context::progress`](crate::Context::progress).
    pub progress: Option<Progress>,
    /// The attempts that have ended, in failure or in success.
    pub attempts: u32,
    /// How often a node died while it held the task, since its last failed attempt or checkpoint.
    pub crashes: u32,
    /// Why the latest failed attempt failed, cut to 4 KiB. A later success doesn't clear it.
    pub last_error: Option<String>,
    /// Its arguments: a JSON object, or the stored bytes if they are damaged or would decompress to
    /// more than `max_payload`.
    pub payload: Vec<u8>,
    /// Its output as JSON, once it has succeeded.
    pub output: Option<Vec<u8>>,
    /// When it was stored.
    pub created_at: SystemTime,
    /// When its state last changed.
    pub updated_at: SystemTime,
    /// When it is or was last due.
    pub due_at: SystemTime,
    /// When it succeeded, failed for good or was cancelled.
    pub finished_at: Option<SystemTime>,
    /// The [`NodeInfo::id`](super::NodeInfo::id) of the node that has it, or last had it in
    /// this store.
    pub node: Option<i64>,
    /// Its submitter's trace context.
    pub trace: Option<TraceContext>,
    pub(super) inner: Inner,
}

/// What only an export and an import need.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Inner {
    pub is_an_outline: bool,
    pub saved: Option<Bytes>,
    pub unprepared: bool,
    pub key_rule: Option<KeyRule>,
}

impl TaskRecord {
    pub(crate) fn new(record: Record, max_payload: usize) -> Self {
        let payload = compression::unpack_or_keep(&record.payload, max_payload).into_owned();
        let state = record.state;
        let succeeded = state.status == Status::Success;
        let (output, saved) = if succeeded { (state.output, None) } else { (None, state.output) };
        Self {
            id: record.id,
            name: record.name.into_owned(),
            key: record.key,
            status: state.status,
            priority: state.priority,
            is_blocked: record.turn == Turn::InLine,
            progress: state.progress,
            attempts: state.failures.saturating_add(succeeded.into()),
            crashes: state.crashes.into(),
            last_error: state.last_error.as_deref().map(str::to_owned),
            payload,
            output: succeeded.then(|| output.map_or_else(|| b"null".to_vec(), Vec::from)),
            created_at: record.created_at.into(),
            due_at: record.due_at.into(),
            updated_at: record.updated_at.into(),
            finished_at: state.status.has_ended().then(|| record.updated_at.into()),
            node: record.owner.map(|node| node.0),
            trace: state.trace,
            inner: Inner {
                is_an_outline: false,
                saved,
                unprepared: state.unprepared,
                key_rule: state.key_rule,
            },
        }
    }

    /// From a record that was read without its payload and its output.
    pub(super) fn outline(record: Record) -> Self {
        let task = Self::new(record, 0);
        Self { output: None, inner: Inner { is_an_outline: true, ..task.inner }, ..task }
    }
}

impl fmt::Debug for TaskRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskRecord")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("key", &self.key)
            .field("status", &self.status)
            .field("priority", &self.priority)
            .field("is_blocked", &self.is_blocked)
            .field("progress", &self.progress)
            .field("attempts", &self.attempts)
            .field("crashes", &self.crashes)
            .field("last_error", &self.last_error)
            .finish_non_exhaustive()
    }
}
