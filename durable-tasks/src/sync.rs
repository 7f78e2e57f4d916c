use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// Locks without regard to poisoning: no user code runs under our locks.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until `check` gives a value, looking again after each `notify_waiters` on `changed`.
pub(crate) async fn wait_for<T>(changed: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        // Made before the check, so that a change between the two isn't missed.
        let next_change = changed.notified();
        if let Some(value) = check() {
            return value;
        }
        next_change.await;
    }
}
