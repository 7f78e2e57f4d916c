//! The bounded pool: who gets room, who starts next, and what the node holds.
//!
//! It only keeps the books. Jobs that are to start or to go back are returned to the caller, so
//! that nothing is spawned, written or dropped under its lock.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::hold::{Hold, Job};
use super::pace::Pace;
use super::settings::Settings;
use crate::record::TaskId;
use crate::sync::{lock, wait_for};

/// The adaptive queue stops growing at this much payload.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A worker is free as soon as its run ends. Past this many runs whose ends the store hasn't
/// taken yet, each uses up room, so that an outage can't pile them up.
const MAX_UNSETTLED: usize = 4000;

pub(crate) struct Pool {
    books: Mutex<Books>,
    /// For [`Pool::wait_until`].
    changed: Notify,
    /// For each tier's replayer.
    pub room_freed: Vec<Notify>,
}

pub(crate) struct Books {
    workers: usize,
    fixed_capacity: Option<usize>,
    replay_below: usize,
    pace: Pace,

    /// Seats given out for tasks that are being written or claimed.
    pub reserved: usize,
    queue: VecDeque<Job>,
    pub running: usize,
    /// Tasks that have left the queue or their worker, and whose next state isn't stored yet.
    pub unsettled: usize,
    held: HashMap<TaskId, Arc<Hold>>,
    waiting_bytes: usize,
    /// Goes up with each task that comes in, so that an unchanged value proves a quiet spell.
    pub arrivals: u64,

    /// By tier.
    backlogs: Vec<Backlog>,
    being_spilled: usize,
    waiters: VecDeque<(usize, oneshot::Sender<Seat>)>,

    suspects: usize,
    /// While a task that must run alone is held, nothing else comes in.
    isolating: bool,
    waiting_to_run_alone: Option<Job>,
    pub closed: bool,
}

/// Due tasks in a store, as far as this node knows. Room goes to them before any newcomer.
#[derive(Clone, Default)]
struct Backlog {
    surveyed: usize,
    spilled_since_survey: usize,
}

pub(crate) enum Admission {
    Seat(Seat),
    Full,
    Closed,
}

/// What the caller must now do with jobs.
#[derive(Default)]
#[must_use]
pub(crate) struct Moves {
    pub start: Vec<Job>,
    pub give_back: Vec<Job>,
}

