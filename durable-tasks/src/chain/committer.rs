//! Merges whatever writes are waiting into one commit: a lone write goes at once, and a crowd
//! shares one round trip and one sync.
//!
//! A deadline counts only the time in which the store has given no answer at all, so a store that
//! is busy slows its callers and a store that is silent fails them.

use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use super::Tier;
use super::queue::{Entry, Queue, Ticket};
use crate::store::{Outcome, StoreError, StoreErrorKind, Write};
use crate::sync::{lock, wait_for};

/// How many callers' writes may wait. A write takes one more place for each `PLACE_BYTES`.
const PLACES: u32 = 8192;
const PLACE_BYTES: usize = 4096;

const LONGEST_GATHERING: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const RESEND_REFUSED_AFTER: Duration = Duration::from_millis(250);

/// A write that the store has answered.
pub(crate) struct Landed {
    pub outcome: Outcome,
    /// An earlier sending may have landed too, and the outcome may be its doing.
    pub resent: bool,
}

pub(crate) type Answer = Result<Landed, StoreError>;

/// Room in the queue for one caller's write.
pub(crate) struct Place {
    _permit: OwnedSemaphorePermit,
    waiting_since: Instant,
    weight: usize,
}

pub(crate) struct Committer {
    timeout: Duration,
    shared: Mutex<Shared>,
    places: Arc<Semaphore>,
    arrived: Notify,
    gathered: Condvar,
    drained: Notify,
}

#[derive(Default)]
struct Shared {
    queue: Queue,
    /// Writes that the committer has taken from the queue and not yet answered.
    taken: usize,
    /// While the committer gathers, the number of callers that it hopes for.
    gathering: Option<usize>,
    closed: bool,
}

impl Committer {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            shared: Mutex::default(),
            places: Arc::new(Semaphore::new(PLACES as usize)),
            arrived: Notify::new(),
            gathered: Condvar::new(),
            drained: Notify::new(),
        }
    }

    /// Waits its turn for room in the queue, which keeps memory bounded when callers give up on
    /// their futures faster than the store writes. `None` once the committer is closed.
    pub async fn place(&self, weight: usize) -> Option<Place> {
        let waiting_since = Instant::now();
        let places = u32::try_from(1 + weight / PLACE_BYTES).unwrap_or(PLACES).min(PLACES);
        let permit = Arc::clone(&self.places).acquire_many_owned(places).await.ok()?;
        Some(Place { _permit: permit, waiting_since, weight })
    }

    /// Sends a caller's write. `reply` runs on the services thread whether or not the caller still
    /// waits. If the committer has closed, it is dropped instead.
    pub fn send(&self, place: Place, write: Write, reply: impl FnOnce(Answer) + Send + 'static) {
        let (weight, waiting_since) = (place.weight, Some(place.waiting_since));
        self.push(write, weight, waiting_since, Some(place), Box::new(reply));
    }

    /// Sends one of the node's own writes ahead of the callers', again and again until it lands.
    pub fn insist(&self, write: Write, weight: usize, reply: impl FnOnce(Landed) + Send + 'static) {
        let reply = |answer: Answer| {
            if let Ok(landed) = answer {
                reply(landed);
            }
        };
        self.push(write, weight, None, None, Box::new(reply));
    }

    /// Sends one of the node's own writes ahead of the callers', under the deadline. It is queued
    /// by this call, not by the first poll.
    pub fn request(&self, write: Write, weight: usize) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        let reply = |answer| drop(sender.send(answer));
        self.push(write, weight, Some(Instant::now()), None, Box::new(reply));
        async {
            answer.await.unwrap_or_else(|_| Err(StoreError::unavailable("the store is closed")))
        }
    }

    /// Takes no more writes from callers.
    pub fn close(&self) {
        lock(&self.shared).closed = true;
        self.places.close();
    }

    /// Waits until every write that was sent has been answered.
    pub async fn drained(&self) {
        wait_for(&self.drained, || (self.unanswered() == 0).then_some(())).await;
    }

    pub fn unanswered(&self) -> usize {
        let shared = lock(&self.shared);
        shared.queue.len() + shared.taken
    }

    fn push(
        &self,
        write: Write,
        weight: usize,
        waiting_since: Option<Instant>,
        place: Option<Place>,
        reply: Box<dyn FnOnce(Answer) + Send>,
    ) {
        let mut shared = lock(&self.shared);
        if shared.closed && place.is_some() {
            drop(shared);
            return;
        }
        let ticket = Ticket { weight, waiting_since, in_doubt: false, place, reply: Some(reply) };
        shared.queue.push((write, ticket));
        let first = shared.queue.len() == 1;
        let gathered = shared.gathering == Some(shared.queue.callers());
        drop(shared);
        if gathered {
            self.gathered.notify_one();
        }
        if first {
            self.arrived.notify_one();
        }
    }

    /// Waits briefly for the callers that the last commit released. Without this they split into
    /// two batches of half the size, each of which pays for a sync.
    ///
    /// It blocks the services thread, because Tokio's timers are too coarse for it.
    fn gather(&self, callers: usize, patience: Duration) {
        let mut shared = lock(&self.shared);
        shared.gathering = Some(callers);
        let missing =
            |it: &mut Shared| it.queue.callers() < callers && !it.queue.has_a_full_batch();
        let waited = self.gathered.wait_timeout_while(shared, patience, missing);
        waited.unwrap_or_else(std::sync::PoisonError::into_inner).0.gathering = None;
    }
}

