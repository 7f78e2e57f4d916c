//! Where an encoded task goes: into the pool, into the store, or back to its caller.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::Runtime;
use super::handle::Placement;
use super::hold::{Arrival, Call, Storage};
use super::node::Node;
use super::pool::{Admission, Moves, Newcomer, Seat, Spill};
use super::rejection::{Decision, Rejected};
use super::results::Accepted;
use super::services::{POLL, is_a_fallback};
use super::settings::Durability;
use super::submit_error::{Refusal, SubmitErrorKind};
use crate::chain::{Landed, Order, Placed};
use crate::flow;
use crate::record::{State, Status, Token, When};
use crate::registry::{Entry, Runnable};
use crate::store::{Insert, Lease, Outcome, StoreError, StoreErrorKind};
use crate::sync::lock;

/// A rejection after this long without one starts a new overflow, which is logged.
const OVERFLOW_ENDS_AFTER: Duration = Duration::from_secs(60);

/// A task that has passed its checks.
pub(super) struct Encoded {
    pub call: Call,
    pub entry: &'static Entry,
    pub decoded: Box<dyn Runnable>,
    pub state: State,
    pub due: Option<When>,
    /// Only the store can tell whether an id that the caller chose is in use.
    pub id_was_given: bool,
}

impl Encoded {
    pub fn to_insert(&self, lease: Option<Lease>) -> Insert {
        let status = if lease.is_some() { Status::Running } else { Status::Pending };
        Insert {
            due: self.due.unwrap_or(When::NOW),
            slot: flow::first_slot(self.entry.options(), self.call.key.as_deref()),
            ..self.call.to_insert(self.state.with_status(status), lease)
        }
    }

    fn take_seat(self, seat: Seat, token: Token, storage: Storage) -> Moves {
        let Self { call, entry, decoded, mut state, .. } = self;
        state.status = Status::Running;
        let is_in_slot = state.key_rule.is_some();
        let arrival =
            Arrival { call, entry, state, token, is_in_slot, storage, waited: Duration::ZERO };
        let job = arrival.into_job(seat.queue, Some(decoded));
        seat.fill([job])
    }
}

pub(super) enum Route {
    Pool(Seat),
    Wait(oneshot::Receiver<Seat>),
    Store(Option<Spill>),
}

pub(super) enum Receipt {
    InMemory,
    Awaited(oneshot::Receiver<Result<(Placement, Accepted), StoreError>>),
}

impl Receipt {
    pub async fn placement(self) -> Result<(Placement, Accepted), Refusal> {
        match self {
            Self::InMemory => Ok((Placement::Pool, Accepted::OnThisChain)),
            Self::Awaited(answer) => Ok(answer.await.map_err(|_| Refusal::shut_down())??),
        }
    }
}

impl Node {
    /// `task` is the value that the caller passed, for the rejection handler to see.
    pub(super) fn route(
        &self,
        encoded: &Encoded,
        task: &dyn Any,
        through: &Runtime,
    ) -> Result<Route, Refusal> {
        let options = encoded.entry.options();
        if options.key_rule.is_some() {
            self.check_first_store()?;
        }
        let must_be_claimed = encoded.due.is_some()
            || options.waits_its_turn()
            || self.pauses.covers(options)
            || self.rehearsal.is_some();
        let Some(queue) = self.pool.queue_named(options.queue).filter(|_| !must_be_claimed) else {
            return Ok(Route::Store(None));
        };
        let bytes = encoded.call.payload.len();
        let newcomer = Newcomer { queue, priority: encoded.state.priority, bytes };
        match self.pool.admit(newcomer) {
            Admission::Seat(seat) => Ok(Route::Pool(seat)),
            Admission::Closed => Ok(Route::Store(None)),
            Admission::Full => match self.decide(encoded, task) {
                Decision::Wait if !through.is_used_by_a_task() => {
                    Ok(Route::Wait(self.pool.wait_for_seat(newcomer)))
                }
                Decision::Wait | Decision::Persist => {
                    Ok(Route::Store(Some(self.pool.begin_spill(newcomer))))
                }
                Decision::Abort => Err(Refusal::new(
                    SubmitErrorKind::Aborted,
                    "the pool is full, and on_rejected decided Abort; submit it again later",
                )),
            },
        }
    }

    /// A task with a slot goes nowhere else, so the nodes that run it must have that store.
    fn check_first_store(&self) -> Result<(), Refusal> {
        if self.chain.stores.first().is_some_and(|store| !is_a_fallback(self, store)) {
            return Ok(());
        }
        let reason = "a unique, ordered or cron task can't go through a broker; give this node the \
                      store of the nodes that run it, and if that is a SQLite file, list it first";
        Err(Refusal::new(SubmitErrorKind::Invalid, reason))
    }

    fn decide(&self, Encoded { call, entry, .. }: &Encoded, task: &dyn Any) -> Decision {
        let Call { id, key, payload, .. } = call;
        let name = entry.options().name;
        self.events.of(name).rejected.add(1);
        let rejected = Rejected { id: *id, name, key: key.as_deref(), payload, task };
        let decision = self.on_rejected.as_ref().map_or(Decision::Persist, |handler| {
            catch_unwind(AssertUnwindSafe(|| handler(&rejected))).unwrap_or_else(|_| {
                tracing::error!(task = name, %id, key, "on_rejected panicked; storing the task");
                Decision::Persist
            })
        });

        let previous = lock(&self.last_rejection).replace(Instant::now());
        if previous.is_none_or(|at| at.elapsed() >= OVERFLOW_ENDS_AFTER) {
            let queue = entry.options().queue;
            let workers = self.pool.queue_named(queue).map(|queue| self.pool.workers(queue));
            tracing::info!(queue, workers, "the pool is full and is overflowing");
        }
        tracing::debug!(task = name, %id, key, ?decision, "task rejected by the pool");
        decision
    }

