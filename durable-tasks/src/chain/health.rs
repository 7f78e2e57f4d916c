//! How a store has been doing, and the log lines that say when that changes.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::store::StoreError;
use crate::sync::lock;

/// How long a store counts as short of room after it last refused a write for that.
const SHORT_OF_ROOM_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Health(Mutex<Condition>);

#[derive(Default)]
struct Condition {
    writes_fail: bool,
    reads_fail: bool,
    failed_writes: u64,
    last_error: Option<StoreError>,
    last_full: Option<Instant>,
}

impl Health {
    pub fn takes_writes(&self) -> bool {
        !lock(&self.0).writes_fail
    }

    /// Goes up with each commit that fails.
    pub fn failed_writes(&self) -> u64 {
        lock(&self.0).failed_writes
    }

    /// Why a write last failed or was refused.
    pub fn last_error(&self) -> Option<StoreError> {
        lock(&self.0).last_error.clone()
    }

    pub fn is_short_of_room(&self) -> bool {
        lock(&self.0).last_full.is_some_and(|at| at.elapsed() < SHORT_OF_ROOM_FOR)
    }

    pub(super) fn note_write(&self, store: &str, error: Option<&StoreError>) {
        let failed_before = {
            let mut condition = lock(&self.0);
            if let Some(error) = error {
                condition.failed_writes += 1;
                condition.last_error = Some(error.clone());
            }
            std::mem::replace(&mut condition.writes_fail, error.is_some())
        };
        report_change(store, "writes", failed_before, error);
    }

    pub(super) fn note_read(&self, store: &str, error: Option<&StoreError>) {
        let failed_before = std::mem::replace(&mut lock(&self.0).reads_fail, error.is_some());
        report_change(store, "reads", failed_before, error);
    }

    pub(super) fn note_full(&self, error: &StoreError) {
        if !self.is_short_of_room() {
            tracing::error!(%error, "the store is full; new tasks are handed back");
        }
        let mut condition = lock(&self.0);
        condition.last_full = Some(Instant::now());
        condition.last_error = Some(error.clone());
    }
}

fn report_change(store: &str, calls: &str, failed_before: bool, error: Option<&StoreError>) {
    match error {
        Some(error) if !failed_before => tracing::warn!(%error, "store {calls} are failing"),
        None if failed_before => tracing::info!(store, "store {calls} work again"),
        _ => {}
    }
}
