//! How a store has been doing, its circuit breaker, and the log lines that say when those change.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::store::{StoreError, StoreErrorKind};
use crate::sync::lock;

/// How long a store counts as short of room after it last refused a write for that.
const SHORT_OF_ROOM_FOR: Duration = Duration::from_secs(60);
/// How long it counts as full, unless it takes a task. A node that isn't ready is sent none to try.
const FULL_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Health {
    store: String,
    /// The breaker. It opens when a write has waited out the whole deadline, or has failed in a way
    /// that waiting won't mend. Any commit that lands closes it.
    down: AtomicBool,
    condition: Mutex<Condition>,
}

#[derive(Default)]
struct Condition {
    writes_fail: bool,
    reads_fail: bool,
    receipts_fail: bool,
    dead_letters_fail: bool,
    failed_writes: u64,
    last_error: Option<StoreError>,
    last_full: Option<Instant>,
    has_inserted_since_full: bool,
    /// Why the breaker was last said to be open.
    tripped_for: Option<StoreErrorKind>,
}

impl Health {
    pub(super) fn new(store: String) -> Self {
        Self { store, down: false.into(), condition: Mutex::default() }
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Ordering::Relaxed)
    }

    /// Whether a write is needed, to find out if the breaker should open or close.
    pub fn is_in_question(&self) -> bool {
        let Condition { writes_fail, reads_fail, receipts_fail, .. } = *lock(&self.condition);
        writes_fail || reads_fail || receipts_fail || self.is_down()
    }

    pub fn reads_fail(&self) -> bool {
        lock(&self.condition).reads_fail
    }

    pub fn takes_writes(&self) -> bool {
        !lock(&self.condition).writes_fail
    }

    /// Goes up with each commit that fails.
    pub fn failed_writes(&self) -> u64 {
        lock(&self.condition).failed_writes
    }

    /// Why a write last failed or was refused.
    pub fn last_error(&self) -> Option<StoreError> {
        lock(&self.condition).last_error.clone()
    }

    pub fn is_short_of_room(&self) -> bool {
        lock(&self.condition).last_full.is_some_and(|at| at.elapsed() < SHORT_OF_ROOM_FOR)
    }

    pub fn is_full(&self) -> bool {
        let Condition { last_full, has_inserted_since_full, .. } = *lock(&self.condition);
        !has_inserted_since_full && last_full.is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    pub(super) fn note_insert(&self) {
        lock(&self.condition).has_inserted_since_full = true;
    }

    pub(super) fn trip(&self, error: &StoreError) {
        let mut condition = lock(&self.condition);
        condition.last_error = Some(error.clone());
        let before = condition.tripped_for.replace(error.kind());
        drop(condition);
        // A store that comes back with a wrong password must not do so in silence.
        let has_worsened =
            error.kind() != StoreErrorKind::Unavailable && before != Some(error.kind());
        if !self.down.swap(true, Ordering::Relaxed) || has_worsened {
            tracing::error!(store = self.store, %error, "the store is down");
        }
    }

    pub(super) fn note_write(&self, error: Option<&StoreError>) {
        let failed_before = {
            let mut condition = lock(&self.condition);
            if let Some(error) = error {
                condition.failed_writes += 1;
                condition.last_error = Some(error.clone());
            }
            std::mem::replace(&mut condition.writes_fail, error.is_some())
        };
        let was_down = error.is_none() && self.down.swap(false, Ordering::Relaxed);
        self.report_change("writes", failed_before || was_down, error);
    }

    pub(super) fn note_read(&self, error: Option<&StoreError>) {
        let failed_before =
            std::mem::replace(&mut lock(&self.condition).reads_fail, error.is_some());
        self.report_change("reads", failed_before, error);
    }

    pub fn note_receipt(&self, error: Option<&StoreError>) {
        let failed_before =
            std::mem::replace(&mut lock(&self.condition).receipts_fail, error.is_some());
        self.report_change("receipts of messages", failed_before, error);
    }

    pub fn note_dead_letters(&self, error: Option<&StoreError>) {
        let failed_before =
            std::mem::replace(&mut lock(&self.condition).dead_letters_fail, error.is_some());
        self.report_change("sends of dead letters", failed_before, error);
    }

    pub(super) fn note_full(&self, error: &StoreError) {
        if !self.is_short_of_room() {
            tracing::error!(%error, "the store is full; new tasks go to the next, or are handed back");
        }
        let mut condition = lock(&self.condition);
        (condition.last_full, condition.has_inserted_since_full) = (Some(Instant::now()), false);
        condition.last_error = Some(error.clone());
    }

    fn report_change(&self, calls: &str, failed_before: bool, error: Option<&StoreError>) {
        match error {
            Some(error) if !failed_before => tracing::warn!(%error, "store {calls} are failing"),
            None if failed_before => tracing::info!(store = self.store, "store {calls} work again"),
            _ => {}
        }
    }
}
