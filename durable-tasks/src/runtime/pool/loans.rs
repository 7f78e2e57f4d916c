//! A run that awaits another task's result lends that task its worker, one task at a time.
//!
//! A borrower counts as part of its lender, so it starts even during a shutdown, or beside a task
//! that must run alone. Otherwise that lender could never end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Books, Pool, Seat};
use crate::record::TaskId;
use crate::runtime::hold::{Hold, Job};
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RunId(TaskId, i64);

impl RunId {
    pub(super) fn of(hold: &Hold) -> Self {
        Self(hold.call.id, hold.token.0)
    }
}

pub(super) struct Lender {
    hold: Arc<Hold>,
    /// With the number of futures that await each. Ids sort oldest first.
    awaited: BTreeMap<TaskId, usize>,
    /// The borrower, and its queue.
    loan: Option<(RunId, usize)>,
}

/// A run counts as awaiting a task for as long as this lives.
pub(crate) struct Wait {
    pool: Arc<Pool>,
    lender: RunId,
    awaited: TaskId,
}

impl Pool {
    /// `None` unless the run is under way on this node. The job, if there is one, is to start.
    pub fn begin_wait(
        self: &Arc<Self>,
        run: &Arc<Hold>,
        awaited: TaskId,
    ) -> Option<(Wait, Option<Job>)> {
        let (mut books, lender) = (lock(&self.books), RunId::of(run));
        if !books.hold(run.call.id).is_some_and(|held| Arc::ptr_eq(held, run))
            || !run.has_a_worker.load(Ordering::Relaxed)
        {
            return None;
        }
        let Books { lenders, queues, .. } = &mut *books;
        let entry = lenders.entry(lender).or_insert_with(|| {
            queues[run.queue].lenders += 1;
            Lender { hold: Arc::clone(run), awaited: BTreeMap::new(), loan: None }
        });
        *entry.awaited.entry(awaited).or_default() += 1;
        let job = books.lend_to_queued(lender, awaited);
        drop(books);
        self.may_lend.notify_one();
        Some((Wait { pool: Arc::clone(self), lender, awaited }, job))
    }

    /// The runs that have a worker to lend, each with what it awaits.
    pub fn free_lenders(&self) -> Vec<(RunId, Vec<TaskId>)> {
        let books = lock(&self.books);
        let free = books.lenders.iter().filter(|(_, lender)| lender.loan.is_none());
        free.map(|(&run, lender)| (run, lender.awaited.keys().copied().collect())).collect()
    }

    /// The first of these tasks that waits in memory, if it can now start.
    pub fn lend(&self, lender: RunId, tasks: &[TaskId]) -> Option<Job> {
        let mut books = lock(&self.books);
        tasks.iter().find_map(|&task| books.lend_to_queued(lender, task))
    }

    /// For a stored task of this queue, whether or not that has room.
    pub fn reserve_on_loan(self: &Arc<Self>, lender: RunId, queue: usize) -> Option<Seat> {
        let mut books = lock(&self.books);
        books.can_lend(lender, queue).then(|| {
            let mut seat = self.reserve(&mut books, queue, 1, 0);
            seat.lender = Some(lender);
            seat
        })
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut books = lock(&self.pool.books);
        let Some(Lender { awaited, .. }) = books.lenders.get_mut(&self.lender) else { return };
        if let Some(futures @ 2..) = awaited.remove(&self.awaited) {
            awaited.insert(self.awaited, futures - 1);
        }
        if awaited.is_empty() {
            books.remove_lender(self.lender);
        }
    }
}

impl Books {
    fn can_lend(&self, lender: RunId, queue: usize) -> bool {
        let is_free = |it: &Lender| it.loan.is_none() && it.hold.stop.reason().is_none();
        self.lenders.get(&lender).is_some_and(is_free) && self.queues[queue].may_borrow()
    }

    /// For a task that is coming in.
    pub(super) fn lender_for(&self, task: &Hold) -> Option<RunId> {
        let wants = |it: &Lender| it.loan.is_none() && it.awaited.contains_key(&task.call.id);
        self.lenders.iter().find(|(_, lender)| wants(lender)).map(|(&run, _)| run)
    }

    /// Counts the borrower as running, if the loan can be made.
    pub(super) fn make_loan(&mut self, lender: RunId, borrower: &Hold) -> bool {
        let is_possible = self.can_lend(lender, borrower.queue);
        if let Some(lender) = self.lenders.get_mut(&lender).filter(|_| is_possible) {
            lender.loan = Some((RunId::of(borrower), borrower.queue));
            self.queues[borrower.queue].borrowers += 1;
            self.queues[borrower.queue].running += 1;
        }
        is_possible
    }

    fn lend_to_queued(&mut self, lender: RunId, task: TaskId) -> Option<Job> {
        let hold = Arc::clone(self.hold(task).filter(|it| self.can_lend(lender, it.queue))?);
        let job = match hold.is_queued.load(Ordering::Relaxed) {
            true => self.queues[hold.queue].waiting.remove(&hold),
            false => self.waiting_to_run_alone.take_if(|job| Arc::ptr_eq(&job.hold, &hold)),
        };
        job.inspect(|job| _ = self.make_loan(lender, &job.hold))
    }

    /// A borrower that outlasts the wait is an ordinary run, and the next to end makes up for it.
    fn remove_lender(&mut self, run: RunId) {
        let Some(Lender { hold, loan, .. }) = self.lenders.remove(&run) else { return };
        self.queues[hold.queue].lenders -= 1;
        if let Some((_, queue)) = loan {
            self.queues[queue].borrowers -= 1;
        }
    }

    /// For a run that gives up its worker.
    pub(super) fn end_loans_of(&mut self, hold: &Hold) {
        hold.has_a_worker.store(false, Ordering::Relaxed);
        if self.lenders.is_empty() {
            return;
        }
        let run = RunId::of(hold);
        self.remove_lender(run);
        for lender in self.lenders.values_mut() {
            if lender.loan.take_if(|(borrower, _)| *borrower == run).is_some() {
                self.queues[hold.queue].borrowers -= 1;
            }
        }
    }
}
