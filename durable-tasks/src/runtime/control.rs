//! The calls by which a runtime looks at stored tasks and changes them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Runtime;
use super::hold::{Hold, Storage};
use super::node::Node;
use super::pool::Books;
use crate::admin::{
    self, Action, Admin, Change, Selection, Selector, Stats, TaskFilter, TaskPage, TaskRecord,
};
use crate::chain::Tier;
use crate::error::Error;
use crate::flow::DEFAULT_QUEUE;
use crate::record::{Record, Status, TaskId};
use crate::sync::lock;

impl Runtime {
    /// The controls of this node's stores, through its own connections, as the dashboard needs
    /// them. It counts as a handle to the runtime, and fails once that has shut down. It doesn't
    /// reach the tasks that are only in memory.
    #[must_use]
    pub fn admin(&self) -> Admin {
        Admin::new(Arc::clone(&self.node.chain), &self.node.settings.namespace, self.clone())
    }

    /// The stored record of a task, or `None` if no store has one, as while it is in a broker.
    ///
    /// # Errors
    ///
    /// If a store that may have it can't be read, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn get(&self, id: TaskId) -> Result<Option<TaskRecord>, Error> {
        let finding = |node: Arc<Node>| async move { Ok(node.chain.record(id).await?) };
        let found = self.node.on_services(finding).await?;
        Ok(found.map(|record| TaskRecord::new(record, self.node.settings.max_payload)))
    }

    /// One page of the stored tasks that match.
    ///
    /// # Errors
    ///
    /// If a store can't be read, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn list(&self, filter: TaskFilter) -> Result<TaskPage, Error> {
        let listing = |node: Arc<Node>| async move {
            Ok(admin::list(&node.chain, &filter, node.settings.max_payload).await?)
        };
        self.node.on_services(listing).await
    }

    /// Counts the tasks of this namespace, in every store and broker that answers. A SQL store reads
    /// an entry for each, and gets up to a minute for that while it answers other reads.
    ///
    /// # Errors
    ///
    /// If no store can be read, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn stats(&self) -> Result<Stats, Error> {
        let counting = |node: Arc<Node>| async move { Ok(node.chain.counts().await?) };
        Ok(Stats::new(self.node.on_services(counting).await?))
    }

    /// Runs a failed task again, now, or all that a filter matches. Each keeps its count of attempts,
    /// so one that had spent them all gets one more. Its handles on this node wait for the new result.
    ///
    /// # Errors
    ///
    /// If a store can't be reached, or the runtime has shut down. For an id, also if there is no
    /// such task, it isn't failed, or it is `unique` and another task has its key now.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn retry<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Retry, tasks).await
    }

    /// Ends the delay or backoff of a pending task, or of all that a filter matches. It still waits
    /// for its key, its limits and a pause.
    ///
    /// # Errors
    ///
    /// If a store can't be reached, or the runtime has shut down. For an id, also if there is no
    /// such task, or it isn't pending.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn run_now<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::RunNow, tasks).await
    }

    /// Withdraws a pending, running or failed task, or all that a filter matches.
    ///
    /// A running task is stopped within about 3 s, on whichever node has it, and the call waits up to
    /// 5 s for that. Until it has stopped, it is `Running` and keeps its key. However its run then
    /// ends, it becomes `Cancelled`.
    ///
    /// # Errors
    ///
    /// If a store can't be reached, or the runtime has shut down. For an id, also if no store has
    /// such a task, or it has succeeded.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn cancel<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Cancel, tasks).await
    }

    /// Removes the record of a task that isn't running, or of all such that a filter matches.
    ///
    /// # Errors
    ///
    /// If a store can't be reached, or the runtime has shut down. For an id, also if there is no
    /// such task, or it is running.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn delete<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Delete, tasks).await
    }

    /// Starts no more tasks of this name, on any node, until [`resume`](Self::resume). They are still
    /// accepted, and runs that are under way go on.
    ///
    /// The pause is stored, so it outlasts restarts. The call takes over half a second, in which
    /// every node that is in touch with the first store hears of it.
    ///
    /// # Errors
    ///
    /// If no task can have that name, the first store can't be reached, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn pause(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set_paused(name.as_ref().to_owned(), true).await
    }

    /// Ends a [`pause`](Self::pause).
    ///
    /// # Errors
    ///
    /// As there.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the change goes ahead even if it is dropped.
    pub async fn resume(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set_paused(name.as_ref().to_owned(), false).await
    }

    /// The names that are paused, in order.
    ///
    /// # Errors
    ///
    /// If the first store can't be read, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn paused(&self) -> Result<Vec<String>, Error> {
        self.node.on_services(|node| async move { admin::paused(&node.chain).await }).await
    }

    /// Changes the number of workers in this node's default queue. With fewer, no run is stopped:
    /// the next starts once enough have ended.
    ///
    /// # Errors
    ///
    /// If the number is 0, or this node doesn't run that queue.
    pub fn resize(&self, workers: usize) -> Result<(), Error> {
        self.resize_queue(DEFAULT_QUEUE, workers)
    }

    /// The same for any queue.
    ///
    /// # Errors
    ///
    /// As for [`resize`](Self::resize).
    pub fn resize_queue(&self, name: &str, workers: usize) -> Result<(), Error> {
        let pool = &self.node.pool;
        let Some(queue) = pool.queue_named(name) else {
            let own = &pool.queues;
            return Err(Error::Invalid(format!(
                "this node has no queue {name:?}; it runs {own:?}"
            )));
        };
        if workers == 0 {
            return Err(Error::Invalid(
                "a queue needs at least 1 worker; to stop work, pause it".into(),
            ));
        }
        tracing::info!(queue = name, workers, "resized");
        self.node.carry_out(pool.resize(queue, workers));
        Ok(())
    }

    async fn change<S: Selector>(&self, action: Action, tasks: S) -> Result<S::Output, Error> {
        let selection = tasks.into_selection();
        self.node.on_services(|node| node.change(action, selection)).await.map(S::output)
    }

    async fn set_paused(&self, name: String, paused: bool) -> Result<(), Error> {
        let setting = |node: Arc<Node>| async move {
            admin::set_paused(&node.chain, &name, paused).await?;
            node.survey(node.chain.first_store()?).await?;
            if paused && node.rehearsal.is_none() {
                tokio::time::sleep(admin::HEARD_WITHIN).await;
            }
            Ok(())
        };
        self.node.on_services(setting).await
    }
}

