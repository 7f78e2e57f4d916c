//! What a node reports of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::chain::Tier;
use crate::store::Report;

pub(crate) const REPORT_PERIOD: Duration = Duration::from_secs(2);
pub(crate) const REPORT_KEPT_FOR: Duration = Duration::from_secs(600);
const SILENT_AFTER: Duration = Duration::from_secs(15);

/// A runtime, as it last described itself. One that shuts down takes its report away; one that dies
/// leaves it for 10 minutes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The `node` of its log lines and alerts, and the `lease_owner` of its tasks.
    #[serde(skip)]
    pub id: i64,
    /// How long ago it reported. It does so every 2 s.
    #[serde(skip)]
    pub age: Duration,
    /// The name of its machine.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// Its version of this crate.
    pub version: String,
    /// How long it had been running.
    pub uptime: Duration,
    /// Whether its shutdown had begun.
    pub is_stopping: bool,
    /// The names of the tasks that it runs. Empty if it only submits.
    pub tasks: BTreeSet<String>,
    /// Their aliases.
    pub aliases: BTreeSet<String>,
    /// The queues that it runs.
    pub queues: Vec<QueueUsage>,
    /// Its stores and brokers, in the order of its chain.
    pub tiers: Vec<TierHealth>,
    /// What it has done since it started.
    pub totals: Totals,
}

impl NodeInfo {
    /// Whether it has reported within the last 15 s.
    #[must_use]
    pub fn is_live(&self) -> bool {
        self.age <= SILENT_AFTER
    }

    /// Whether it runs tasks that are stored under this name.
    #[must_use]
    pub fn runs(&self, name: &str) -> bool {
        self.tasks.contains(name) || self.aliases.contains(name)
    }

    pub(crate) fn to_report(&self) -> Bytes {
        serde_json::to_vec(self).unwrap_or_default().into()
    }

    /// A node whose report can't be read is still there.
    pub(super) fn from_report(Report { node, age, body }: &Report) -> Self {
        Self { id: node.0, age: *age, ..serde_json::from_slice(body).unwrap_or_default() }
    }
}

/// One queue of a node's pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueUsage {
    /// Its name.
    pub name: String,
    /// How many tasks it may run at once.
    pub workers: usize,
    /// How many it is running.
    pub busy: usize,
    /// How many wait in memory.
    pub waiting: usize,
}

/// A store or a broker, as one node finds it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TierHealth {
    /// Its URL, without credentials.
    pub label: String,
    /// Whether the node's writes reach it.
    pub up: bool,
    /// Whether it refuses new tasks for want of room.
    pub full: bool,
    /// Why it is down or full.
    pub error: Option<String>,
}

impl TierHealth {
    pub(crate) fn of(tier: &Tier) -> Self {
        let (up, full) = (!tier.health.is_down(), tier.health.is_full() || tier.says_it_is_full());
        let error = tier.health.last_error().filter(|_| !up || full).map(|it| it.to_string());
        Self { label: tier.label().to_owned(), up, full, error }
    }
}

/// How a node's runs have ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Totals {
    /// Tasks that succeeded.
    pub succeeded: u64,
    /// Attempts that failed, and were to be followed by another.
    pub retried: u64,
    /// Tasks that failed for good.
    pub failed: u64,
}