impl Pool {
    pub fn new(settings: &Settings, tiers: usize) -> Arc<Self> {
        let books = Books {
            workers: settings.workers,
            fixed_capacity: settings.queue_capacity,
            replay_below: settings.replay_below,
            pace: Pace::new(Instant::now()),
            reserved: 0,
            queue: VecDeque::new(),
            running: 0,
            unsettled: 0,
            held: HashMap::new(),
            waiting_bytes: 0,
            arrivals: 0,
            backlogs: vec![Backlog::default(); tiers],
            being_spilled: 0,
            waiters: VecDeque::new(),
            suspects: 0,
            isolating: false,
            waiting_to_run_alone: None,
            closed: false,
        };
        let room_freed = (0..tiers).map(|_| Notify::new()).collect();
        Arc::new(Self { books: books.into(), changed: Notify::new(), room_freed })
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

    pub fn admit(self: &Arc<Self>, bytes: usize) -> Admission {
        let mut books = lock(&self.books);
        if books.closed {
            Admission::Closed
        } else if books.waiters.is_empty() && books.has_room_for_a_newcomer() {
            Admission::Seat(self.reserve(&mut books, 1, bytes))
        } else {
            Admission::Full
        }
    }

    /// Joins the line for room. The sender is dropped if the pool closes.
    pub fn wait_for_seat(self: &Arc<Self>, bytes: usize) -> oneshot::Receiver<Seat> {
        let (sender, seat) = oneshot::channel();
        self.update(|books| {
            if books.waiters.len().is_power_of_two() {
                books.waiters.retain(|(_, waiter)| !waiter.is_closed());
            }
            if !books.closed {
                books.waiters.push_back((bytes, sender));
            }
        });
        seat
    }

    /// Ends every wait for a seat, with none given.
    pub fn dismiss_waiters(&self) {
        let waiters = std::mem::take(&mut lock(&self.books).waiters);
        drop(waiters);
    }

    /// Counts a rejected task as backlog from now, so that no newcomer overtakes it.
    pub fn begin_spill(self: &Arc<Self>) -> Spill {
        let mut books = lock(&self.books);
        books.being_spilled += 1;
        books.arrivals += 1;
        Spill { pool: Arc::clone(self), landed_in: None }
    }

    /// How many spills a survey that starts now is sure to see.
    pub fn spills_landed(&self, tier: usize) -> usize {
        lock(&self.books).backlogs[tier].spilled_since_survey
    }

    pub fn set_backlog(self: &Arc<Self>, tier: usize, due: usize, spills_seen: usize) {
        self.update(|books| {
            books.backlogs[tier].surveyed = due;
            books.backlogs[tier].spilled_since_survey -= spills_seen;
        });
    }

    /// Counts tasks that have just been put in a store, until a survey sees them.
    pub fn add_to_backlog(&self, tier: usize, tasks: usize) {
        lock(&self.books).backlogs[tier].spilled_since_survey += tasks;
    }

    /// How many more tasks a store may be given, if all in it are to start soon: it holds what would
    /// fill the pool once. While it has half of that, none, so that they come in batches.
    pub fn appetite(&self, tier: usize) -> usize {
        let mut books = lock(&self.books);
        let Backlog { surveyed, spilled_since_survey } = books.backlogs[tier];
        let (stored, size) = (surveyed.saturating_add(spilled_since_survey), books.size());
        if stored > size / 2 { 0 } else { size - stored }
    }

    /// Reserves room for up to `wanted` stored tasks.
    pub fn reserve_for_replay(self: &Arc<Self>, tier: usize, wanted: usize) -> Option<Seat> {
        let mut books = lock(&self.books);
        let tasks =
            if books.queue.len() < books.replay_below { books.room().min(wanted) } else { 0 };
        books.backlogs[tier].surveyed = books.backlogs[tier].surveyed.saturating_sub(tasks);
        (tasks > 0).then(|| self.reserve(&mut books, tasks, 0))
    }

    /// Counts a run that has ended as unsettled, and frees its worker.
    pub fn end_run(self: &Arc<Self>, started: Instant) -> Option<Job> {
        let now = Instant::now();
        self.update(|books| {
            books.unsettled += 1;
            books.free_worker(started, now)
        })
    }

    pub fn end_run_keeping_its_worker(&self) {
        lock(&self.books).unsettled += 1;
    }

    /// Frees the worker of a run that has ended, or passes it to the job that is returned.
    pub fn free_worker(self: &Arc<Self>, started: Instant) -> Option<Job> {
        let now = Instant::now();
        self.update(|books| books.free_worker(started, now))
    }

    /// Lets go of a task whose next state is stored, or is no longer this node's to store.
    pub fn forget(self: &Arc<Self>, hold: &Arc<Hold>) {
        self.update(|books| {
            books.unsettled -= 1;
            // This node may have claimed the task again since.
            if books.held.get(&hold.call.id).is_some_and(|held| Arc::ptr_eq(held, hold)) {
                books.held.remove(&hold.call.id);
            }
            books.suspects -= usize::from(hold.is_suspect());
            books.isolating &= !hold.must_run_alone();
        });
        if hold.is_suspect() {
            self.room_freed.iter().for_each(Notify::notify_one);
        }
    }

    /// Takes out of the queue the tasks that have waited this long and can go.
    pub fn evict_older_than(
        self: &Arc<Self>,
        age: Duration,
        can_go: impl Fn(&Hold) -> bool,
    ) -> Vec<Job> {
        self.update(|books| {
            if books.queue.front().is_none_or(|oldest| oldest.since.elapsed() < age) {
                return Vec::new();
            }
            books.evict(|job| job.since.elapsed() >= age && can_go(&job.hold))
        })
    }

    /// Lets nothing more in or start. Returns the jobs that were waiting.
    pub fn close(self: &Arc<Self>) -> Vec<Job> {
        let waiting = self.update(|books| {
            books.closed = true;
            let mut waiting = books.evict(|_| true);
            if let Some(job) = books.waiting_to_run_alone.take() {
                books.unsettled += 1;
                waiting.push(job);
            }
            waiting
        });
        self.dismiss_waiters();
        waiting
    }

    fn reserve(self: &Arc<Self>, books: &mut Books, tasks: usize, bytes: usize) -> Seat {
        books.reserved += tasks;
        books.waiting_bytes += bytes;
        Seat { pool: Arc::clone(self), tasks, bytes }
    }

    /// Makes a change that may free room, and tells those who wait for that.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = lock(&self.books);
        let result = change(&mut books);

        let mut granted = Vec::new();
        while !books.waiters.is_empty() && books.has_room_for_a_newcomer() {
            if let Some((bytes, waiter)) = books.waiters.pop_front().filter(|it| !it.1.is_closed())
            {
                granted.push((waiter, self.reserve(&mut books, 1, bytes)));
            }
        }
        let replay = books.backlogs.iter().any(|backlog| backlog.surveyed > 0);
        let watched = books.closed || books.isolating || books.is_empty();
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

impl Books {
    pub fn is_empty(&self) -> bool {
        self.reserved + self.running + self.unsettled + self.being_spilled == 0
            && self.waiting_to_run_alone.is_none()
    }

    pub fn hold(&self, id: TaskId) -> Option<&Arc<Hold>> {
        self.held.get(&id)
    }

    pub fn holds(&self) -> Vec<Arc<Hold>> {
        self.held.values().cloned().collect()
    }

    pub fn has_a_suspect(&self) -> bool {
        self.suspects > 0
    }

    /// Gives a worker to the task that must run alone, once all else has left the node.
    pub fn start_alone(&mut self) -> Option<Job> {
        let quiet = self.reserved + self.running + self.unsettled == 0;
        self.waiting_to_run_alone.take_if(|_| quiet).inspect(|_| self.running += 1)
    }

    fn free_worker(&mut self, started: Instant, now: Instant) -> Option<Job> {
        self.pace.note_run(started, now);
        let next = self.queue.pop_front();
        match &next {
            Some(job) => self.waiting_bytes -= job.hold.call.payload.len(),
            None => self.running -= 1,
        }
        next
    }

    fn used(&self) -> usize {
        self.reserved + self.queue.len() + self.running
    }

    fn size(&mut self) -> usize {
        self.workers.saturating_add(match self.fixed_capacity {
            Some(capacity) => capacity,
            None if self.waiting_bytes >= MAX_WAITING_BYTES => 0,
            None => self.pace.queue_capacity(Instant::now()),
        })
    }

    fn room(&mut self) -> usize {
        if self.closed || self.isolating {
            return 0;
        }
        let excess = self.unsettled.saturating_sub(MAX_UNSETTLED);
        self.size().saturating_sub(self.used() + excess)
    }

    fn has_room_for_a_newcomer(&mut self) -> bool {
        let stored = self.backlogs.iter().flat_map(|it| [it.surveyed, it.spilled_since_survey]);
        let backlog = stored.fold(self.being_spilled, usize::saturating_add);
        // While replay waits for the queue to shorten, newcomers must not keep it long.
        let replay_waits =
            backlog > 0 && self.used().saturating_sub(self.workers) >= self.replay_below;
        !replay_waits && self.room() > backlog
    }

    fn evict(&mut self, goes: impl Fn(&Job) -> bool) -> Vec<Job> {
        let (gone, kept): (VecDeque<_>, _) = self.queue.drain(..).partition(goes);
        self.queue = kept;
        self.unsettled += gone.len();
        self.waiting_bytes -= gone.iter().map(|job| job.hold.call.payload.len()).sum::<usize>();
        gone.into()
    }

    fn take_in(&mut self, job: Job, moves: &mut Moves, replaced: &mut Vec<Arc<Hold>>) {
        let hold = &job.hold;
        self.arrivals += 1;
        self.suspects += usize::from(hold.is_suspect());
        replaced.extend(self.held.insert(hold.call.id, Arc::clone(hold)));

        if self.closed || self.isolating {
            self.unsettled += 1;
            moves.give_back.push(job);
        } else if hold.must_run_alone() {
            self.isolating = true;
            self.waiting_to_run_alone = Some(job);
            moves.give_back.extend(self.evict(|_| true));
        } else if self.running < self.workers {
            self.running += 1;
            moves.start.push(job);
        } else {
            self.waiting_bytes += hold.call.payload.len();
            self.queue.push_back(job);
        }
    }
}

/// Room in the pool. What isn't filled is given up on drop, so a dropped `submit` leaks none.
pub(crate) struct Seat {
    pool: Arc<Pool>,
    tasks: usize,
    bytes: usize,
}

impl Seat {
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    pub fn fill(mut self, jobs: impl IntoIterator<Item = Job>) -> Moves {
        let (mut moves, mut replaced) = (Moves::default(), Vec::new());
        self.vacate(|books| {
            jobs.into_iter().for_each(|job| books.take_in(job, &mut moves, &mut replaced));
        });
        // A second claim of one task means that the first one's lease is gone.
        replaced.iter().for_each(|stale| stale.lose_lease());
        moves
    }

    fn vacate(&mut self, then: impl FnOnce(&mut Books)) {
        self.pool.update(|books| {
            books.reserved -= std::mem::take(&mut self.tasks);
            books.waiting_bytes -= self.bytes;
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
    landed_in: Option<usize>,
}

impl Spill {
    pub fn land(mut self, tier: usize) {
        self.landed_in = Some(tier);
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.pool.update(|books| {
            books.being_spilled -= 1;
            if let Some(tier) = self.landed_in {
                books.backlogs[tier].spilled_since_survey += 1;
            }
        });
    }
}
