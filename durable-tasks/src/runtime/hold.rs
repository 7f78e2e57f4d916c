//! A task that this node has in memory, from its arrival until its next state is stored.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::stop::{StopReason, StopSignal};
use crate::lifecycle::{ALONE_AFTER, SUSPECT_AFTER};
use crate::record::{Name, Record, State, Status, TaskId, Token};
use crate::registry::{Entry, Runnable};
use crate::store::{Insert, Lease, Target};
use crate::sync::lock;

/// Who a task is and what it was given.
#[derive(Clone)]
pub(crate) struct Call {
    pub id: TaskId,
    pub name: Name,
    pub key: Option<String>,
    pub payload: Bytes,
}

impl Call {
    pub fn to_insert(&self, state: State, lease: Option<Lease>) -> Insert {
        let plain = Insert::new(self.id, self.name.clone(), self.payload.clone());
        Insert { key: self.key.clone(), state, lease, ..plain }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// Under `OnOverflow`, the store hasn't heard of it.
    Memory,
    /// Its insert is queued. It has no lease to renew yet, but the write for its end may follow.
    BeingInserted,
    Leased {
        row: Option<i64>,
        renewed: Instant,
    },
    /// It is no longer this node's.
    Lost,
}

pub(crate) struct Hold {
    pub call: Call,
    pub entry: &'static Entry,
    pub state: State,
    pub token: Token,
    pub storage: Mutex<Storage>,
    /// Set, under the lock on `storage`, once the write for its end is on its way.
    pub ending: AtomicBool,
    pub stop: Arc<StopSignal>,
}

impl Hold {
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
        !matches!(*lock(&self.storage), Storage::Memory | Storage::BeingInserted)
    }

    pub fn target(&self, row: Option<i64>) -> Target {
        Target { id: self.call.id, row, status: Status::Running, token: self.token }
    }

    /// The task's record, if its lease hasn't been renewed for `age`.
    pub fn lease_older_than(&self, age: Duration) -> Option<Target> {
        match *lock(&self.storage) {
            Storage::Leased { row, renewed } if renewed.elapsed() >= age => Some(self.target(row)),
            _ => None,
        }
    }

    pub fn note_renewal(&self, at: Instant) {
        if let Storage::Leased { renewed, .. } = &mut *lock(&self.storage) {
            *renewed = at;
        }
    }

    /// Returns how it is stored. Its lease is still renewed, because the write may have to wait.
    pub fn end(&self) -> Storage {
        let storage = lock(&self.storage);
        self.ending.store(true, Ordering::Relaxed);
        *storage
    }

    /// Stops the run, and any write for it. After the run's end, a stale lease is to be expected.
    pub fn lose_lease(&self) {
        let was = std::mem::replace(&mut *lock(&self.storage), Storage::Lost);
        if !matches!(was, Storage::Lost) && !self.ending.load(Ordering::Relaxed) {
            let Call { id, name, key, .. } = &self.call;
            tracing::warn!(task = &**name, %id, key, "lease lost; stopping this run of the task");
            self.stop.raise(StopReason::LeaseLost);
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

impl Job {
    pub fn new(
        call: Call,
        entry: &'static Entry,
        state: State,
        token: Token,
        storage: Storage,
    ) -> Self {
        let hold = Hold {
            call,
            entry,
            state,
            token,
            storage: storage.into(),
            ending: false.into(),
            stop: Arc::default(),
        };
        Self { hold: Arc::new(hold), decoded: None, since: Instant::now() }
    }

    pub fn claimed(record: Record, entry: &'static Entry, asked_at: Instant) -> Self {
        let Record { id, name, key, payload, row, state, token, .. } = record;
        let storage = Storage::Leased { row, renewed: asked_at };
        Self::new(Call { id, name, key, payload }, entry, state, token, storage)
    }
}
