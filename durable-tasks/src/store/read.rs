//! What can be asked of a store, and what it answers.

use std::time::Duration;

use bytes::Bytes;

use crate::record::{Name, NodeId, Record, State, Status, TaskId, Timestamp};

/// The pending tasks that are alike in all that decides who may claim them, and when.
///
/// A claim reads only the lanes that it names, so other tasks cost it nothing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// Their name.
    pub name: Name,
    /// Their priority.
    pub priority: i8,
    /// How many crashes they were held through.
    pub crashes: u8,
    /// See [`State::unprepared`](super::State::unprepared).
    pub unprepared: bool,
}

impl Lane {
    /// The lane of a name's tasks that are in no way special.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), priority: 0, crashes: 0, unprepared: false }
    }

    /// The record's lane, whenever that is pending.
    #[must_use]
    pub fn of(Record { name, state, .. }: &Record) -> Self {
        let State { priority, crashes, unprepared, .. } = *state;
        Self { name: name.clone(), priority, crashes, unprepared }
    }

    /// Whether this is the record's lane, whenever that is pending.
    #[must_use]
    pub fn holds(&self, Record { name, state, .. }: &Record) -> bool {
        (name, state.priority, state.crashes, state.unprepared)
            == (&self.name, self.priority, self.crashes, self.unprepared)
    }
}

/// One consistent look at the unfinished work in a namespace.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// The store's time.
    pub now: Timestamp,
    /// Every lane that isn't empty, in any order.
    pub lanes: Vec<LaneSurvey>,
    /// Every name that has running tasks, with their number.
    pub running: Vec<(Name, u64)>,
    /// Every cell.
    pub cells: Vec<Cell>,
}

impl Survey {
    pub(crate) fn cell(&self, name: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.name == name)
    }
}

/// What waits in one lane.
#[derive(Debug, Clone)]
pub struct LaneSurvey {
    /// The lane.
    pub lane: Lane,
    /// The due time of its first task.
    pub first_due: Timestamp,
    /// How many of its tasks are due, or [`Self::MANY`] if the store stopped counting.
    pub due: usize,
}

impl LaneSurvey {
    /// Where counting stops, so that a survey takes no longer for a longer backlog. Among many
    /// lanes that have due tasks it may stop sooner, but not before a tenth of this.
    pub const MANY: usize = 1000;
}

/// For the stores that count by stepping through an index.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
impl LaneSurvey {
    pub(crate) const FEW: usize = Self::MANY / 10;
    /// The lanes that have due tasks share this many steps.
    pub(crate) const STEPS: usize = Self::MANY * 20;

    pub(crate) fn count_limit(lanes: &[Self], now: Timestamp) -> usize {
        let due_lanes = lanes.iter().filter(|it| it.first_due <= now).count();
        (Self::STEPS / due_lanes.max(1)).clamp(Self::FEW, Self::MANY)
    }

    pub(crate) fn set_due(&mut self, counted: usize, limit: usize) {
        self.due = if counted < limit { counted } else { Self::MANY };
    }
}

/// Opaque bytes that a store keeps under a name of at most 255 bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    /// Its name.
    pub name: Name,
    /// How often it was swapped.
    pub version: u64,
    /// Its content.
    pub value: Bytes,
}

/// Which tasks to find.
#[derive(Debug, Clone)]
pub enum Filter {
    /// Those of these ids that exist, in the same order, all in one page.
    Ids(Vec<TaskId>),
    /// Those with this key, oldest first.
    Key(String),
    /// Those with this status, and this name if one is given, in an order of the store's choice.
    /// Of one name and priority, pending tasks come as they would be claimed, and those that have
    /// ended should come newest first.
    Status(Status, Option<Name>),
    /// The first in this lane, due or not, in the order of a claim. There is no next page.
    Lane(Lane),
    /// Running tasks whose node the store knows to be dead. There is no next page: act on these,
    /// then ask again.
    Abandoned {
        /// Also those whose lease has ended.
        or_expired: bool,
    },
}

impl Filter {
    /// Whether a SQL store may have to pass over any number of other tasks to fill a page.
    #[allow(dead_code, reason = "with no SQL store's feature on")]
    pub(super) fn may_read_far(&self) -> bool {
        matches!(self, Self::Status(status, Some(_)) if status.has_ended())
    }
}

/// A request for one page of records.
#[derive(Debug, Clone)]
pub struct Query {
    /// Which tasks.
    pub filter: Filter,
    /// The most records in the page.
    pub limit: usize,
    /// [`Page::next`] of the page before.
    pub after: Option<Bytes>,
    /// Whether to read the payloads.
    pub payloads: bool,
    /// Whether to read the outputs.
    pub outputs: bool,
}

impl Query {
    /// The first page, without payloads or outputs.
    #[must_use]
    pub fn new(filter: Filter, limit: usize) -> Self {
        Self { filter, limit, after: None, payloads: false, outputs: false }
    }

    /// One task, with its payload and its output.
    #[must_use]
    pub fn by_id(id: TaskId) -> Self {
        Self { payloads: true, outputs: true, ..Self::new(Filter::Ids(vec![id]), 1) }
    }
}

/// The answer to a [`Query`].
#[derive(Debug, Clone, Default)]
pub struct Page {
    /// The tasks found.
    pub records: Vec<Record>,
    /// Where to go on, if there may be more.
    pub next: Option<Bytes>,
}

/// How many tasks have one name and status.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count {
    /// The name.
    pub name: Name,
    /// The status.
    pub status: Status,
    /// How many. Never zero.
    pub tasks: u64,
}

/// What a node last reported of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// The node.
    pub node: NodeId,
    /// How long ago that was, by the store's clock.
    pub age: Duration,
    /// Opaque bytes.
    pub body: Bytes,
}
