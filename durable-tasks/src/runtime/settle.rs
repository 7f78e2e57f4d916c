//! Storing what became of a held task, and telling those who wait for it.

use std::sync::Arc;
use std::time::Instant;

use super::hold::{Call, Hold, Storage};
use super::node::Node;
use super::results::Verdict;
use crate::chain::Landed;
use crate::lifecycle::{self, Ending, Next};
use crate::record::{State, Status, When};
use crate::store::{Insert, Lease, Outcome, Set, Write};
use crate::sync::lock;

impl Node {
    /// Ends the node's hold on a task that the pool counts as unsettled.
    pub fn settle(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending) {
        self.shutdown.note_ending(&ending);
        let jitter = if let Ending::Failed { .. } = ending { rand::random() } else { 0.5 };
        let Next { state, due } =
            lifecycle::after_run(&hold.state, hold.entry.options(), ending, jitter);

        let write = match hold.end() {
            Storage::Ended { .. } => return self.pool.forget(&hold),
            Storage::Memory if state.status == Status::Success => {
                return self.conclude(&hold, state, due);
            }
            Storage::Memory => {
                let insert = hold.call.to_insert(state.clone(), None);
                Write::Insert(Insert { due: due.unwrap_or(When::NOW), ..insert })
            }
            Storage::Leased { row, .. } => {
                Write::Set(Set { due, ..Set::new(hold.target(row), state.clone()) })
            }
        };
        let weight = hold.call.payload.len() + state.output.as_ref().map_or(0, |it| it.len());
        let node = Arc::clone(self);
        self.tier.committer.insist(write, weight, move |Landed { outcome, resent }| {
            if let Outcome::Stale = outcome {
                // Its handles will read from the store what came of it.
                if !resent {
                    let Call { id, name, key, .. } = &hold.call;
                    tracing::warn!(task = &**name, %id, key, "lease lost; this run's end is ignored");
                }
                node.pool.forget(&hold);
                node.stored_due.notify_one();
            } else {
                node.conclude(&hold, state, due);
            }
        });
    }

    fn conclude(&self, hold: &Arc<Hold>, state: State, due: Option<When>) {
        log(hold, &state, due);
        // Before the pool forgets it: the results of a task that isn't held are looked up in the
        // store, which has none for a task that only ever was in memory.
        match Verdict::of(hold.call.name.clone(), state) {
            Some(verdict) => self.results.deliver(hold.call.id, &verdict),
            None => self.stored_due.notify_one(),
        }
        self.pool.forget(hold);
    }

    /// Stores, under a lease, a task that is only in memory and is still running.
    pub fn store_running(&self, hold: &Hold) {
        let mut storage = lock(&hold.storage);
        if let Storage::Memory = *storage {
            *storage = Storage::Leased { row: None, renewed: Instant::now() };
            let lease = Lease { token: hold.token, duration: self.settings.lease };
            let insert = hold.call.to_insert(hold.state.clone(), Some(lease));
            // Queued under the lock, so that the write for the run's end comes after it.
            self.tier.committer.insist(Write::Insert(insert), hold.call.payload.len(), drop);
        }
    }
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