impl admin::Owner for Runtime {
    fn services(&self) -> Option<&tokio::runtime::Handle> {
        Some(&self.node.services)
    }

    fn note_change(&self, action: Action, store: &Tier, record: &Record) {
        self.node.note_change(action, store, record);
    }
}

impl Node {
    fn note_change(self: &Arc<Self>, action: Action, store: &Tier, record: &Record) {
        let hold = self.pool.read(|books| books.hold(record.id).cloned());
        match (action, hold.filter(|hold| hold.token == record.token)) {
            (Action::Retry, _) => self.results.reopen(record.id),
            (Action::Cancel, Some(hold)) if record.state.status == Status::Running => {
                self.stop_cancelled(&hold);
            }
            _ => {}
        }
        store.ask_for_survey();
    }

    async fn change(
        self: Arc<Self>,
        action: Action,
        mut selection: Selection,
    ) -> Result<u64, Error> {
        let unstored =
            if action == Action::Cancel { self.cancel_unstored(&selection).await } else { 0 };
        match &mut selection {
            Selection::One(_) if unstored > 0 => return Ok(1),
            Selection::One(_) => {}
            Selection::Many(filter) => filter.limit = filter.limit.map(|limit| limit - unstored),
        }
        let on_change = |tier: &Tier, record: &Record| self.note_change(action, tier, record);
        let change = Change { chain: &self.chain, action, on_change: &on_change };
        Ok(unstored as u64 + change.make(selection).await?)
    }

    /// Under `OnOverflow`, a task in the pool has no record, and only this node can cancel it.
    async fn cancel_unstored(self: &Arc<Self>, selection: &Selection) -> usize {
        let (mut holds, limit) = match selection {
            Selection::One(id) => (Vec::from_iter(self.pool.read(|it| it.hold(*id).cloned())), 1),
            Selection::Many(filter) => {
                let mut holds = self.pool.read(Books::holds);
                holds.retain(|it| {
                    filter.covers(&it.call.name, it.call.key.as_deref(), Status::Running)
                });
                (holds, filter.limit.unwrap_or(usize::MAX))
            }
        };
        let cancel = |hold: &Arc<Hold>| {
            let custody = lock(&hold.custody);
            let is_unstored = matches!(custody.storage, Storage::Memory) && !custody.has_ended;
            is_unstored.then(|| hold.cancel()).is_some()
        };
        holds = holds.into_iter().filter(cancel).take(limit).collect();
        if !holds.is_empty() {
            self.carry_out(self.pool.evict(Hold::is_cancelled));
        }
        let (started, is_held) = (Instant::now(), |it: &Arc<Hold>| {
            self.pool.read(|books| books.hold(it.call.id).is_some())
        });
        while holds.iter().any(is_held) && started.elapsed() < admin::PATIENCE {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        holds.len()
    }
}
