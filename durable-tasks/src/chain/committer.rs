//! Merges whatever writes are waiting into one commit: a lone write goes at once, and a crowd
//! shares one round trip and one sync.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::queue::{MAX_WRITES, Queue, Ticket, Track, Waiter};
use super::unanswered::Unanswered;
use crate::record::Record;
use crate::store::{Claim, Outcome, StoreError, Write};
use crate::sync::lock;

const SLICE: Duration = Duration::from_micros(200);

/// A write that the store has answered.
pub(crate) struct Landed {
    pub outcome: Outcome,
    /// An earlier sending may have landed too, and the outcome may be its doing.
    pub resent: bool,
}

pub(crate) type Answer = Result<Landed, StoreError>;

#[derive(Default)]
pub(crate) struct Committer {
    pub(super) shared: Mutex<Shared>,
    pub(super) arrived: Notify,
    gathered: Condvar,
    pub(super) unanswered: Arc<Unanswered>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Queue,
    pub task_writes_landed: u64,
    /// While the committer gathers, the number of callers that it hopes for.
    gathering: Option<(Track, usize)>,
}

impl Committer {
    /// Sends one of the node's own writes ahead of the callers', again and again until it lands.
    /// One that is too large ever to land is answered with its refusal.
    pub fn insist(&self, write: Write, weight: usize, reply: impl FnOnce(Landed) + Send + 'static) {
        let refused = |error| Landed { outcome: Outcome::Refused(error), resent: false };
        let reply = move |answer: Answer| reply(answer.unwrap_or_else(refused));
        self.push(write, weight, Waiter::Nobody, Box::new(reply));
    }

    /// Sends one of the node's own writes ahead of the callers', under the deadline. It is queued
    /// by this call, not by the first poll.
    pub fn request(&self, write: Write, weight: usize) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        let reply = |answer| drop(sender.send(answer));
        self.push(write, weight, Waiter::Service { since: Instant::now() }, Box::new(reply));
        async {
            answer.await.unwrap_or_else(|_| Err(StoreError::unavailable("the store is closed")))
        }
    }

    pub async fn claim(&self, claim: Claim) -> Result<Vec<Record>, StoreError> {
        Ok(match self.request(Write::Claim(claim), 0).await?.outcome {
            Outcome::Claimed(records) => records,
            _ => Vec::new(),
        })
    }

    /// Goes up with each insert or new state that lands.
    pub fn progress(&self) -> u64 {
        lock(&self.shared).task_writes_landed
    }

    pub(super) fn push(
        &self,
        write: Write,
        weight: usize,
        waiter: Waiter,
        reply: Box<dyn FnOnce(Answer) + Send>,
    ) {
        // A store that is down always has a heartbeat waiting.
        let owed =
            (!matches!(write, Write::Heartbeat | Write::Report(..))).then(|| self.unanswered.add());
        let ticket = Ticket { weight, waiter, in_doubt: false, reply: Some(reply), owed };
        let mut shared = lock(&self.shared);
        let first = shared.queue.push((write, ticket));
        let gathered =
            shared.gathering.is_some_and(|(track, goal)| shared.queue.callers(track) == goal);
        drop(shared);
        if gathered {
            self.gathered.notify_one();
        }
        if first {
            self.arrived.notify_waiters();
        }
    }

    /// Waits briefly for the callers that the last commit released. Without this they split into
    /// two batches of half the size, each of which pays for a sync.
    ///
    /// It blocks the services thread, because Tokio's timers are too coarse for it. It does so in
    /// slices, between which another track's commit can get on.
    pub(super) async fn gather(&self, track: Track, callers: usize, patience: Duration) {
        let deadline = Instant::now() + patience;
        loop {
            // Lets the other services act on their answers, and add to the next batch.
            tokio::task::yield_now().await;
            let left = deadline.saturating_duration_since(Instant::now());
            if self.has_gathered_within(track, callers.min(MAX_WRITES), left.min(SLICE))
                || left <= SLICE
            {
                return;
            }
        }
    }

    fn has_gathered_within(&self, track: Track, callers: usize, patience: Duration) -> bool {
        let mut shared = lock(&self.shared);
        shared.gathering = Some((track, callers));
        let missing = |it: &mut Shared| it.queue.callers(track) < callers;
        let waited = self.gathered.wait_timeout_while(shared, patience, missing);
        let (mut shared, wait) = waited.unwrap_or_else(std::sync::PoisonError::into_inner);
        shared.gathering = None;
        !wait.timed_out()
    }
}
