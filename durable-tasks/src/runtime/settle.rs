//! Storing what became of a held task, and telling those who wait for it.

use std::sync::Arc;
use std::time::Instant;

use super::hold::{Call, Hold, Job, Storage};
use super::node::Node;
use super::results::Verdict;
use crate::alert::AlertKind;
use crate::chain::{Landed, Order, Placed, Tier};
use crate::lifecycle::{self, Ending, Next};
use crate::record::{Record, State, Status, When};
use crate::store::{Filter, Insert, Lease, Outcome, Query, Set, StoreError, Write};
use crate::sync::lock;
use crate::task::Retry;

/// A run whose payload and output are larger than this keeps its worker until its end is stored,
/// so that the pool bounds the memory of those that wait for the store.
const LARGE_BYTES: usize = 8 << 10;

impl Node {
    /// Ends a run that began at `started`, and passes its worker on.
    pub fn end_run(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending, started: Instant) {
        let output = if let Ending::Succeeded(Some(output)) = &ending { output.len() } else { 0 };
        let is_large = hold.call.payload.len() + output > LARGE_BYTES;
        let next = if is_large {
            self.pool.end_run_keeping_its_worker();
            lock(&hold.custody).keeps_worker_since = Some(started);
            None
        } else {
            self.pool.end_run(started)
        };
        self.settle(hold, ending);
        next.into_iter().for_each(|job| self.launch(job));
    }

    /// Gives back a task that the pool has taken out of its queue.
    pub fn release(self: &Arc<Self>, job: Job) {
        self.settle(job.hold, Ending::Released);
    }

    /// Passes on the worker that a large run has kept, if it has.
    pub fn free_kept_worker(self: &Arc<Self>, hold: &Hold) {
        let started = lock(&hold.custody).keeps_worker_since.take();
        if let Some(job) = started.and_then(|started| self.pool.free_worker(started)) {
            self.launch(job);
        }
    }

    fn settle(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending) {
        self.shutdown.note_ending(&ending);
        let jitter = if let Ending::Failed { .. } = ending { rand::random() } else { 0.5 };
        let next = lifecycle::after_run(&hold.state, hold.entry.options(), ending, jitter);
        Settling { node: Arc::clone(self), hold, next }.store();
    }

    /// Stores, under a lease, a task that is only in memory and is still running.
    pub fn store_running(&self, hold: &Arc<Hold>) {
        let mut custody = lock(&hold.custody);
        if !matches!(custody.storage, Storage::Memory) || custody.has_ended {
            return;
        }
        custody.storage = Storage::BeingInserted(None);
        drop(custody);
        let lease = Lease { token: hold.token, duration: self.settings.lease };
        let insert = hold.call.to_insert(hold.state.clone(), Some(lease));
        let (inserting, hold) = (self.chain.insist(insert, Order::StoresOnly), Arc::clone(hold));
        self.services.spawn(async move {
            let storage =
                inserting.await.map_or(Storage::Memory, |Placed { tier, sent_at, .. }| {
                    Storage::Leased { tier, row: None, renewed: sent_at }
                });
            let before = std::mem::replace(&mut lock(&hold.custody).storage, storage);
            if let Storage::BeingInserted(Some(settling)) = before {
                settling.store();
            }
        });
    }
}

/// A task's next state, on its way to the store that gave the lease.
pub(crate) struct Settling {
    node: Arc<Node>,
    hold: Arc<Hold>,
    next: Next,
}

impl Settling {
    fn store(self) {
        let hold = Arc::clone(&self.hold);
        let mut custody = lock(&hold.custody);
        // Its lease is still renewed, because the write may have to wait.
        custody.has_ended = true;
        match &mut custody.storage {
            Storage::BeingInserted(then) => *then = Some(Box::new(self)),
            Storage::Leased { tier, row, .. } => {
                let (tier, row) = (Arc::clone(tier), *row);
                drop(custody);
                self.set(&tier, row);
            }
            Storage::Memory => {
                drop(custody);
                self.insert();
            }
            Storage::Lost => {
                drop(custody);
                self.let_go();
            }
        }
    }

