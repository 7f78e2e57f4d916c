//! Counts of stored tasks.

use std::collections::BTreeMap;

use crate::chain::Counts;
use crate::record::{DEAD_LETTER_NOTE, Status};
use crate::store::Count;

/// How many tasks the stores have in a namespace, from [`Runtime::stats`](crate::Runtime::stats).
///
/// A task that is just being moved out of a fallback store may be counted twice, or not at all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Waiting for their time, or for a node with room.
    pub pending: u64,
    /// Leased to a node, which is running them or is about to.
    pub running: u64,
    /// Succeeded, and not yet pruned.
    pub success: u64,
    /// Failed for good.
    pub failed: u64,
    /// Cancelled, and not yet pruned.
    pub cancelled: u64,
    /// The same counts for each task name, including names that this node doesn't know.
    pub by_name: BTreeMap<String, BTreeMap<Status, u64>>,
    /// Messages that wait in brokers, and aren't counted above. It is worked out from offsets, so it
    /// includes those for other namespaces on the same topic.
    pub in_brokers: u64,
    /// The stores and brokers that didn't answer, whose tasks aren't counted.
    pub unreachable: Vec<String>,
}

impl Stats {
    /// How many tasks have this status, and this name if one is given.
    #[must_use]
    pub fn count(&self, name: Option<&str>, status: Status) -> u64 {
        let count = |by_status: &BTreeMap<Status, u64>| by_status.get(&status).map_or(0, |it| *it);
        match name {
            Some(name) => self.by_name.get(name).map_or(0, count),
            None => self.by_name.values().map(count).sum(),
        }
    }

    pub(crate) fn new(Counts { stored, in_brokers, unreachable }: Counts) -> Self {
        let mut stats = Self { in_brokers, unreachable, ..Self::default() };
        for Count { name, status, tasks } in
            stored.into_iter().filter(|it| it.name != DEAD_LETTER_NOTE)
        {
            *match status {
                Status::Pending => &mut stats.pending,
                Status::Running => &mut stats.running,
                Status::Success => &mut stats.success,
                Status::Failed => &mut stats.failed,
                Status::Cancelled => &mut stats.cancelled,
            } += tasks;
            *stats.by_name.entry(name.into_owned()).or_default().entry(status).or_default() +=
                tasks;
        }
        stats
    }
}
