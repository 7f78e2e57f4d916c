//! One budget of workers, and what waits for it.

use std::collections::VecDeque;
use std::time::Instant;

use tokio::sync::oneshot;

use super::Seat;
use super::backlog::Backlog;
use super::pace::Pace;
use super::waiting::{self, FIRST, Waiting};
use crate::runtime::hold::Job;
use crate::runtime::settings::Settings;

/// The adaptive queue stops growing at this much payload.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub(super) struct Queue {
    pub workers: usize,
    fixed_capacity: Option<usize>,
    pub replay_below: usize,
    pub pace: Pace,

    /// Seats given out for tasks that are being written or claimed.
    pub reserved: usize,
    pub reserved_bytes: usize,
    pub waiting: Waiting,
    pub running: usize,
    /// How many of its runs await another task.
    pub lenders: usize,
    /// How many of its runs were started on such a run's worker.
    pub borrowers: usize,
    /// The priority of a stored task that its `rate` lets start now. It is claimed only when a worker
    /// is free, so one is kept for it.
    pub rate_wants: Option<i8>,
    /// The workers that such tasks are being claimed for.
    pub promised: usize,
    /// They alternate with the other tasks of their priority.
    is_a_rates_turn: bool,
    pub backlog: Backlog,
    /// Callers that wait for room, by priority and then by arrival.
    pub waiters: VecDeque<Waiter>,
}

pub(super) struct Waiter {
    pub priority: i8,
    pub bytes: usize,
    pub seat: oneshot::Sender<Seat>,
}

impl Queue {
    pub fn new(workers: usize, settings: &Settings) -> Self {
        Self {
            workers,
            fixed_capacity: settings.queue_capacity,
            replay_below: settings.replay_below,
            pace: Pace::new(Instant::now()),
            reserved: 0,
            reserved_bytes: 0,
            waiting: Waiting::default(),
            running: 0,
            lenders: 0,
            borrowers: 0,
            rate_wants: None,
            promised: 0,
            is_a_rates_turn: true,
            backlog: Backlog::default(),
            waiters: VecDeque::new(),
        }
    }

    /// A borrower whose lender is in another queue adds nothing, so this one keeps its budget.
    fn places(&self) -> usize {
        self.workers.saturating_add(self.borrowers.min(self.lenders))
    }

    pub fn free_workers(&self) -> usize {
        self.places().saturating_sub(self.running)
    }

    /// Whether every worker awaits a task that runs elsewhere, or not yet.
    pub fn is_stalled(&self) -> bool {
        self.free_workers() == 0 && self.running == self.lenders
    }

    /// Counts a job of this rank as running, if there is a worker for it.
    fn take_worker(&mut self, rank: i16) -> bool {
        let yields = |wanted: i8| {
            i16::from(wanted) > rank || i16::from(wanted) == rank && self.is_a_rates_turn
        };
        let kept = usize::from(self.rate_wants.is_some_and(yields));
        let starts = self.free_workers() > if rank == FIRST { 0 } else { kept.max(self.promised) };
        if starts {
            self.running += 1;
            self.is_a_rates_turn = rank != FIRST;
        }
        starts
    }

    /// Returns a job that is to start.
    pub fn add(&mut self, job: Job) -> Option<Job> {
        if self.waiting.jobs == 0 && self.take_worker(waiting::rank(&job.hold)) {
            return Some(job);
        }
        self.waiting.push(job);
        self.start_next()
    }

    /// If not, all its workers are at work, and one will come free or begin to wait.
    pub fn may_borrow(&self) -> bool {
        self.running.saturating_sub(self.lenders) < self.workers
    }

    pub fn start_next(&mut self) -> Option<Job> {
        let rank = self.waiting.top_rank()?;
        if self.take_worker(rank) { self.waiting.pop() } else { None }
    }

    fn used(&self) -> usize {
        self.reserved + self.waiting.jobs + self.running
    }

    pub fn size(&mut self) -> usize {
        self.places().saturating_add(match self.fixed_capacity {
            Some(capacity) => capacity,
            None if self.waiting.bytes + self.reserved_bytes >= MAX_WAITING_BYTES => 0,
            None => self.pace.queue_capacity(Instant::now()),
        })
    }

    pub fn room(&mut self) -> usize {
        self.size().saturating_sub(self.used())
    }

    /// `withheld` is room that the pool as a whole can't give.
    pub fn has_room_for_a_newcomer(&mut self, priority: i8, withheld: usize) -> bool {
        let backlog = self.backlog.at_or_above(priority);
        // While replay waits for the queue to shorten, newcomers must not keep it long.
        let replay_waits =
            backlog > 0 && self.used().saturating_sub(self.places()) >= self.replay_below;
        !replay_waits && self.room().saturating_sub(withheld) > backlog
    }
}