impl Tier {
    /// The committer's service. It never returns.
    pub async fn commit_forever(&self) {
        let mut run = Run {
            tier: self,
            committer: &self.committer,
            last_answer: Instant::now(),
            last_error: None,
            pause: Duration::ZERO,
            refused: Vec::new(),
            refused_at: Instant::now(),
        };
        loop {
            let (writes, tickets) = run.next_batch().await;
            run.commit(writes.into(), tickets).await;
        }
    }
}

struct Run<'a> {
    tier: &'a Tier,
    committer: &'a Committer,
    last_answer: Instant,
    /// Why the latest commit failed, if it did.
    last_error: Option<StoreError>,
    pause: Duration,
    /// Writes that must land but were refused, as by a full store. They rest here, so that they
    /// don't hold up the writes that make room.
    refused: Vec<Entry>,
    refused_at: Instant,
}

impl Run<'_> {
    async fn next_batch(&mut self) -> (Vec<Write>, Vec<Ticket>) {
        loop {
            let resend_at = self.refused_at + RESEND_REFUSED_AFTER;
            let batch = {
                let mut shared = lock(&self.committer.shared);
                if !self.refused.is_empty() && Instant::now() >= resend_at {
                    self.refused.drain(..).for_each(|entry| shared.queue.push(entry));
                }
                let batch = shared.queue.take_batch();
                shared.taken = batch.0.len() + self.refused.len();
                batch
            };
            if !batch.0.is_empty() {
                return batch;
            }
            self.committer.drained.notify_waiters();
            tokio::select! {
                () = self.committer.arrived.notified() => {}
                () = tokio::time::sleep_until(resend_at.into()), if !self.refused.is_empty() => {}
            }
        }
    }

    async fn commit(&mut self, writes: Arc<[Write]>, mut tickets: Vec<Ticket>) {
        let started = Instant::now();
        let tick = (self.committer.timeout / 20).clamp(Duration::from_millis(1), LONGEST_PAUSE / 4);
        let mut sending = pin!(self.tier.call(async {
            let outcomes = self.tier.store.commit(Arc::clone(&writes)).await?;
            if outcomes.len() == writes.len() {
                return Ok(outcomes);
            }
            Err(StoreError::misconfigured("commit must give one outcome per write").in_doubt(true))
        }));
        let result = loop {
            tokio::select! {
                biased;
                result = &mut sending => break result,
                () = tokio::time::sleep(tick) => self.fail_overdue(Duration::ZERO, &mut tickets),
            }
        };

        self.tier.health.note_write(&self.tier.label, result.as_ref().err());
        match result {
            Ok(outcomes) => self.deliver(&writes, tickets, outcomes, started.elapsed()).await,
            Err(error) => self.resend(&writes, tickets, error, started.elapsed()).await,
        }
    }

    async fn deliver(
        &mut self,
        writes: &[Write],
        tickets: Vec<Ticket>,
        outcomes: Vec<Outcome>,
        took: Duration,
    ) {
        (self.last_answer, self.last_error, self.pause) = (Instant::now(), None, Duration::ZERO);
        let released = tickets.iter().filter(|ticket| ticket.place.is_some()).count();
        let expected = released + lock(&self.committer.shared).queue.callers();

        for ((write, mut ticket), outcome) in writes.iter().zip(tickets).zip(outcomes) {
            let Outcome::Refused(error) = outcome else {
                ticket.answer(Ok(Landed { outcome, resent: ticket.in_doubt }));
                continue;
            };
            let error = error.of_store(&self.tier.label);
            if error.kind() == StoreErrorKind::Full {
                self.tier.health.note_full(&error);
            }
            if ticket.waiting_since.is_some() {
                ticket.fail(&error);
            } else {
                if self.refused.is_empty() {
                    self.refused_at = Instant::now();
                }
                self.refused.push((write.clone(), ticket));
            }
        }

        // Lets the other services act on their answers, and add to the next batch.
        tokio::task::yield_now().await;
        if released > 0 && expected > 1 {
            self.committer.gather(expected, (took / 2).min(LONGEST_GATHERING));
        }
    }

    async fn resend(
        &mut self,
        writes: &[Write],
        tickets: Vec<Ticket>,
        error: StoreError,
        took: Duration,
    ) {
        if error.kind() == StoreErrorKind::Full {
            self.tier.health.note_full(&error);
        }
        let mut again = Vec::new();
        for (write, mut ticket) in writes.iter().zip(tickets) {
            ticket.in_doubt |= error.may_have_landed();
            // Sent twice, a claim would take other tasks. All other writes can be repeated.
            let repeatable = !(ticket.in_doubt && matches!(write, Write::Claim(_)));
            let may_pass = error.kind() == StoreErrorKind::Unavailable;
            if ticket.waiting_since.is_some() && !(repeatable && may_pass) {
                ticket.fail(&error);
            } else if ticket.reply.is_some() {
                again.push((write.clone(), ticket));
            }
        }
        lock(&self.committer.shared).queue.put_back(again);

        // A write whose time would run out during the next try fails now, while it is still
        // certain that it hasn't landed.
        let next_try = if error.may_have_landed() { Duration::ZERO } else { took * 2 };
        self.last_error = Some(error);
        self.fail_overdue(self.pause + next_try.min(self.committer.timeout / 4), &mut []);
        tokio::time::sleep(self.pause).await;
        let longest = LONGEST_PAUSE.min(self.committer.timeout / 10);
        self.pause = (self.pause * 2 + Duration::from_millis(5)).min(longest);
    }

    /// Fails each write that has waited on a silent store for the whole timeout, or will have
    /// within `margin`.
    fn fail_overdue(&self, margin: Duration, being_sent: &mut [Ticket]) {
        let timeout = self.committer.timeout;
        let horizon = Instant::now() + margin;
        if self.last_answer + timeout > horizon {
            return;
        }
        let overdue =
            |ticket: &Ticket| ticket.waiting_since.is_some_and(|since| since + timeout <= horizon);
        let silent = || StoreError::silent(timeout).of_store(&self.tier.label);
        let error = self.last_error.clone().unwrap_or_else(silent);

        for ticket in being_sent.iter_mut().filter(|ticket| overdue(ticket)) {
            ticket.in_doubt = true;
            ticket.fail(&error);
        }
        let waiting = lock(&self.committer.shared).queue.remove_if(overdue);
        for mut ticket in waiting {
            ticket.fail(&error);
        }
    }
}
