//! What the node holds, across its queues.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::Moves;
use super::loans::{Lender, RunId};
use super::queue::Queue;
use crate::record::TaskId;
use crate::runtime::hold::{Hold, Job};

/// A worker is free as soon as its run ends. Past this many runs whose ends the store hasn't
/// taken yet, each uses up room, so that an outage can't pile them up.
const MAX_UNSETTLED: usize = 4000;

#[derive(Default)]
pub(crate) struct Books {
    pub(super) queues: Vec<Queue>,
    /// Tasks that have left the queue or their worker, and whose next state isn't stored yet.
    pub unsettled: usize,
    pub(super) held: HashMap<TaskId, Arc<Hold>>,
    /// Goes up with each task that comes in, so that an unchanged value proves a quiet spell.
    pub arrivals: u64,
    pub(super) being_spilled: usize,
    pub(super) lenders: HashMap<RunId, Lender>,

    suspects: usize,
    /// While a task that must run alone is held, nothing else comes in.
    pub(super) isolating: Option<RunId>,
    pub(super) waiting_to_run_alone: Option<Job>,
    pub closed: bool,
}

impl Books {
    pub(super) fn new(queues: Vec<Queue>) -> Self {
        Self { queues, ..Self::default() }
    }

    pub fn running(&self) -> usize {
        self.queues.iter().map(|queue| queue.running).sum()
    }

    pub fn reserved(&self) -> usize {
        self.queues.iter().map(|queue| queue.reserved).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.reserved() + self.running() + self.unsettled + self.being_spilled == 0
            && self.waiting_to_run_alone.is_none()
    }

    pub fn hold(&self, id: TaskId) -> Option<&Arc<Hold>> {
        self.held.get(&id)
    }

    pub fn holds(&self) -> Vec<Arc<Hold>> {
        self.held.values().cloned().collect()
    }

    pub fn is_stalled(&self, queue: usize) -> bool {
        self.queues[queue].is_stalled()
    }

    pub fn has_a_suspect(&self) -> bool {
        self.suspects > 0
    }

    /// Gives a worker to the task that must run alone, once all else has left the node.
    pub fn start_alone(&mut self) -> Option<Job> {
        let quiet = self.reserved() + self.running() + self.unsettled == 0;
        let job = self.waiting_to_run_alone.take_if(|_| quiet);
        job.inspect(|job| self.queues[job.hold.queue].running += 1)
    }

    /// How much of any queue's room can't be given out.
    pub(super) fn withheld(&self) -> usize {
        if self.closed || self.isolating.is_some() {
            return usize::MAX;
        }
        self.unsettled.saturating_sub(MAX_UNSETTLED)
    }

    pub(super) fn free_worker(&mut self, hold: &Hold, started: Instant) -> Option<Job> {
        self.end_loans_of(hold);
        let queue = &mut self.queues[hold.queue];
        queue.pace.note_run(started, Instant::now());
        queue.running -= 1;
        queue.start_next()
    }

    pub(super) fn evict(&mut self, goes: impl Fn(&Job) -> bool) -> Vec<Job> {
        let gone = Vec::from_iter(self.queues.iter_mut().flat_map(|it| it.waiting.extract(&goes)));
        self.unsettled += gone.len();
        gone
    }

    /// The same, and the job that waits to run alone too.
    pub(super) fn evict_any(&mut self, goes: impl Fn(&Job) -> bool) -> Vec<Job> {
        let alone = self.waiting_to_run_alone.take_if(|job| goes(job));
        self.unsettled += usize::from(alone.is_some());
        self.evict(goes).into_iter().chain(alone).collect()
    }

    /// Returns an earlier hold on the same task.
    pub(super) fn take_in(
        &mut self,
        job: Job,
        lender: Option<RunId>,
        moves: &mut Moves,
    ) -> Option<Arc<Hold>> {
        let hold = &job.hold;
        self.arrivals += 1;
        self.suspects += usize::from(hold.is_suspect());
        let replaced = self.held.insert(hold.call.id, Arc::clone(hold));

        if lender.or_else(|| self.lender_for(hold)).is_some_and(|it| self.make_loan(it, hold)) {
            moves.start.push(job);
        } else if self.closed || self.isolating.is_some() {
            self.unsettled += 1;
            moves.give_back.push(job);
        } else if hold.must_run_alone() {
            self.isolating = Some(RunId::of(hold));
            self.waiting_to_run_alone = Some(job);
            moves.give_back.extend(self.evict(|_| true));
        } else {
            moves.start.extend(self.queues[hold.queue].add(job));
        }
        replaced
    }

    pub(super) fn forget(&mut self, hold: &Arc<Hold>) {
        self.unsettled -= 1;
        // This node may have claimed the task again since.
        if self.hold(hold.call.id).is_some_and(|held| Arc::ptr_eq(held, hold)) {
            self.held.remove(&hold.call.id);
        }
        self.suspects -= usize::from(hold.is_suspect());
        self.isolating.take_if(|alone| *alone == RunId::of(hold));
    }
}
