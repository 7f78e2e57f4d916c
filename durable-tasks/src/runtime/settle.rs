//! Storing what became of a held task, and telling those who wait for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::future::OptionFuture;

use super::hold::{Call, Hold, Job, Storage};
use super::node::Node;
use super::results::Verdict;
use crate::chain::{Landed, Order, Placed, Tier};
use crate::flow;
use crate::lifecycle::{self, Ending, Next};
use crate::record::{Record, State, Status, When};
use crate::store::{
    Filter, Insert, Lease, Outcome, Query, Set, SlotChange, StoreError, Target, Write,
};
use crate::sync::lock;
use crate::task::Retry;

/// A run whose payload and output are larger than this keeps its worker until its end is stored,
/// so that the pool bounds the memory of those that wait for the store.
const LARGE_BYTES: usize = 8 << 10;

impl Node {
    /// Ends a run that began at `started`, and passes its worker on.
    pub fn end_run(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending, started: Instant) {
        let output = if let Ending::Succeeded(Some(output)) = &ending { output.len() } else { 0 };
        let is_large = hold.size() + output > LARGE_BYTES;
        let next = if is_large {
            self.pool.end_run_keeping_its_worker();
            lock(&hold.custody).keeps_worker_since = Some(started);
            None
        } else {
            self.pool.end_run(&hold, started)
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
        if let Some(job) = started.and_then(|started| self.pool.free_worker(hold, started)) {
            self.launch(job);
        }
    }

    fn settle(self: &Arc<Self>, hold: Arc<Hold>, ending: Ending) {
        self.shutdown.note_ending(&ending);
        let is_random = matches!(ending, Ending::Failed { .. }) && self.rehearsal.is_none();
        let jitter = if is_random { rand::random() } else { 0.5 };
        let next =
            lifecycle::after_run(&hold.current_state(), hold.entry.options(), ending, jitter);
        Settling { node: Arc::clone(self), hold, next, calls_on_failed: true }.store();
    }

    /// Stops a run whose record has the cancelling token, or that has no record.
    pub fn stop_cancelled(self: &Arc<Self>, hold: &Hold) {
        hold.cancel();
        if !hold.has_a_worker.load(Ordering::Relaxed) {
            self.carry_out(self.pool.evict(|other| std::ptr::eq(other, hold)));
        }
    }

    /// Finds out whether a write for a run was stale because of a cancel, or of a lost lease.
    pub async fn after_stale_write(self: &Arc<Self>, hold: &Hold, tier: &Tier, sent: Target) {
        if !sent.token.is_cancelling() && !lock(&hold.custody).has_ended {
            let target = Target { token: sent.token.cancelling(), ..sent };
            match tier.committer.request(Write::Renew(target, self.settings.lease), 0).await {
                Ok(Landed { outcome: Outcome::Stale, .. }) => {}
                Ok(_) => return self.stop_cancelled(hold),
                // The next renewal asks again.
                Err(_) => return,
            }
        }
        hold.lose_lease();
    }

    /// Stores, under a lease, a task that is only in memory and is still running.
    pub fn store_running(&self, hold: &Arc<Hold>) {
        let mut custody = lock(&hold.custody);
        if !matches!(custody.storage, Storage::Memory) || custody.has_ended || hold.is_cancelled() {
            return;
        }
        custody.storage = Storage::BeingInserted(None);
        drop(custody);
        let lease = Lease { token: hold.token, duration: self.settings.lease };
        let insert = hold.call.to_insert(hold.current_state(), Some(lease));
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
    calls_on_failed: bool,
}

impl Settling {
    fn store(mut self) {
        let hold = Arc::clone(&self.hold);
        let mut custody = lock(&hold.custody);
        if hold.is_cancelled() {
            self.next = self.cancellation();
        }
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

    fn cancellation(&self) -> Next {
        let state = State { progress: self.next.state.progress, ..self.hold.state.clone() };
        Next { state: lifecycle::after_cancel(&state), due: None }
    }

    fn follow_up(&self) -> Option<Box<Insert>> {
        let (Call { key, payload, .. }, options) = (&self.hold.call, self.hold.entry.options());
        flow::follow_up(options, &self.next.state, key.as_deref(), payload)
            .filter(|_| self.calls_on_failed)
    }

    fn insert(self) {
        let Self { node, hold, next: Next { state, due }, .. } = &self;
        if state.status == Status::Success {
            return self.conclude(None);
        }
        let insert = hold.call.to_insert(state.clone(), None);
        let order = if state.fits_a_message() { Order::StoresFirst } else { Order::StoresOnly };
        let following = self.follow_up().map(|it| node.chain.insist(*it, Order::StoresOnly));
        let inserting =
            node.chain.insist(Insert { due: due.unwrap_or(When::NOW), ..insert }, order);
        if let Some(first) = node.chain.stores.first() {
            self.note_if_failed(first);
        }
        node.services.clone().spawn(async move {
            // First, so that no failure is on record without it.
            if let Some(Err(error)) = OptionFuture::from(following).await {
                self.log_skipped_on_failed(&error);
            }
            match inserting.await {
                Ok(Placed { tier, .. }) => self.conclude(Some(&tier)),
                Err(error) => self.failing_for("it", &error).conclude(None),
            }
        });
    }

    fn set(self, tier: &Arc<Tier>, row: Option<i64>) {
        let Next { state, due } = &self.next;
        let mut target = self.hold.target(row);
        target.token = match state.status {
            Status::Cancelled => self.hold.token.cancelling(),
            _ => self.hold.token,
        };
        let write = Write::Set(Set {
            due: *due,
            slot: if self.hold.is_in_slot { flow::slot_change(state) } else { SlotChange::Keep },
            follow_up: self.follow_up(),
            ..Set::new(target, state.clone())
        });
        self.note_if_failed(tier);
        let (answering, weight) = (Arc::clone(tier), self.hold.call.payload.len() + write.size());
        tier.committer.insist(write, weight, move |landed| self.land(answering, row, landed));
    }

    fn note_if_failed(&self, tier: &Tier) {
        if self.next.state.status == Status::Failed {
            self.node.note_dead_letter(tier, self.hold.call.id);
        }
    }

    fn land(self, tier: Arc<Tier>, row: Option<i64>, Landed { outcome, resent }: Landed) {
        match outcome {
            Outcome::Refused(error) if self.next.state.output.is_some() => {
                self.failing_for("its output", &error).store();
            }
            Outcome::Refused(error) if self.follow_up().is_some() => {
                self.log_skipped_on_failed(&error);
                Self { calls_on_failed: false, ..self }.store();
            }
            Outcome::Stale if resent => drop(tokio::spawn(async move {
                if self.shows_in(&tier).await {
                    self.conclude(Some(&tier))
                } else {
                    self.after_stale(&tier, row)
                }
            })),
            Outcome::Stale | Outcome::Refused(_) => self.after_stale(&tier, row),
            _ => self.conclude(Some(&tier)),
        }
    }

    /// The task may have been cancelled since its last renewal, which outranks how the run ended.
    fn after_stale(self, tier: &Arc<Tier>, row: Option<i64>) {
        if self.next.state.status != Status::Cancelled {
            return Self { next: self.cancellation(), ..self }.set(tier, row);
        }
        let Call { id, name, key, .. } = &self.hold.call;
        tracing::warn!(task = &**name, %id, key, "lease lost; this run's end is ignored");
        // Its handles will read from the store what came of it.
        tier.stored_due.notify_one();
        self.let_go();
    }

    fn log_skipped_on_failed(&self, error: &StoreError) {
        let Call { id, name, key, .. } = &self.hold.call;
        tracing::error!(task = &**name, %id, key, %error, "on_failed can't be stored, and isn't called");
    }

    fn failing_for(self, what: &str, error: &StoreError) -> Self {
        let reason = format!("{what} can't be stored: {error}");
        let ending = Ending::Failed { reason, retry: Retry::Never };
        let (state, options) = (self.hold.current_state(), self.hold.entry.options());
        let next = lifecycle::after_run(&state, options, ending, 0.5);
        Self { next, ..self }
    }

    /// Tells a write that is stale because its first sending landed from one that is too late.
    async fn shows_in(&self, tier: &Tier) -> bool {
        let found = tier.find(Query::new(Filter::Ids(vec![self.hold.call.id]), 1), 0).await;
        let is_ours = |Record { token, state, .. }: &Record| {
            (token.cancelling(), state.status)
                == (self.hold.token.cancelling(), self.next.state.status)
        };
        found.is_ok_and(|page| page.records.iter().any(is_ours))
    }

    /// The result comes before the pool forgets the task: that of one that isn't held is looked up
    /// in the store, which has none for a task that only ever was in memory.
    fn conclude(self, tier: Option<&Tier>) {
        let Self { node, hold, next: Next { state, due }, .. } = &self;
        let (name, options) = (&hold.call.name, hold.entry.options());
        log(hold, state, *due);
        match state.status {
            Status::Success => node.count_success(name),
            Status::Failed => node.count_failure(name, state),
            Status::Pending if state.failures > hold.state.failures => node.count_retry(name),
            _ => {}
        }
        if let Some(rehearsal) = &node.rehearsal {
            rehearsal.note_end(name, &hold.state, state, due.is_some());
            if let Some(missing) = hold.entry.missing_state(&node.states) {
                *lock(&rehearsal.missing_state) = Some(missing);
            }
        }
        let verdict = Verdict::of(name.clone(), state.clone());
        match tier {
            // Another task may have been waiting for this one's key or place.
            Some(tier) if options.waits_its_turn() => tier.ask_for_survey(),
            Some(tier) if verdict.is_none() || state.status == Status::Failed => {
                tier.stored_due.notify_one();
            }
            _ => {}
        }
        verdict.iter().for_each(|verdict| node.results.deliver(hold.call.id, verdict));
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
        (Status::Cancelled, _) => tracing::info!(task, %id, key, attempt, "task cancelled"),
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
