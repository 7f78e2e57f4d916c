//! Storing what became of a held task, and telling those who wait for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::hold::{Call, Hold, Job, Storage};
use super::node::Node;
use super::results::Verdict;
use crate::chain::Landed;
use crate::lifecycle::{self, Ending, Next};
use crate::record::{Record, State, Status, When};
use crate::store::{Filter, Insert, Lease, Outcome, Query, Set, Write};
use crate::sync::lock;

/// A run whose payload and output are larger than this keeps its worker until its end is stored,
/// so that the pool bounds the memory of those that wait for the store.
const LARGE_BYTES: usize = 8 << 10;

impl Node {
    /// Ends a run that began at `started`, and passes its worker on.
    pub fn end_run(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending, started: Instant) {
        let is_large = weight(&hold, &ending) > LARGE_BYTES;
        self.pool.end_run();
        let next = if is_large { None } else { self.pool.free_worker(started) };
        self.settle(hold, ending, move |node, hold| {
            let next = if is_large { node.pool.free_worker(started) } else { None };
            node.pool.forget(hold);
            next.into_iter().for_each(|job| node.launch(job));
        });
        next.into_iter().for_each(|job| self.launch(job));
    }

    /// Gives back a task that the pool has taken out of its queue.
    pub fn release(self: &Arc<Self>, job: Job) {
        self.settle(job.hold, Ending::Released, |node, hold| node.pool.forget(hold));
    }

    fn settle(
        self: &Arc<Self>,
        hold: Arc<Hold>,
        ending: Ending,
        let_go: impl FnOnce(&Arc<Self>, &Arc<Hold>) + Send + 'static,
    ) {
        let weight = weight(&hold, &ending);
        self.shutdown.note_ending(&ending);
        let jitter = if let Ending::Failed { .. } = ending { rand::random() } else { 0.5 };
        let Next { state, due } =
            lifecycle::after_run(&hold.state, hold.entry.options(), ending, jitter);

        let set = |row| Write::Set(Set { due, ..Set::new(hold.target(row), state.clone()) });
        let write = match hold.end() {
            Storage::Lost => return let_go(self, &hold),
            Storage::Memory if state.status == Status::Success => {
                self.conclude(&hold, state, due);
                return let_go(self, &hold);
            }
            Storage::Memory => {
                let insert = hold.call.to_insert(state.clone(), None);
                Write::Insert(Insert { due: due.unwrap_or(When::NOW), ..insert })
            }
            Storage::BeingInserted => set(None),
            Storage::Leased { row, .. } => set(row),
        };
        let node = Arc::clone(self);
        self.tier.committer.insist(write, weight, move |Landed { outcome, resent }| {
            let finish = move |node: &Arc<Self>, hold: &Arc<Hold>, state, landed| {
                if landed {
                    node.conclude(hold, state, due);
                } else {
                    // Its handles will read from the store what came of it.
                    node.stored_due.notify_one();
                }
                let_go(node, hold);
            };
            match outcome {
                Outcome::Stale if resent => drop(tokio::spawn(async move {
                    let landed = node.store_shows(&hold, state.status).await;
                    finish(&node, &hold, state, landed);
                })),
                Outcome::Stale => {
                    let Call { id, name, key, .. } = &hold.call;
                    tracing::warn!(task = &**name, %id, key, "lease lost; this run's end is ignored");
                    finish(&node, &hold, state, false);
                }
                _ => finish(&node, &hold, state, true),
            }
        });
    }

    /// Tells a write that is stale because its first sending landed from one that is too late.
    async fn store_shows(&self, hold: &Hold, status: Status) -> bool {
        let found = self.tier.find(Query::new(Filter::Ids(vec![hold.call.id]), 1)).await;
        let is_ours = |record: &Record| record.token == hold.token && record.state.status == status;
        found.is_ok_and(|page| page.records.iter().any(is_ours))
    }

    /// It comes before the pool forgets the task: the result of one that isn't held is looked up in
    /// the store, which has none for a task that only ever was in memory.
    fn conclude(&self, hold: &Hold, state: State, due: Option<When>) {
        log(hold, &state, due);
        match Verdict::of(hold.call.name.clone(), state) {
            Some(verdict) => self.results.deliver(hold.call.id, &verdict),
            None => self.stored_due.notify_one(),
        }
    }

    /// Stores, under a lease, a task that is only in memory and is still running.
    pub fn store_running(&self, hold: &Arc<Hold>) {
        let mut storage = lock(&hold.storage);
        if matches!(*storage, Storage::Memory) && !hold.ending.load(Ordering::Relaxed) {
            *storage = Storage::BeingInserted;
            let (inserted, renewed) = (Arc::clone(hold), Instant::now());
            let landed = move |_| *lock(&inserted.storage) = Storage::Leased { row: None, renewed };
            let lease = Lease { token: hold.token, duration: self.settings.lease };
            let insert = hold.call.to_insert(hold.state.clone(), Some(lease));
            // Queued under the lock, so that the write for the run's end comes after it.
            self.tier.committer.insist(Write::Insert(insert), hold.call.payload.len(), landed);
        }
    }
}

fn weight(hold: &Hold, ending: &Ending) -> usize {
    let output = if let Ending::Succeeded(Some(output)) = ending { output.len() } else { 0 };
    hold.call.payload.len() + output
}

fn log(hold: &Hold, state: &State, due: Option<When>) {
    let Call { id, name, key, .. } = &hold.call;
    let (task, attempt, error) = (&**name, hold.attempt(), state.last_error.as_deref());
    match (state.status, due) {
        (Status::Success, _) => tracing::debug!(task, %id, key, attempt, "task succeeded"),
        (Status::Failed, _) => {
            tracing::error!(task, %id, key, attempt, error, "task failed for good")
        }
        (_, Some(When::After(wait))) if state.failures > hold.state.failures => {
            tracing::warn!(task, %id, key, attempt, error, ?wait, "task failed; it will be retried");
        }
        (_, Some(_)) => tracing::debug!(task, %id, key, attempt, "task snoozed"),
        (_, None) => tracing::debug!(task, %id, key, "task given back to the store"),
    }
}
