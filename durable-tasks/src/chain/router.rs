//! Takes a new task to the first tier that is up, and on to the next for as long as they fail it.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::committer::{Answer, Landed};
use super::queue::Waiter;
use super::unanswered::Unanswered;
use super::{Chain, Tier, together};
use crate::store::{Insert, StoreError, StoreErrorKind, Write};

/// How many callers' writes may wait. A write takes one more place for each `PLACE_BYTES`.
const PLACES: u32 = 8192;
const PLACE_BYTES: usize = 4096;
const ROUND_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Router {
    places: Arc<Semaphore>,
    /// Read for as long as a caller's write is being queued, so that none slips in after the close.
    closed: RwLock<bool>,
    /// The node's own inserts that haven't landed.
    insisting: Arc<Unanswered>,
}

impl Default for Router {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(PLACES as usize)),
            closed: RwLock::default(),
            insisting: Arc::default(),
        }
    }
}

/// Room for one caller's write, which it keeps from tier to tier.
pub(crate) struct Place {
    _permit: OwnedSemaphorePermit,
    waiting_since: Instant,
}

/// An insert that a tier has answered.
pub(crate) struct Placed {
    pub tier: Arc<Tier>,
    pub landed: Landed,
    pub sent_at: Instant,
}

struct Journey<F> {
    chain: Arc<Chain>,
    place: Place,
    id_was_given: bool,
    /// Why each tier so far has failed it, or was passed over.
    errors: Vec<StoreError>,
    reply: F,
}

impl Chain {
    /// Waits its turn for room, which keeps memory bounded when callers give up on their futures
    /// faster than the stores write. `None` once no more are taken.
    pub async fn place(&self, weight: usize) -> Option<Place> {
        let waiting_since = Instant::now();
        let places = u32::try_from(1 + weight / PLACE_BYTES).unwrap_or(PLACES).min(PLACES);
        let permit = Arc::clone(&self.router.places).acquire_many_owned(places).await.ok()?;
        Some(Place { _permit: permit, waiting_since })
    }

    /// Sends a caller's insert. `reply` runs on the services thread whether or not the caller still
    /// waits. If no more are taken, it is dropped instead.
    pub fn send(
        self: &Arc<Self>,
        place: Place,
        insert: Insert,
        id_was_given: bool,
        reply: impl FnOnce(Result<Placed, StoreError>) + Send + 'static,
    ) {
        let journey =
            Journey { chain: Arc::clone(self), place, id_was_given, errors: Vec::new(), reply };
        if let Ok(closed) = self.router.closed.read()
            && !*closed
        {
            journey.visit(self.first_choice(), insert);
        }
    }

    /// Sends an insert of the node's own round the tiers until one takes it. It fails only if it is
    /// too large for all of them.
    pub fn insist(
        self: &Arc<Self>,
        insert: Insert,
    ) -> impl Future<Output = Result<Placed, StoreError>> + use<> {
        let chain = Arc::clone(self);
        let owed = chain.router.insisting.add();
        async move {
            let _owed = owed;
            loop {
                match chain.go_round(&insert).await {
                    Err(error) if error.kind() != StoreErrorKind::TooLarge => {}
                    placed => return placed,
                }
                tokio::time::sleep(ROUND_PAUSE).await;
            }
        }
    }

    /// Takes no more writes from callers.
    pub fn refuse_callers(&self) {
        self.router.places.close();
        if let Ok(mut closed) = self.router.closed.write() {
            *closed = true;
        }
    }

    /// Waits until every write that was sent has been answered.
    pub async fn drained(&self) {
        self.router.insisting.none_left().await;
        // In order, because a write that one tier fails goes on to a later one.
        for tier in &self.tiers {
            tier.committer.unanswered.none_left().await;
        }
    }

    /// With every tier down, the first is tried all the same: it may have come back this instant.
    fn first_choice(&self) -> &Arc<Tier> {
        self.first_up(0).unwrap_or(&self.tiers[0])
    }

    async fn go_round(&self, insert: &Insert) -> Result<Placed, StoreError> {
        let (mut next, mut errors) = (Some(self.first_choice()), Vec::new());
        while let Some(tier) = next {
            let sent_at = Instant::now();
            match tier.committer.request(Write::Insert(insert.clone()), insert.payload.len()).await
            {
                Ok(landed) => return Ok(Placed { tier: Arc::clone(tier), landed, sent_at }),
                Err(error) => self.add_error(&mut errors, tier, error),
            }
            next = self.first_up(tier.position + 1);
        }
        Err(self.give_up(errors))
    }

    /// Keeps `errors` in step with the tiers.
    fn add_error(&self, errors: &mut Vec<StoreError>, tier: &Tier, error: StoreError) {
        errors.extend(self.tiers[errors.len()..tier.position].iter().map(|it| it.why_down()));
        errors.push(error);
    }

    fn give_up(&self, mut errors: Vec<StoreError>) -> StoreError {
        errors.extend(self.tiers[errors.len()..].iter().map(|tier| tier.why_down()));
        together(errors)
    }
}

impl<F: FnOnce(Result<Placed, StoreError>) + Send + 'static> Journey<F> {
    fn visit(self, tier: &Arc<Tier>, insert: Insert) {
        let sent_at = Instant::now();
        // Time spent waiting for a place counts only against a tier that is to blame for it.
        let is_to_blame = self.errors.is_empty() && tier.health.is_down();
        let waiter = Waiter::Caller {
            since: if is_to_blame { self.place.waiting_since } else { sent_at },
            has_a_fallback: self.chain.first_up(tier.position + 1).is_some(),
        };
        let spare = (tier.position + 1 < self.chain.tiers.len()).then(|| insert.clone());
        let (weight, answering) = (insert.payload.len(), Arc::clone(tier));
        let reply = move |answer| self.go_on(answering, answer, sent_at, spare);
        tier.committer.push(Write::Insert(insert), weight, waiter, Box::new(reply));
    }

    fn go_on(mut self, tier: Arc<Tier>, answer: Answer, sent_at: Instant, spare: Option<Insert>) {
        let error = match answer {
            Ok(landed) => return (self.reply)(Ok(Placed { tier, landed, sent_at })),
            // Another transaction may be storing this very task, so it must not go elsewhere too.
            Err(error) if error.kind() == StoreErrorKind::Contended && self.id_was_given => {
                let in_doubt = self.errors.iter().chain([&error]).any(StoreError::may_have_landed);
                return (self.reply)(Err(error.in_doubt(in_doubt)));
            }
            Err(error) => error,
        };
        let chain = Arc::clone(&self.chain);
        chain.add_error(&mut self.errors, &tier, error);
        match chain.first_up(tier.position + 1).zip(spare) {
            Some((next, insert)) => self.visit(next, insert),
            None => (self.reply)(Err(chain.give_up(self.errors))),
        }
    }
}
