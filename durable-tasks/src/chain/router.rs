//! Takes a new task to the first tier that is up, and on to the next for as long as they fail it.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::committer::{Answer, Landed};
use super::queue::Waiter;
use super::unanswered::{Owed, Unanswered};
use super::{Chain, Tier, together};
use crate::store::{Insert, StoreError, StoreErrorKind, Write};

/// How many callers' writes may wait. A write takes one more place for each `PLACE_BYTES`.
const PLACES: u32 = 8192;
const PLACE_BYTES: usize = 4096;
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// Which tiers an insert tries. Those of one kind always keep their order.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    AsGiven,
    /// For one that a store serves better, but that a broker can keep from being lost.
    StoresFirst,
    StoresOnly,
    /// For one that has a slot, which only one store can judge.
    FirstStore,
}

pub(super) struct Router {
    places: Arc<Semaphore>,
    /// Read for as long as a caller's write is being queued, so that none slips in after the close.
    closed: RwLock<bool>,
    /// The inserts that have neither landed nor been given up.
    underway: Arc<Unanswered>,
    stores_first: Vec<Arc<Tier>>,
}

impl Router {
    pub fn new(stores: &[Arc<Tier>], brokers: &[Arc<Tier>]) -> Self {
        Self {
            places: Arc::new(Semaphore::new(PLACES as usize)),
            closed: RwLock::default(),
            underway: Arc::default(),
            stores_first: [stores, brokers].concat(),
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
    order: Order,
    /// `None` for a write of the node's own.
    place: Option<Place>,
    id_was_given: bool,
    /// Why each tier so far has failed it, or was passed over.
    errors: Vec<StoreError>,
    reply: F,
    _owed: Owed,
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
        order: Order,
        id_was_given: bool,
        reply: impl FnOnce(Result<Placed, StoreError>) + Send + 'static,
    ) {
        if let Ok(closed) = self.router.closed.read()
            && !*closed
        {
            Journey { place: Some(place), id_was_given, ..self.journey(order, reply) }
                .begin(insert);
        }
    }

    /// Sends an insert of the node's own round the tiers once. It is queued by this call.
    pub fn offer(
        self: &Arc<Self>,
        insert: Insert,
        order: Order,
        id_was_given: bool,
    ) -> impl Future<Output = Result<Placed, StoreError>> + use<> {
        let (reply, answer) = oneshot::channel();
        Journey { id_was_given, ..self.journey(order, |placed| drop(reply.send(placed))) }
            .begin(insert);
        async {
            answer.await.unwrap_or_else(|_| Err(StoreError::unavailable("the store is closed")))
        }
    }

    /// Offers an insert until a tier takes it. It fails only if it is too large for all of them.
    pub fn insist(
        self: &Arc<Self>,
        insert: Insert,
        order: Order,
    ) -> impl Future<Output = Result<Placed, StoreError>> + use<> {
        let chain = Arc::clone(self);
        let owed = chain.router.underway.add();
        async move {
            let _owed = owed;
            loop {
                match chain.offer(insert.clone(), order, false).await {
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
        self.router.underway.none_left().await;
        for tier in &self.tiers {
            tier.committer.unanswered.none_left().await;
        }
    }

    fn journey<F>(self: &Arc<Self>, order: Order, reply: F) -> Journey<F> {
        let (chain, _owed) = (Arc::clone(self), self.router.underway.add());
        Journey { chain, order, place: None, id_was_given: false, errors: Vec::new(), reply, _owed }
    }
}

impl<F: FnOnce(Result<Placed, StoreError>) + Send + 'static> Journey<F> {
    fn tiers(&self) -> &[Arc<Tier>] {
        match self.order {
            Order::AsGiven => &self.chain.tiers,
            Order::StoresFirst => &self.chain.router.stores_first,
            Order::StoresOnly => &self.chain.stores,
            Order::FirstStore => self.chain.stores.get(..1).unwrap_or_default(),
        }
    }

    fn next_up(&self, from: usize) -> Option<usize> {
        (from..self.tiers().len()).find(|&step| !self.tiers()[step].health.is_down())
    }

    /// With every tier down, the first is tried all the same: it may have come back this instant.
    fn begin(self, insert: Insert) {
        let step = self.next_up(0).unwrap_or(0);
        self.visit(step, insert);
    }

    fn visit(self, step: usize, insert: Insert) {
        let Some(tier) = self.tiers().get(step).cloned() else { return self.give_up() };
        let sent_at = Instant::now();
        // Time spent waiting for a place counts only against a tier that is to blame for it.
        let is_to_blame = self.errors.is_empty() && tier.health.is_down();
        let waiter = match &self.place {
            Some(place) => Waiter::Caller {
                since: if is_to_blame { place.waiting_since } else { sent_at },
                has_a_fallback: self.next_up(step + 1).is_some(),
            },
            None => Waiter::Service { since: sent_at },
        };
        let spare = (step + 1 < self.tiers().len()).then(|| insert.clone());
        let weight = insert.payload.len();
        let reply = move |answer| self.go_on(step, answer, sent_at, spare);
        tier.committer.push(Write::Insert(insert), weight, waiter, Box::new(reply));
    }

    fn go_on(mut self, step: usize, answer: Answer, sent_at: Instant, spare: Option<Insert>) {
        let error = match answer {
            Ok(landed) => {
                let tier = Arc::clone(&self.tiers()[step]);
                return (self.reply)(Ok(Placed { tier, landed, sent_at }));
            }
            // Another transaction may be storing this very task, so it must not go elsewhere too.
            Err(error) if error.kind() == StoreErrorKind::Contended && self.id_was_given => {
                let in_doubt = self.errors.iter().chain([&error]).any(StoreError::may_have_landed);
                return (self.reply)(Err(error.in_doubt(in_doubt)));
            }
            Err(error) => error,
        };
        self.pass_over(step);
        self.errors.push(error);
        match self.next_up(step + 1).zip(spare) {
            Some((next, insert)) => self.visit(next, insert),
            None => self.give_up(),
        }
    }

    /// Keeps `errors` in step with the tiers.
    fn pass_over(&mut self, up_to: usize) {
        let skipped = &self.tiers()[self.errors.len()..up_to];
        self.errors.extend(Vec::from_iter(skipped.iter().map(|tier| tier.why_down())));
    }

    fn give_up(mut self) {
        self.pass_over(self.tiers().len());
        (self.reply)(Err(together(self.errors)));
    }
}
