//! Saying which tasks are meant.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;

use super::TaskRecord;
use crate::chain::{Chain, Tier};
use crate::error::Error;
use crate::record::{DEAD_LETTER_NOTE, Record, Status, TaskId, Timestamp};
use crate::store::Filter;

/// Stored tasks, by name, key and status. What isn't given matches all.
///
/// ```
/// use durable_tasks::{Status, TaskFilter};
///
/// let failed_receipts = TaskFilter::new().name("send_receipt").status(Status::Failed);
/// let of_one_order = TaskFilter::new().key(4711);
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct TaskFilter {
    pub(super) name: Option<String>,
    pub(super) key: Option<String>,
    pub(super) status: Option<Status>,
    pub(super) outlines: bool,
    skips_stores_that_are_down: bool,
    pub(super) as_of: Option<Timestamp>,
    pub(crate) limit: Option<usize>,
    pub(super) after: Option<Cursor>,
}

impl TaskFilter {
    /// Every task in the namespace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Those that are stored under this name.
    pub fn name(self, name: impl AsRef<str>) -> Self {
        Self { name: Some(name.as_ref().trim().to_owned()), ..self }
    }

    /// Those with this `#[key]`, which is compared as the bytes of its text.
    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Those with this status.
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// At most this many. A page of a list has 100 by default, and never over 1,000; a change has
    /// no limit by default.
    pub fn limit(self, tasks: usize) -> Self {
        Self { limit: Some(tasks), ..self }
    }

    /// For a list: goes on from [`TaskPage::next`] of the same filter.
    pub fn after(self, cursor: Cursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// For a list: leaves each task's `payload` empty and its `output` out, which is quicker.
    pub fn outlines(self) -> Self {
        Self { outlines: true, ..self }
    }

    /// For a change: spares the tasks that have come to match since this time on the store's clock,
    /// such as [`Preview::as_of`](super::Preview::as_of).
    pub fn as_of(self, time: SystemTime) -> Self {
        Self { as_of: Some(Timestamp::not_before(time)), ..self }
    }

    /// For a list on a node with fallbacks: passes over the stores that are down while
    /// another is up, in place of failing.
    pub fn in_stores_that_are_up(self) -> Self {
        Self { skips_stores_that_are_down: true, ..self }
    }

    pub(super) fn reaches(&self, chain: &Chain, store: &Tier) -> bool {
        !(self.skips_stores_that_are_down && chain.can_do_without(store))
    }

    pub(crate) fn covers(&self, name: &str, key: Option<&str>, status: Status) -> bool {
        name != DEAD_LETTER_NOTE
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
            && self.key.as_deref().is_none_or(|wanted| Some(wanted) == key)
            && self.status.is_none_or(|wanted| wanted == status)
    }

    pub(super) fn matches(&self, record: &Record) -> bool {
        self.covers(&record.name, record.key.as_deref(), record.state.status)
    }

    /// What to ask a store for, to find all that match and have one of these statuses.
    pub(super) fn sources(&self, statuses: &[Status]) -> Vec<Filter> {
        // No store has such a name, and some would refuse the question.
        if self.name.as_ref().is_some_and(|name| name.contains('\0')) {
            return Vec::new();
        }
        if let Some(key) = &self.key {
            return vec![Filter::Key(key.clone())];
        }
        let wanted = statuses.iter().filter(|&&it| self.status.is_none_or(|wanted| wanted == it));
        wanted.map(|&status| Filter::Status(status, self.name.clone().map(Into::into))).collect()
    }
}

/// One page of a list.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TaskPage {
    /// Those of one key come in the order in which the store got them. Others come by status, and
    /// then in the store's own order.
    pub tasks: Vec<TaskRecord>,
    /// For [`TaskFilter::after`], if there may be more.
    pub next: Option<Cursor>,
}

/// Where a list goes on. It prints as text that is safe in a URL, and reads from that.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Counts through the sources of each store in turn.
    pub(super) source: usize,
    pub(super) within: Option<Bytes>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within = BASE64_URL_SAFE_NO_PAD.encode(self.within.as_deref().unwrap_or_default());
        write!(f, "{}.{within}", self.source)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = || {
            let (source, within) = text.trim().split_once('.')?;
            let within = Bytes::from(BASE64_URL_SAFE_NO_PAD.decode(within).ok()?);
            Some(Self {
                source: source.parse().ok()?,
                within: Some(within).filter(|it| !it.is_empty()),
            })
        };
        read()
            .ok_or_else(|| Error::Invalid("that isn't a cursor; start from the first page".into()))
    }
}

/// What a change is for: a [`TaskId`] or a [`TaskFilter`].
///
/// For an id, the change gives `()`, or an error if it doesn't apply to that task. For a filter, it
/// passes over the tasks that it doesn't apply to, and gives the number of those that it changed.
pub trait Selector: Sealed + Send {
    /// What the change gives.
    type Output;

    #[doc(hidden)]
    fn output(changed: u64) -> Self::Output;
}

pub enum Selection {
    One(TaskId),
    Many(TaskFilter),
}

pub trait Sealed {
    fn into_selection(self) -> Selection;
}

impl Selector for TaskId {
    type Output = ();

    fn output(_: u64) {}
}

impl Sealed for TaskId {
    fn into_selection(self) -> Selection {
        Selection::One(self)
    }
}

impl Selector for TaskFilter {
    type Output = u64;

    fn output(changed: u64) -> u64 {
        changed
    }
}

impl Sealed for TaskFilter {
    fn into_selection(self) -> Selection {
        Selection::Many(self)
    }
}
