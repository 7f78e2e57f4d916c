//! The series that go to the `metrics` facade. `docs/monitoring.md` lists them.

use std::cell::Cell;
use std::time::Duration;

use metrics::{IntoF64, Key, Label, Level, Metadata, Unit, with_recorder};

const ORIGIN: Metadata<'static> = Metadata::new("durable_tasks", Level::INFO, Some(module_path!()));

#[derive(Clone, Copy)]
pub(crate) struct Metric(&'static str);

macro_rules! metrics {
    ($($constant:ident: $describe:ident $name:literal, $help:literal;)*) => {
        $(pub(crate) const $constant: Metric = Metric(concat!("durable_tasks_", $name));)*

        pub(crate) fn describe() {
            let unit = |name: &str| name.ends_with("_seconds").then_some(Unit::Seconds);
            with_recorder(|it| { $(it.$describe($constant.0.into(), unit($name), $help.into());)* });
        }
    };
}

metrics! {
    SUBMITTED: describe_counter "submitted_total", "Tasks that this node accepted, duplicates aside.";
    REJECTED: describe_counter "rejected_total", "Submits that found the pool full.";
    REFUSED: describe_counter "refused_total", "Tasks that no tier took, and that were handed back.";
    REPLAYED: describe_counter "replayed_total", "Tasks that were claimed from a store.";
    SUCCEEDED: describe_counter "succeeded_total", "Tasks that succeeded.";
    RETRIED: describe_counter "retried_total", "Attempts that failed, and will be followed by another.";
    FAILED: describe_counter "failed_total", "Tasks that failed for good.";
    WAIT: describe_histogram "wait_seconds", "From when a task fell due to the start of its run.";
    RUN: describe_histogram "run_seconds", "How long a run took, however it ended.";
    COMMIT: describe_histogram "commit_seconds", "How long a batch of writes took, if it landed.";
    WORKERS: describe_gauge "pool_workers", "How many tasks a queue may run at once.";
    BUSY: describe_gauge "pool_busy", "Workers that are running a task.";
    WAITING: describe_gauge "pool_waiting", "Tasks that wait in memory for a worker.";
    BACKLOG: describe_gauge "backlog", "Pending tasks in the stores, due or not.";
    STORED: describe_gauge "stored", "Records in the stores, by status.";
    OLDEST_DUE: describe_gauge "oldest_due_age_seconds", "How long the first pending task has been due.";
    RUNNABLE: describe_gauge "runnable", "1 if this node runs tasks of this name.";
    PAUSED: describe_gauge "paused", "1 if the name is paused.";
    BROKER_BACKLOG: describe_gauge "broker_backlog", "Messages that wait in a broker.";
    TIER_UP: describe_gauge "tier_up", "1 if this node's writes reach the store or broker.";
    TIER_FULL: describe_gauge "tier_full", "1 if the store refuses new tasks for want of room.";
}

impl Metric {
    pub fn series(self, namespace: &str, labels: &[(&'static str, &str)]) -> Series {
        let labels = [("tasks_namespace", namespace)].into_iter().chain(labels.iter().copied());
        let labels = labels.map(|(name, value)| Label::new(name, value.to_owned()));
        Series(Key::from_parts(self.0, Vec::from_iter(labels)))
    }
}

/// It is looked up at each use, because a recorder may be installed late, or drop idle series.
pub(crate) struct Series(Key);

impl Series {
    pub fn add(&self, events: u64) {
        with_recorder(|it| it.register_counter(&self.0, &ORIGIN)).increment(events);
    }

    pub fn time(&self, span: Duration) {
        with_recorder(|it| it.register_histogram(&self.0, &ORIGIN)).record(span);
    }

    pub fn set(&self, value: impl IntoF64) {
        with_recorder(|it| it.register_gauge(&self.0, &ORIGIN)).set(value);
    }

    /// Sets a gauge, and says whether a recorder took it.
    pub fn set_if_heard(&self, value: f64) -> bool {
        /// The facade converts a value only if it has somewhere to put it.
        struct Watched<'a>(f64, &'a Cell<bool>);
        impl IntoF64 for Watched<'_> {
            fn into_f64(self) -> f64 {
                self.1.set(true);
                self.0
            }
        }

        let was_heard = Cell::new(false);
        self.set(Watched(value, &was_heard));
        was_heard.get()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn without_a_recorder_nothing_is_heard() {
        assert!(!super::TIER_UP.series("default", &[]).set_if_heard(1.0));
    }
}
