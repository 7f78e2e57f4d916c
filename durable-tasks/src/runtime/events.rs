//! Counting what happens to tasks: for metrics, for alerts, and for the node's report.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::node::Node;
use crate::admin::Totals;
use crate::alert::AlertKind;
use crate::meters::{self, Series};
use crate::record::{KeyRule, Name, State};
use crate::registry;

/// The label of the names that have none of their own. No task can have this name.
pub(super) const OTHER_NAMES: &str = "(other)";

pub(crate) struct TaskSeries {
    pub submitted: Series,
    pub rejected: Series,
    pub replayed: Series,
    pub wait: Series,
    pub run: Series,
    refused: Series,
    succeeded: Series,
    retried: Series,
    failed: Series,
}

pub(crate) struct Events {
    /// By name and by alias, all under the label of the name.
    by_name: HashMap<&'static str, TaskSeries>,
    of_other_names: TaskSeries,
    succeeded: AtomicU64,
    retried: AtomicU64,
    failed: AtomicU64,
}

impl Events {
    pub fn new(namespace: &str) -> Self {
        let series_of = |task| {
            let series = |metric: meters::Metric| metric.series(namespace, &[("task", task)]);
            TaskSeries {
                submitted: series(meters::SUBMITTED),
                rejected: series(meters::REJECTED),
                replayed: series(meters::REPLAYED),
                wait: series(meters::WAIT),
                run: series(meters::RUN),
                refused: series(meters::REFUSED),
                succeeded: series(meters::SUCCEEDED),
                retried: series(meters::RETRIED),
                failed: series(meters::FAILED),
            }
        };
        let mut by_name = HashMap::new();
        for options in registry::entries().into_iter().map(|entry| entry.options()) {
            by_name.extend(options.names().map(|name| (name, series_of(options.name))));
        }
        let (succeeded, retried, failed) = Default::default();
        Self { by_name, of_other_names: series_of(OTHER_NAMES), succeeded, retried, failed }
    }

    pub fn of(&self, name: &str) -> &TaskSeries {
        self.by_name.get(name).unwrap_or(&self.of_other_names)
    }

    /// Prometheus sees no increase in a counter that is born as 1.
    pub fn announce(&self) {
        meters::describe();
        for it in self.by_name.values().chain([&self.of_other_names]) {
            let TaskSeries { submitted, rejected, replayed, refused, .. } = it;
            [submitted, rejected, replayed, refused, &it.succeeded, &it.retried, &it.failed]
                .into_iter()
                .for_each(|counter| counter.add(0));
        }
    }

    pub fn totals(&self) -> Totals {
        let [succeeded, retried, failed] =
            [&self.succeeded, &self.retried, &self.failed].map(|it| it.load(Ordering::Relaxed));
        Totals { succeeded, retried, failed }
    }
}

impl Node {
    pub fn count_success(&self, name: &str) {
        self.events.succeeded.fetch_add(1, Ordering::Relaxed);
        self.events.of(name).succeeded.add(1);
    }

    pub fn count_retry(&self, name: &str) {
        self.events.retried.fetch_add(1, Ordering::Relaxed);
        self.events.of(name).retried.add(1);
    }

    /// For a task that has failed for good.
    pub fn count_failure(&self, name: &Name, state: &State) {
        self.events.failed.fetch_add(1, Ordering::Relaxed);
        self.events.of(name).failed.add(1);
        self.count_for_alert(AlertKind::TasksFailed, name);
        if state.key_rule == Some(KeyRule::Ordered) {
            self.count_for_alert(AlertKind::KeysBlocked, name);
        }
    }

    pub fn count_refusal(&self, name: &Name) {
        self.events.of(name).refused.add(1);
        self.count_for_alert(AlertKind::TasksRefused, name);
    }

    fn count_for_alert(&self, kind: AlertKind, name: &Name) {
        if !self.outboxes.is_empty() {
            self.tally.add(kind, name);
        }
    }
}
