//! Merges whatever writes are waiting into one commit: a lone write goes at once, and a crowd
//! shares one round trip and one sync.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use super::queue::{Queue, Ticket};
use crate::store::{Outcome, StoreError, Write};
use crate::sync::{lock, wait_for};

/// How many callers' writes may wait. A write takes one more place for each `PLACE_BYTES`.
const PLACES: u32 = 8192;
const PLACE_BYTES: usize = 4096;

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
    pub(super) shared: Mutex<Shared>,
    places: Arc<Semaphore>,
    pub(super) arrived: Notify,
    gathered: Condvar,
    pub(super) drained: Notify,
}

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Queue,
    /// Writes that the committer has taken from the queue and not yet answered.
    pub taken: usize,
    pub task_writes_landed: u64,
    /// While the committer gathers, the number of callers that it hopes for.
    gathering: Option<usize>,
    closed: bool,
}

impl Default for Committer {
    fn default() -> Self {
        Self {
            shared: Mutex::default(),
            places: Arc::new(Semaphore::new(PLACES as usize)),
            arrived: Notify::new(),
            gathered: Condvar::new(),
            drained: Notify::new(),
        }
    }
}

impl Committer {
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

    /// Goes up with each insert or new state that lands, and not with the upkeep of leases.
    pub fn progress(&self) -> u64 {
        lock(&self.shared).task_writes_landed
    }

    fn unanswered(&self) -> usize {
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
    pub(super) fn gather(&self, callers: usize, patience: Duration) {
        let mut shared = lock(&self.shared);
        shared.gathering = Some(callers);
        let missing =
            |it: &mut Shared| it.queue.callers() < callers && !it.queue.has_a_full_batch();
        let waited = self.gathered.wait_timeout_while(shared, patience, missing);
        waited.unwrap_or_else(std::sync::PoisonError::into_inner).0.gathering = None;
    }
}
