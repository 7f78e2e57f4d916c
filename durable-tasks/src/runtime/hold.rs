//! A task that this node has in memory, from its arrival until its next state is stored.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::settle::Settling;
use super::stop::{StopReason, StopSignal};
use crate::chain::Tier;
use crate::compression;
use crate::lifecycle::{ALONE_AFTER, SUSPECT_AFTER};
use crate::record::{Name, Record, State, Status, TaskId, Token, Turn};
use crate::registry::{Entry, Runnable};
use crate::store::{Insert, Lease, Target};
use crate::sync::lock;

/// Who a task is and what it was given.
#[derive(Clone)]
pub(crate) struct Call {
    pub id: TaskId,
    pub name: Name,
    pub key: Option<String>,
    /// JSON if this node encoded it, and otherwise as it was stored.
    pub payload: Bytes,
}

impl Call {
    pub fn to_insert(&self, state: State, lease: Option<Lease>) -> Insert {
        let plain = Insert::new(self.id, self.name.clone(), compression::pack(&self.payload));
        Insert { key: self.key.clone(), state, lease, ..plain }
    }
}

pub(crate) enum Storage {
    /// Under `OnOverflow`, no store has heard of it.
    Memory,
    /// Its insert is on its way. If its run has ended meanwhile, that waits here to be stored next.
    BeingInserted(Option<Box<Settling>>),
    Leased {
        tier: Arc<Tier>,
        row: Option<i64>,
        renewed: Instant,
    },
    /// It is no longer this node's.
    Lost,
}

pub(crate) struct Custody {
    pub storage: Storage,
    pub has_ended: bool,
    /// When the run began, for as long as it has ended and still has its worker.
    pub keeps_worker_since: Option<Instant>,
    /// The task's state, if that has changed during the hold.
    revised: Option<Box<State>>,
    pub has_unsent_progress: bool,
}

pub(crate) struct Hold {
    pub call: Call,
    pub entry: &'static Entry,
    pub queue: usize,
    /// As it arrived, but for what earlier runs have `saved`.
    pub state: State,
    pub saved: Option<Bytes>,
    pub token: Token,
    pub is_in_slot: bool,
    /// How long it had been due when it arrived.
    pub waited: Duration,
    pub custody: Mutex<Custody>,
    pub stop: Arc<StopSignal>,
    /// From then on, its record has the [cancelling](Token::cancelling) token.
    cancelled: AtomicBool,
    /// These two are the pool's to change.
    pub is_queued: AtomicBool,
    pub has_a_worker: AtomicBool,
}

impl Hold {
    pub fn size(&self) -> usize {
        self.call.payload.len() + self.saved.as_ref().map_or(0, Bytes::len)
    }

    pub fn current_state(&self) -> State {
        lock(&self.custody).revised.as_deref().unwrap_or(&self.state).clone()
    }

    pub fn revise(&self, change: impl FnOnce(&mut State)) -> MutexGuard<'_, Custody> {
        let mut custody = lock(&self.custody);
        change(custody.revised.get_or_insert_with(|| self.state.clone().into()));
        custody
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Release);
        self.stop.raise(StopReason::Withdrawn);
    }

    pub fn attempt(&self) -> u32 {
        self.state.failures.saturating_add(1)
    }

    pub fn is_suspect(&self) -> bool {
        self.state.crashes >= SUSPECT_AFTER
    }

    pub fn must_run_alone(&self) -> bool {
        self.state.crashes >= ALONE_AFTER
    }

    pub fn is_stored(&self) -> bool {
        !matches!(lock(&self.custody).storage, Storage::Memory | Storage::BeingInserted(_))
    }

    pub fn target(&self, row: Option<i64>) -> Target {
        let token = if self.is_cancelled() { self.token.cancelling() } else { self.token };
        Target { id: self.call.id, row, status: Status::Running, token }
    }

    /// The tier that gave its lease.
    pub fn tier(&self) -> Option<Arc<Tier>> {
        self.lease_older_than(Duration::ZERO).map(|(tier, _)| tier)
    }

    /// The task's tier and record, if its lease hasn't been renewed for `age`.
    pub fn lease_older_than(&self, age: Duration) -> Option<(Arc<Tier>, Target)> {
        match &lock(&self.custody).storage {
            Storage::Leased { tier, row, renewed } if renewed.elapsed() >= age => {
                Some((Arc::clone(tier), self.target(*row)))
            }
            _ => None,
        }
    }

    pub fn note_renewal(&self, at: Instant) {
        if let Storage::Leased { renewed, .. } = &mut lock(&self.custody).storage {
            *renewed = at;
        }
    }

    /// Stops the run, and any write for it. After the run's end, a stale lease is to be expected.
    pub fn lose_lease(&self) {
        let mut custody = lock(&self.custody);
        if !matches!(custody.storage, Storage::Leased { .. }) {
            return;
        }
        custody.storage = Storage::Lost;
        if !custody.has_ended {
            drop(custody);
            let Call { id, name, key, .. } = &self.call;
            tracing::warn!(task = &**name, %id, key, "lease lost; stopping this run of the task");
            self.stop.raise(StopReason::Withdrawn);
        }
    }
}

/// A held task that hasn't started.
pub(crate) struct Job {
    pub hold: Arc<Hold>,
    /// What `submit` decoded. A replayed task is decoded by its worker.
    pub decoded: Option<Box<dyn Runnable>>,
    pub since: Instant,
}

/// What a task comes into the pool with.
pub(crate) struct Arrival {
    pub call: Call,
    pub entry: &'static Entry,
    pub state: State,
    pub token: Token,
    pub is_in_slot: bool,
    pub storage: Storage,
    pub waited: Duration,
}

impl Arrival {
    pub fn claimed(record: Record, entry: &'static Entry, tier: &Arc<Tier>, at: Instant) -> Self {
        let waited = record.updated_at.since(record.due_at.max(record.created_at));
        let Record { id, name, key, payload, row, mut state, token, turn, .. } = record;
        let is_in_slot = turn != Turn::NoSlot;
        // A deploy may have changed it.
        state.key_rule = entry.options().key_rule.filter(|_| is_in_slot);
        let storage = Storage::Leased { tier: Arc::clone(tier), row, renewed: at };
        Self {
            call: Call { id, name, key, payload },
            entry,
            state,
            token,
            is_in_slot,
            storage,
            waited,
        }
    }

    pub fn into_job(self, queue: usize, decoded: Option<Box<dyn Runnable>>) -> Job {
        let Self { call, entry, mut state, token, is_in_slot, storage, waited } = self;
        let custody = Custody {
            storage,
            has_ended: false,
            keeps_worker_since: None,
            revised: None,
            has_unsent_progress: false,
        };
        let hold = Hold {
            call,
            entry,
            queue,
            saved: state.output.take(),
            state,
            token,
            is_in_slot,
            waited,
            custody: custody.into(),
            stop: Arc::default(),
            cancelled: false.into(),
            is_queued: false.into(),
            has_a_worker: false.into(),
        };
        Job { hold: Arc::new(hold), decoded, since: Instant::now() }
    }
}