    fn insert(self) {
        let Self { node, hold, next: Next { state, due } } = &self;
        if state.status == Status::Success {
            return self.conclude(None);
        }
        let insert = hold.call.to_insert(state.clone(), None);
        // A message has no room for what became of earlier attempts.
        let order = if *state == State::default() { Order::StoresFirst } else { Order::StoresOnly };
        let inserting =
            node.chain.insist(Insert { due: due.unwrap_or(When::NOW), ..insert }, order);
        if let Some(first) = node.chain.stores.first() {
            self.note_if_failed(first);
        }
        node.services.clone().spawn(async move {
            match inserting.await {
                Ok(Placed { tier, .. }) => self.conclude(Some(&tier)),
                Err(error) => self.failing_for("it", &error).conclude(None),
            }
        });
    }

    fn set(self, tier: &Arc<Tier>, row: Option<i64>) {
        let Next { state, due } = &self.next;
        let weight = self.hold.call.payload.len() + state.output.as_ref().map_or(0, |it| it.len());
        let set = Set { due: *due, ..Set::new(self.hold.target(row), state.clone()) };
        self.note_if_failed(tier);
        let answering = Arc::clone(tier);
        tier.committer.insist(Write::Set(set), weight, move |landed| self.land(answering, landed));
    }

    fn note_if_failed(&self, tier: &Tier) {
        if self.next.state.status == Status::Failed {
            self.node.note_dead_letter(tier, self.hold.call.id);
        }
    }

    fn land(self, tier: Arc<Tier>, Landed { outcome, resent }: Landed) {
        match outcome {
            Outcome::Refused(error) if self.next.state.output.is_some() => {
                self.failing_for("its output", &error).store();
            }
            Outcome::Stale if resent => drop(tokio::spawn(async move {
                if self.shows_in(&tier).await {
                    self.conclude(Some(&tier))
                } else {
                    self.give_up(&tier)
                }
            })),
            Outcome::Stale | Outcome::Refused(_) => {
                let Call { id, name, key, .. } = &self.hold.call;
                tracing::warn!(task = &**name, %id, key, "lease lost; this run's end is ignored");
                self.give_up(&tier);
            }
            _ => self.conclude(Some(&tier)),
        }
    }

    fn failing_for(self, what: &str, error: &StoreError) -> Self {
        let reason = format!("{what} can't be stored: {error}");
        let ending = Ending::Failed { reason, retry: Retry::Never };
        let next = lifecycle::after_run(&self.hold.state, self.hold.entry.options(), ending, 0.5);
        Self { next, ..self }
    }

    /// Tells a write that is stale because its first sending landed from one that is too late.
    async fn shows_in(&self, tier: &Tier) -> bool {
        let found = tier.find(Query::new(Filter::Ids(vec![self.hold.call.id]), 1), 0).await;
        let is_ours = |Record { token, state, .. }: &Record| {
            (*token, state.status) == (self.hold.token, self.next.state.status)
        };
        found.is_ok_and(|page| page.records.iter().any(is_ours))
    }

    /// The result comes before the pool forgets the task: that of one that isn't held is looked up
    /// in the store, which has none for a task that only ever was in memory.
    fn conclude(self, tier: Option<&Tier>) {
        let Self { node, hold, next: Next { state, due } } = &self;
        log(hold, state, *due);
        if state.status == Status::Failed {
            node.count_for_alert(AlertKind::TasksFailed, &hold.call.name);
        }
        match (Verdict::of(hold.call.name.clone(), state.clone()), tier) {
            (Some(verdict), _) => node.results.deliver(hold.call.id, &verdict),
            (None, Some(tier)) => tier.stored_due.notify_one(),
            (None, None) => {}
        }
        self.let_go();
    }

    /// Its handles will read from the store what came of it.
    fn give_up(self, tier: &Tier) {
        tier.stored_due.notify_one();
        self.let_go();
    }

    fn let_go(self) {
        self.node.free_kept_worker(&self.hold);
        self.node.pool.forget(&self.hold);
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
