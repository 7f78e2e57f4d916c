//! What a commit is made of.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::{Lane, StoreError};
use crate::record::{Name, NodeId, Record, State, Status, TaskId, Timestamp, Token, When};

/// One change. Each is all or nothing, and has an [`Outcome`] of its own.
#[derive(Clone)]
pub enum Write {
    /// Adds a task. Gives `Inserted`, or else the first that applies of `Exists`, `Stale` (the
    /// guard), `Duplicate` and `Busy` (the slot). A store without room gives `Refused`.
    Insert(Insert),
    /// Replaces a task's state. Gives `Done` or `Stale`; on joining a slot, also `Duplicate` or
    /// `Busy`.
    Set(Set),
    /// Makes the lease of a running task end this long from now. Gives `Done` or `Stale`.
    Renew(Target, Duration),
    /// Removes a task, which leaves its slot. Gives `Done` or `Stale`.
    Delete(Target),
    /// Changes a cell. Gives `Done` or `Stale`.
    Cell(CellSwap),
    /// Leases due tasks to this node. Gives `Claimed`.
    Claim(Claim),
    /// Removes old tasks that succeeded or were cancelled, and expired holds. Gives `Pruned`.
    Prune(Prune),
    /// Changes no task, but fails whenever a renewal would. Gives `Done`.
    Heartbeat,
    /// A heartbeat that also replaces or removes a node's [`Report`](super::Report). Gives `Done`.
    Report(NodeId, Option<Bytes>),
}

impl Write {
    /// The bytes of the payloads and outputs that it carries.
    pub(crate) fn size(&self) -> usize {
        let output = |state: &State| state.output.as_ref().map_or(0, Bytes::len);
        let whole = |insert: &Insert| insert.payload.len() + output(&insert.state);
        match self {
            Self::Insert(insert) => whole(insert),
            Self::Set(set) => output(&set.state) + set.follow_up.as_deref().map_or(0, whole),
            _ => 0,
        }
    }

    /// The task that it adds or names.
    #[cfg(any(feature = "redis", feature = "postgres", feature = "mysql"))]
    pub(crate) fn task(&self) -> Option<&TaskId> {
        match self {
            Self::Insert(insert) => Some(&insert.id),
            Self::Set(Set { target, .. }) | Self::Renew(target, _) | Self::Delete(target) => {
                Some(&target.id)
            }
            _ => None,
        }
    }

    /// The key of the line that it joins. Writes that join one line must land in their order.
    pub(crate) fn line(&self) -> Option<&str> {
        let slot = match self {
            Self::Insert(insert) => insert.slot.as_ref()?,
            Self::Set(Set { slot: SlotChange::Join(slot), .. }) => slot,
            _ => return None,
        };
        matches!(slot.rule, SlotRule::Ordered).then_some(&slot.key)
    }
}

/// What became of one [`Write`].
#[derive(Debug, Clone)]
pub enum Outcome {
    /// The change was made.
    Done,
    /// The task was added.
    Inserted {
        /// See [`Record::row`].
        row: Option<i64>,
    },
    /// A task has this id already.
    Exists {
        /// That task's token if it is running, and otherwise [`Token::NONE`]. By it a node knows
        /// that an insert which it has sent twice is still leased to it.
        token: Token,
    },
    /// This other task holds the unique slot.
    Duplicate(TaskId),
    /// The task can't be running, because it would have to wait in line for its slot.
    Busy,
    /// The task or cell is gone, or is no longer as the write expected.
    Stale,
    /// These tasks are now leased to this node, with their payloads and outputs, in the order of
    /// the takes.
    Claimed(Vec<Record>),
    /// This many tasks and holds were removed. Zero means that none is left to remove.
    Pruned(usize),
    /// The store didn't make this write, though it took the rest of the batch. The error's kind
    /// says whether to send it again.
    Refused(StoreError),
}

/// The right to run a task for a while.
#[derive(Debug, Clone, Copy)]
pub struct Lease {
    /// Must be shown by each later write for the run.
    pub token: Token,
    /// How long it lasts, by the store's clock.
    pub duration: Duration,
}

/// A new task.
#[derive(Clone)]
pub struct Insert {
    /// Its id.
    pub id: TaskId,
    /// Its name.
    pub name: Name,
    /// Its business key, compared as bytes.
    pub key: Option<String>,
    /// Its arguments, which a store keeps byte for byte and never parses.
    pub payload: Bytes,
    /// Its first state.
    pub state: State,
    /// When it falls due.
    pub due: When,
    /// This node's lease, given exactly when the status is running.
    pub lease: Option<Lease>,
    /// A slot to join.
    pub slot: Option<Slot>,
    /// A cell change that is made if and only if the insert is.
    pub guard: Option<CellSwap>,
    /// For a task that comes from another store: when it was created, and when it last changed.
    pub history: Option<(Timestamp, Timestamp)>,
}

impl Insert {
    /// A pending task that is due now, with no key, slot or guard.
    pub fn new(id: TaskId, name: impl Into<Name>, payload: impl Into<Bytes>) -> Self {
        Self {
            id,
            name: name.into(),
            key: None,
            payload: payload.into(),
            state: State::default(),
            due: When::NOW,
            lease: None,
            slot: None,
            guard: None,
            history: None,
        }
    }

    /// Whether it is a new task that no slot or cell has a say in. Stores have quicker ways for those.
    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self, Self { slot: None, guard: None, history: None, .. })
            && !self.state.status.has_ended()
            && self.state.output.is_none()
    }

    /// The record's `created_at` and `updated_at`, if it is inserted at `now`.
    #[must_use]
    pub fn times(&self, now: Timestamp) -> (Timestamp, Timestamp) {
        self.history.unwrap_or((now, now))
    }
}

