//! The numbers that a runtime works by, their defaults and their limits.

use std::time::Duration;

use crate::flow::{DEFAULT_QUEUE, Schedule};
use crate::record::{DEFAULT_NAMESPACE, check_namespace};

/// When a task is written to the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Durability {
    /// Before `submit` returns. An accepted task survives a crash.
    #[default]
    Always,
    /// Only when it is rejected, delayed, given an id, retried, failed, checkpointed or caught by
    /// shutdown, or has a rule for its key or a limit. A crash loses the tasks that are in memory.
    OnOverflow,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub namespace: String,
    pub workers: usize,
    /// The workers of the other queues that were given some.
    pub queues: Vec<(String, usize)>,
    pub only_queues: Option<Vec<String>>,
    /// `None` adapts to the work.
    pub queue_capacity: Option<usize>,
    pub durability: Durability,
    pub replay_below: usize,
    pub replay_schedule: Option<String>,
    pub replay_timezone: Option<String>,
    pub lease: Duration,
    pub store_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub keep_finished_for: Duration,
    pub keep_finished_count: u64,
    pub max_payload: usize,
    pub submit_only: bool,
    pub migrate: bool,
    pub late_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: DEFAULT_NAMESPACE.to_owned(),
            workers: 64,
            queues: Vec::new(),
            only_queues: None,
            queue_capacity: None,
            durability: Durability::Always,
            replay_below: usize::MAX,
            replay_schedule: None,
            replay_timezone: None,
            lease: Duration::from_secs(10),
            store_timeout: Duration::from_secs(2),
            shutdown_timeout: Duration::from_secs(25),
            keep_finished_for: Duration::from_secs(24 * 3600),
            keep_finished_count: 100_000,
            max_payload: crate::record::DEFAULT_MAX_PAYLOAD,
            submit_only: false,
            migrate: true,
            late_after: Duration::from_secs(600),
        }
    }
}

/// Stands for "no limit", without overflowing an `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        check_namespace(&self.namespace)?;
        let problem = if self.workers == 0 && !self.submit_only {
            "workers is 0, so no task would run; give at least 1, \
             or use submit_only() for a node that only stores tasks"
        } else if self.replay_below == 0 {
            "replay_below is 0, so no stored task would ever be replayed; give at least 1"
        } else if self.lease < Duration::from_millis(100) {
            "lease is too short to be renewed in time; give at least 100 ms"
        } else if self.store_timeout < Duration::from_millis(1) {
            "store_timeout leaves the store no time to answer; give at least 1 ms"
        } else if !(4..=crate::compression::LARGEST).contains(&self.max_payload) {
            "max_payload is out of range; give between 4 bytes and 256 MiB"
        } else if self.queues.iter().any(|&(_, workers)| workers == 0) {
            "a queue has 0 workers; give at least 1, or leave it out of only_queues"
        } else if self.only_queues.as_ref().is_some_and(Vec::is_empty) && !self.submit_only {
            "only_queues is empty, so no task would run; name a queue, or use submit_only()"
        } else if self.replay_timezone.is_some() && self.replay_schedule.is_none() {
            "replay_timezone is for a replay_schedule; add one, or remove it"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }

    /// The queues that this node runs, each with its workers. `in_use` are those that tasks name.
    pub fn queues(
        &self,
        in_use: impl Iterator<Item = &'static str>,
    ) -> Result<Vec<(&'static str, usize)>, String> {
        let mut known = Vec::from_iter(in_use.chain([DEFAULT_QUEUE]));
        known.sort_by_key(|&name| (name != DEFAULT_QUEUE, name));
        known.dedup();
        let mut given = self.queues.iter().map(|it| &it.0).chain(self.only_queues.iter().flatten());
        if let Some(unknown) = given.find(|name| !known.contains(&name.as_str())) {
            return Err(format!(
                "no task of this program is in the queue {unknown:?}; its queues are {known:?}. If \
                 the task is in another crate, link that with `use that_crate as _;`"
            ));
        }
        let is_listed = |name: &str, list: &Vec<String>| list.iter().any(|other| other == name);
        known.retain(|name| {
            !self.submit_only && self.only_queues.as_ref().is_none_or(|only| is_listed(name, only))
        });
        let own = |name| self.queues.iter().rfind(|(other, _)| other == name).map(|it| it.1);
        Ok(known.into_iter().map(|name| (name, own(name).unwrap_or(self.workers))).collect())
    }

    pub fn replay_schedule(&self) -> Result<Option<Schedule>, String> {
        let zone = self.replay_timezone.as_deref().unwrap_or("UTC");
        self.replay_schedule.as_ref().map(|text| Schedule::parse(text, zone)).transpose()
    }
}
