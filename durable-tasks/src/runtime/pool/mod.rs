//! The bounded pool: who gets room, who starts next, and what the node holds.
//!
//! It only keeps the books. Jobs that are to start or to go back are returned to the caller, so
//! that nothing is spawned, written or dropped under its lock.

mod backlog;
mod books;
mod loans;
mod pace;
mod queue;
mod waiting;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

pub(crate) use self::books::Books;
pub(crate) use self::loans::RunId;
use self::queue::{Queue, Waiter};
use super::hold::{Hold, Job};
use super::settings::Settings;
use crate::admin::QueueUsage;
use crate::store::Take;
use crate::sync::{lock, wait_for};

pub(crate) struct Pool {
    books: Mutex<Books>,
    /// The names of the queues that this node runs. A queue goes by its place among them.
    pub queues: Vec<&'static str>,
    /// For [`Pool::wait_until`].
    changed: Notify,
    /// For each tier's replayer.
    pub room_freed: Vec<Notify>,
    /// By tier: the due tasks from outside, which will be claimable once they are prepared.
    pub unprepared: Vec<AtomicUsize>,
    /// For the service that finds borrowers.
    pub may_lend: Notify,
}

/// A task that asks for room.
#[derive(Clone, Copy)]
pub(crate) struct Newcomer {
    pub queue: usize,
    pub priority: i8,
    pub bytes: usize,
}

pub(crate) enum Admission {
    Seat(Seat),
    Full,
    Closed,
}

/// How many stored tasks a queue can take in.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub seats: usize,
    /// A task with a `rate` needs one of these instead.
    pub free_workers: usize,
    /// How many more of those would get a worker within a moment, if the queue keeps its pace.
    pub soon_free: usize,
    pub admits_a_suspect: bool,
}

/// Stored tasks that a replayer could claim.
#[derive(PartialEq)]
pub(crate) struct Claimable {
    pub queue: usize,
    pub priority: i8,
    pub tasks: usize,
    pub has_a_rate: bool,
}

/// What a replayer has chosen to claim.
#[derive(Default)]
pub(crate) struct Choice {
    pub takes: Vec<Take>,
    pub with_a_rate: usize,
}

/// What the caller must now do with jobs.
#[derive(Default)]
#[must_use]
pub(crate) struct Moves {
    pub start: Vec<Job>,
    pub give_back: Vec<Job>,
}

