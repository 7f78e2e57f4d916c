//! The numbers that a runtime works by, their defaults and their limits.

use std::time::Duration;

/// When a task is written to the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Durability {
    /// Before `submit` returns. An accepted task survives a crash.
    #[default]
    Always,
    /// Only when it is rejected, delayed, given an id, retried, failed or caught by shutdown.
    /// A crash loses the tasks that are in memory.
    OnOverflow,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub namespace: String,
    pub workers: usize,
    /// `None` adapts to the work.
    pub queue_capacity: Option<usize>,
    pub durability: Durability,
    pub replay_below: usize,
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
            namespace: "default".to_owned(),
            workers: 64,
            queue_capacity: None,
            durability: Durability::Always,
            replay_below: usize::MAX,
            lease: Duration::from_secs(10),
            store_timeout: Duration::from_secs(2),
            shutdown_timeout: Duration::from_secs(25),
            keep_finished_for: Duration::from_secs(24 * 3600),
            keep_finished_count: 100_000,
            max_payload: 8 << 20,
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
        let namespace = &self.namespace;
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
        } else if namespace.is_empty() || namespace.len() > 128 {
            "the namespace is empty or too long; give 1 to 128 bytes"
        } else if namespace.contains(char::is_control) || namespace.trim() != namespace {
            "the namespace has a control character, or a space at one end; remove it"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}