/// A task, as the writer last knew it. A write is `Stale` unless status and token still match.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    /// Its id.
    pub id: TaskId,
    /// See [`Record::row`].
    pub row: Option<i64>,
    /// The status that it must have.
    pub status: Status,
    /// The token that it must have.
    pub token: Token,
}

impl From<&Record> for Target {
    fn from(record: &Record) -> Self {
        Self { id: record.id, row: record.row, status: record.state.status, token: record.token }
    }
}

impl fmt::Debug for Insert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, name, state, .. } = self;
        let mut insert = f.debug_struct("Insert");
        insert.field("id", id).field("name", name).field("state", state).finish_non_exhaustive()
    }
}

/// A task's next state. Its owner and lease stay as they are.
#[derive(Debug, Clone)]
pub struct Set {
    /// The task.
    pub target: Target,
    /// If given, the write is `Stale` when the lease now ends later than this.
    pub unless_renewed_past: Option<Timestamp>,
    /// The new state.
    pub state: State,
    /// A new due time. Without one, the task keeps its place in its lane.
    pub due: Option<When>,
    /// What happens to its place in a slot.
    pub slot: SlotChange,
    /// A new key.
    pub key: Option<String>,
    /// A new token.
    pub token: Option<Token>,
    /// A task with a fresh id, and no slot or guard, that is added if and only if this is `Done`.
    pub follow_up: Option<Box<Insert>>,
}

impl Set {
    /// Sets the state and nothing else.
    #[must_use]
    pub fn new(target: Target, state: State) -> Self {
        let (unless_renewed_past, due, key, token, follow_up) = Default::default();
        Self {
            target,
            unless_renewed_past,
            state,
            due,
            slot: SlotChange::Keep,
            key,
            token,
            follow_up,
        }
    }

    /// Whether it ends a run in success, and does nothing else. Stores have quicker ways for those.
    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub(crate) fn is_a_plain_success(&self) -> bool {
        (self.target.status, self.state.status) == (Status::Running, Status::Success)
            && matches!(
                self,
                Self {
                    unless_renewed_past: None,
                    due: None,
                    slot: SlotChange::Keep,
                    key: None,
                    token: None,
                    follow_up: None,
                    ..
                }
            )
    }
}

/// A place that one task of a name holds at a time.
#[derive(Debug, Clone)]
pub struct Slot {
    /// Which of the name's slots it is, compared as bytes.
    pub key: String,
    /// What a newcomer does when the slot is held.
    pub rule: SlotRule,
}

/// What a newcomer does when its [`Slot`] is held.
#[derive(Debug, Clone, Copy)]
pub enum SlotRule {
    /// It is a `Duplicate` of the holder.
    Unique {
        /// Keeps others out this long after joining, even if the task has left or is removed.
        hold: Option<Duration>,
    },
    /// It waits in line, in the order of insertion. Until its turn it is in no lane.
    Ordered,
}

/// What a [`Set`] does to the task's place in a slot.
#[derive(Debug, Clone)]
pub enum SlotChange {
    /// Nothing.
    Keep,
    /// It gives its place up. If it was the holder, the next in line takes over in the same write.
    Leave,
    /// It joins this slot, unless it is in one already.
    Join(Slot),
}

/// A compare-and-swap of a [`Cell`](super::Cell).
#[derive(Debug, Clone)]
pub struct CellSwap {
    /// The cell's name.
    pub name: Name,
    /// The version that the cell must have; zero if it must not exist. A swap adds one.
    pub version: u64,
    /// The new content.
    pub value: Bytes,
}

/// A request for due tasks.
///
/// A store that comes across a record that it can't read makes it `Failed`, with a reason and
/// with its bytes intact, and carries on.
#[derive(Debug, Clone)]
pub struct Claim {
    /// The lanes to take from, in order.
    pub takes: Vec<Take>,
    /// The claim ends with the task that brings its payloads and outputs to this size.
    pub max_bytes: usize,
    /// The lease that each task gets.
    pub lease: Lease,
    /// The latest due time that is taken, if that isn't the store's own time.
    pub due_by: Option<Timestamp>,
}

impl Claim {
    /// For tasks that this node will move or mend, and not run, whether or not they are due.
    pub(crate) fn to_handle(take: Take, max_bytes: usize, duration: Duration) -> Self {
        let lease = Lease { token: Token::for_forwarding(), duration };
        Self { takes: vec![take], max_bytes, lease, due_by: Some(Timestamp::MAX) }
    }
}

/// The part of a [`Claim`] that reads one lane, by due time and then by arrival.
#[derive(Debug, Clone)]
pub struct Take {
    /// The lane.
    pub lane: Lane,
    /// The most tasks to take.
    pub limit: usize,
    /// A cell change to make first. If it is stale, nothing is taken from this lane.
    pub guard: Option<CellSwap>,
    /// Takes this task alone, wherever it is in the lane.
    pub only: Option<TaskId>,
    /// The store may pass over tasks that were due before this, if it is faster that way.
    pub due_from: Option<Timestamp>,
}

impl Take {
    /// Takes from the head of the lane, with no guard.
    #[must_use]
    pub fn new(lane: Lane, limit: usize) -> Self {
        Self { lane, limit, guard: None, only: None, due_from: None }
    }

    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub(crate) fn is_plain(&self) -> bool {
        self.guard.is_none() && self.only.is_none()
    }
}

/// A bounded removal of tasks that succeeded or were cancelled.
#[derive(Debug, Clone, Copy)]
pub struct Prune {
    /// Only tasks that finished before this go.
    pub before: Timestamp,
    /// The most tasks to remove.
    pub limit: usize,
    /// The removal ends with the task that brings its payloads to this size.
    pub max_bytes: usize,
}