    /// Nothing is written or run if the future is dropped. Once it has returned, the task goes
    /// its way whether or not anyone waits for the receipt.
    pub(super) async fn take_in(
        self: &Arc<Self>,
        encoded: Encoded,
        route: Route,
    ) -> Result<Receipt, Refusal> {
        let (seat, spill) = match route {
            Route::Pool(seat) => (Some(seat), None),
            Route::Wait(seat) => (seat.await.ok(), None),
            Route::Store(spill) => (None, spill),
        };
        let has_a_slot = encoded.state.key_rule.is_some();
        let in_memory = self.settings.durability == Durability::OnOverflow
            && !encoded.id_was_given
            && !has_a_slot;
        let seat = match seat {
            Some(seat) if in_memory => {
                self.note_accepted(&encoded.call, Placement::Pool);
                self.carry_out(encoded.take_seat(seat, Token::random(), Storage::Memory));
                return Ok(Receipt::InMemory);
            }
            seat => seat,
        };

        let place =
            self.chain.place(encoded.call.payload.len()).await.ok_or_else(Refusal::shut_down)?;
        let lease = seat.as_ref().map(|_| self.new_lease());
        let insert = encoded.to_insert(lease);

        let seat = seat.zip(lease.map(|lease| lease.token));
        let id_was_given = encoded.id_was_given;
        // Only a store can give a lease, time a delay by its own clock, or know a repeated id.
        let suits_a_store = seat.is_some() || encoded.due.is_some() || id_was_given;
        let order = if has_a_slot {
            Order::FirstStore
        } else if suits_a_store && !self.settings.submit_only {
            Order::StoresFirst
        } else {
            Order::AsGiven
        };
        let sent = Sent { node: Arc::clone(self), encoded, seat, spill };
        let (reply, receipt) = oneshot::channel();
        self.chain.send(place, insert, order, id_was_given, move |answer| {
            drop(reply.send(sent.land(answer)))
        });
        Ok(Receipt::Awaited(receipt))
    }

    pub(super) fn note_accepted(&self, Call { id, name, key, .. }: &Call, placement: Placement) {
        tracing::debug!(task = &**name, %id, key, ?placement, "task accepted");
        if placement != Placement::Duplicate {
            self.events.of(name).submitted.add(1);
        }
    }
}

/// An insert that the chain has. The chain, not the caller, sees it through.
struct Sent {
    node: Arc<Node>,
    encoded: Encoded,
    seat: Option<(Seat, Token)>,
    spill: Option<Spill>,
}

impl Sent {
    fn land(self, answer: Result<Placed, StoreError>) -> Result<(Placement, Accepted), StoreError> {
        let Self { node, encoded, seat, spill } = self;
        let Placed { tier, landed: Landed { outcome, resent }, sent_at } = answer.inspect_err(|error| {
            let Call { id, name, key, .. } = &encoded.call;
            let may_have_landed = error.may_have_landed();
            tracing::error!(task = &**name, %id, key, %error, may_have_landed, "task handed back");
            if !(error.kind() == StoreErrorKind::Contended && encoded.id_was_given) {
                node.count_refusal(name);
            }
            // They try the store together. Seat by seat, each would take a deadline of its own.
            node.pool.dismiss_waiters();
        })?;

        if tier.is_broker {
            node.note_accepted(&encoded.call, Placement::Stored);
            return Ok((Placement::Stored, Accepted::InABrokerBy(Instant::now())));
        }
        let own_token = seat.as_ref().map(|&(_, token)| token);
        let (placement, row) = match outcome {
            Outcome::Inserted { row } if seat.is_some() => (Placement::Pool, row),
            Outcome::Inserted { .. } => (Placement::Stored, None),
            // The first sending landed, and only its reply was lost.
            Outcome::Exists { token } if own_token == Some(token) => (Placement::Pool, None),
            Outcome::Exists { .. } if resent => (Placement::Stored, None),
            Outcome::Exists { .. } => (Placement::Duplicate, None),
            Outcome::Duplicate(first) => {
                node.note_accepted(&encoded.call, Placement::Duplicate);
                return Ok((Placement::Duplicate, Accepted::AsDuplicateOf(first)));
            }
            _ => {
                let problem = "the store gave an insert an impossible outcome; fix its commit";
                return Err(StoreError::misconfigured(problem).in_doubt(true));
            }
        };
        node.note_accepted(&encoded.call, placement);

        match (placement, seat) {
            (Placement::Pool, Some((seat, token))) => {
                let storage = Storage::Leased { tier, row, renewed: sent_at };
                let Moves { start, give_back } = encoded.take_seat(seat, token, storage);
                start.into_iter().for_each(|job| node.launch_soon(job));
                give_back.into_iter().for_each(|job| node.release(job));
            }
            // The replayer's next poll comes soon enough for a longer delay.
            (Placement::Stored, _) if !matches!(encoded.due, Some(When::After(wait)) if wait > POLL) => {
                match spill.map(|spill| spill.land(tier.position)) {
                    Some(false) => {}
                    None if !encoded.entry.options().waits_its_turn() => {
                        tier.stored_due.notify_one()
                    }
                    _ => tier.ask_for_survey(),
                }
            }
            _ => {}
        }
        Ok((placement, Accepted::OnThisChain))
    }
}