impl Pool {
    /// Takes each queue's name and number of workers.
    pub fn new(queues: &[(&'static str, usize)], settings: &Settings, tiers: usize) -> Arc<Self> {
        let books = Books::new(queues.iter().map(|&(_, it)| Queue::new(it, settings)).collect());
        Arc::new(Self {
            books: books.into(),
            queues: queues.iter().map(|&(name, _)| name).collect(),
            changed: Notify::new(),
            room_freed: (0..tiers).map(|_| Notify::new()).collect(),
            unprepared: (0..tiers).map(|_| AtomicUsize::new(0)).collect(),
            may_lend: Notify::new(),
        })
    }

    /// `None` if this node doesn't run it.
    pub fn queue_named(&self, name: &str) -> Option<usize> {
        self.queues.iter().position(|&other| other == name)
    }

    pub fn workers(&self, queue: usize) -> usize {
        lock(&self.books).queues[queue].workers
    }

    pub fn usage(&self) -> Vec<QueueUsage> {
        let usage = |(name, queue): (&&str, &Queue)| QueueUsage {
            name: (*name).to_owned(),
            workers: queue.workers,
            busy: queue.running,
            waiting: queue.waiting.jobs,
        };
        self.queues.iter().zip(&lock(&self.books).queues).map(usage).collect()
    }

    pub fn resize(self: &Arc<Self>, queue: usize, workers: usize) -> Moves {
        self.update(|books| {
            let queue = &mut books.queues[queue];
            queue.workers = workers;
            Moves { start: std::iter::from_fn(|| queue.start_next()).collect(), ..Moves::default() }
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&Books) -> T) -> T {
        look(&lock(&self.books))
    }

    /// `check` is run again only while the pool is empty, isolating or closed.
    pub async fn wait_until<T>(&self, mut check: impl FnMut(&mut Books) -> Option<T>) -> T {
        wait_for(&self.changed, || check(&mut lock(&self.books))).await
    }

    pub async fn closed(&self) {
        self.wait_until(|books| books.closed.then_some(())).await;
    }

    pub fn admit(
        self: &Arc<Self>,
        Newcomer { queue: index, priority, bytes }: Newcomer,
    ) -> Admission {
        let mut books = lock(&self.books);
        if books.closed {
            return Admission::Closed;
        }
        let withheld = books.withheld();
        let queue = &mut books.queues[index];
        if queue.waiters.front().is_none_or(|first| first.priority < priority)
            && queue.has_room_for_a_newcomer(priority, withheld)
        {
            Admission::Seat(self.reserve(&mut books, index, 1, bytes))
        } else {
            Admission::Full
        }
    }

    /// Joins the line for room. The sender is dropped if the pool closes.
    pub fn wait_for_seat(self: &Arc<Self>, newcomer: Newcomer) -> oneshot::Receiver<Seat> {
        let (Newcomer { queue, priority, bytes }, (seat, given)) = (newcomer, oneshot::channel());
        self.update(|books| {
            let waiters = &mut books.queues[queue].waiters;
            if waiters.len().is_power_of_two() {
                waiters.retain(|waiter| !waiter.seat.is_closed());
            }
            if !books.closed {
                let place = waiters.partition_point(|other| other.priority >= priority);
                waiters.insert(place, Waiter { priority, bytes, seat });
            }
        });
        given
    }

    /// Ends every wait for a seat, with none given.
    pub fn dismiss_waiters(&self) {
        let take = |queue: &mut Queue| std::mem::take(&mut queue.waiters);
        let waiters = Vec::from_iter(lock(&self.books).queues.iter_mut().map(take));
        drop(waiters);
    }

    /// Counts a rejected task as backlog from now, so that no newcomer overtakes it.
    pub fn begin_spill(self: &Arc<Self>, task: Newcomer) -> Spill {
        let mut books = lock(&self.books);
        books.being_spilled += 1;
        books.arrivals += 1;
        books.queues[task.queue].backlog.begin_spill(task.priority);
        Spill { pool: Arc::clone(self), task }
    }

    /// The spills so far count until the next [`Self::set_backlog`].
    pub fn begin_survey(&self, tier: usize) {
        lock(&self.books).queues.iter_mut().for_each(|queue| queue.backlog.begin_survey(tier));
    }

    pub fn set_backlog(self: &Arc<Self>, tier: usize, claimable: &[Claimable]) -> Moves {
        self.update(|books| {
            let mut moves = Moves::default();
            for (index, queue) in books.queues.iter_mut().enumerate() {
                let own = || claimable.iter().filter(|it| it.queue == index);
                queue.backlog.set(tier, own().map(|it| (it.priority, it.tasks)));
                // No other store's tasks run under a rate.
                if tier == 0 {
                    queue.rate_wants = own().filter(|it| it.has_a_rate).map(|it| it.priority).max();
                    queue.promised = 0;
                    moves.start.extend(std::iter::from_fn(|| queue.start_next()));
                }
            }
            moves
        })
    }

    /// Counts tasks that have just been put in a store, until a survey tells what they are.
    /// Returns whether that survey is wanted at once.
    pub fn add_to_backlog(&self, tier: usize, tasks: usize) -> bool {
        let queues = &mut lock(&self.books).queues;
        queues.first_mut().is_some_and(|queue| queue.backlog.add(0, tier, tasks))
            || queues.len() > 1
    }

    /// How many more tasks a store may be given, if all in it are to start soon: it holds what would
    /// fill the pool once. While it has half of that, none, so that they come in batches.
    pub fn appetite(&self, tier: usize) -> usize {
        let (mut stored, mut size) = (self.unprepared[tier].load(Ordering::Relaxed), 0_usize);
        for queue in &mut lock(&self.books).queues {
            stored = stored.saturating_add(queue.backlog.in_tier(tier));
            size = size.saturating_add(queue.size());
        }
        if stored > size / 2 { 0 } else { size - stored }
    }

    /// Reserves room for the takes that `choose` gives, if the queue has any.
    pub fn reserve_for_replay(
        self: &Arc<Self>,
        tier: usize,
        index: usize,
        choose: impl FnOnce(Room) -> Choice,
    ) -> Option<(Seat, Vec<Take>)> {
        let mut books = lock(&self.books);
        let (withheld, admits_a_suspect) = (books.withheld(), !books.has_a_suspect());
        let queue = &mut books.queues[index];
        // What a stalled queue took in might be what another node's workers wait for.
        let is_open = queue.waiting.jobs < queue.replay_below && !queue.is_stalled();
        let left_over = withheld.saturating_add(queue.backlog.unseen_and_more_urgent(tier));
        let seats = if is_open { queue.room().saturating_sub(left_over) } else { 0 };
        let is_wanted = tier == 0 && queue.rate_wants.is_some();
        let free_workers =
            if is_wanted { queue.free_workers().saturating_sub(withheld) } else { 0 };
        if seats == 0 && free_workers == 0 {
            return None;
        }
        let soon_free = (queue.pace.queue_capacity(Instant::now()) / 2).min(seats);
        let Choice { takes, with_a_rate } =
            choose(Room { seats, free_workers, soon_free, admits_a_suspect });
        queue.promised += with_a_rate.min(free_workers);
        takes.iter().for_each(|take| queue.backlog.remove(take.lane.priority, tier, take.limit));
        let tasks = takes.iter().map(|take| take.limit).sum();
        (tasks > 0).then(|| (self.reserve(&mut books, index, tasks, 0), takes))
    }

    /// Counts a run that has ended as unsettled, and frees its worker.
    pub fn end_run(self: &Arc<Self>, hold: &Hold, started: Instant) -> Option<Job> {
        self.update(|books| {
            books.unsettled += 1;
            self.free(books, hold, started)
        })
    }

    pub fn end_run_keeping_its_worker(&self) {
        lock(&self.books).unsettled += 1;
    }

    /// Frees the worker of a run that has ended, or passes it to the job that is returned.
    pub fn free_worker(self: &Arc<Self>, hold: &Hold, started: Instant) -> Option<Job> {
        self.update(|books| self.free(books, hold, started))
    }

    /// Lets go of a task whose next state is stored, or is no longer this node's to store.
    pub fn forget(self: &Arc<Self>, hold: &Arc<Hold>) {
        self.update(|books| books.forget(hold));
        if hold.is_suspect() {
            self.room_freed.iter().for_each(Notify::notify_one);
        }
        if hold.is_in_slot || hold.entry.options().is_limited() {
            self.may_lend.notify_one();
        }
    }

    /// Takes tasks out of the queues.
    pub fn evict(self: &Arc<Self>, goes: impl Fn(&Hold) -> bool) -> Moves {
        let give_back = self.update(|books| books.evict_any(|job| goes(&job.hold)));
        Moves { give_back, ..Moves::default() }
    }

    /// Takes out of the queues the tasks that have waited this long and can go.
    pub fn evict_older_than(
        self: &Arc<Self>,
        age: Duration,
        can_go: impl Fn(&Hold) -> bool,
    ) -> Vec<Job> {
        let is_old = |job: &Job| job.since.elapsed() >= age;
        self.update(|books| {
            if !books.queues.iter().flat_map(|queue| queue.waiting.firsts()).any(is_old) {
                return Vec::new();
            }
            books.evict(|job| is_old(job) && can_go(&job.hold))
        })
    }

    /// Lets nothing more in or start. Returns the jobs that were waiting.
    pub fn close(self: &Arc<Self>) -> Vec<Job> {
        let waiting = self.update(|books| {
            books.closed = true;
            books.evict_any(|_| true)
        });
        self.dismiss_waiters();
        waiting
    }

    fn free(&self, books: &mut Books, hold: &Hold, started: Instant) -> Option<Job> {
        let borrowers = books.queues[hold.queue].borrowers;
        let next = books.free_worker(hold, started);
        if books.queues[hold.queue].borrowers < borrowers {
            self.may_lend.notify_one();
        }
        next
    }

    fn reserve(
        self: &Arc<Self>,
        books: &mut Books,
        queue: usize,
        tasks: usize,
        bytes: usize,
    ) -> Seat {
        books.queues[queue].reserved += tasks;
        books.queues[queue].reserved_bytes += bytes;
        Seat { pool: Arc::clone(self), queue, tasks, bytes, lender: None }
    }

    /// Makes a change that may free room, and tells those who wait for that.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = lock(&self.books);
        let result = change(&mut books);

        let (mut granted, withheld) = (Vec::new(), books.withheld());
        for index in 0..books.queues.len() {
            while let Some(priority) = books.queues[index].waiters.front().map(|it| it.priority)
                && books.queues[index].has_room_for_a_newcomer(priority, withheld)
            {
                let waiter = books.queues[index].waiters.pop_front();
                if let Some(Waiter { bytes, seat, .. }) = waiter.filter(|it| !it.seat.is_closed()) {
                    granted.push((seat, self.reserve(&mut books, index, 1, bytes)));
                }
            }
        }
        let replay = books.queues.iter().any(|queue| queue.backlog.any_is_surveyed());
        let watched = books.closed || books.isolating.is_some() || books.is_empty();
        drop(books);

        for (waiter, seat) in granted {
            let _ = waiter.send(seat);
        }
        if replay {
            self.room_freed.iter().for_each(Notify::notify_one);
        }
        if watched {
            self.changed.notify_waiters();
        }
        result
    }
}

/// Room in a queue. What isn't filled is given up on drop, so a dropped `submit` leaks none.
pub(crate) struct Seat {
    pool: Arc<Pool>,
    pub queue: usize,
    tasks: usize,
    bytes: usize,
    lender: Option<RunId>,
}

impl Seat {
    pub fn fill(mut self, jobs: impl IntoIterator<Item = Job>) -> Moves {
        let (mut moves, mut replaced, lender) = (Moves::default(), Vec::new(), self.lender);
        self.vacate(|books| {
            replaced
                .extend(jobs.into_iter().filter_map(|it| books.take_in(it, lender, &mut moves)));
        });
        // A second claim of one task means that the first one's lease is gone.
        replaced.iter().for_each(|stale| stale.lose_lease());
        moves
    }

    fn vacate(&mut self, then: impl FnOnce(&mut Books)) {
        self.pool.update(|books| {
            books.queues[self.queue].reserved -= std::mem::take(&mut self.tasks);
            books.queues[self.queue].reserved_bytes -= self.bytes;
            then(books);
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.tasks > 0 {
            self.vacate(|_| {});
        }
    }
}

/// A rejected task on its way to the store.
pub(crate) struct Spill {
    pool: Arc<Pool>,
    task: Newcomer,
}

impl Spill {
    /// Returns whether the tier's replayer knows of no task of the same queue and priority.
    pub fn land(self, tier: usize) -> bool {
        lock(&self.pool.books).queues[self.task.queue].backlog.add(self.task.priority, tier, 1)
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.pool.update(|books| {
            books.being_spilled -= 1;
            books.queues[self.task.queue].backlog.end_spill(self.task.priority);
        });
    }
}
