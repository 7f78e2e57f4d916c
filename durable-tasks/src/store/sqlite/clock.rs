//! The store's clock: this machine's, on which every node of one file runs, or a test's own.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::record::{Timestamp, When};
use crate::sync::lock;

#[derive(Clone, Default)]
pub(crate) struct Clock {
    stopped_at: Option<Arc<Mutex<Timestamp>>>,
}

impl Clock {
    /// One that moves only by [`Self::advance`]. It starts on a whole second, as ticks do.
    pub fn stopped() -> Self {
        let now = Timestamp::from_millis(Self::default().now().as_millis() / 1000 * 1000);
        Self { stopped_at: Some(Arc::new(now.into())) }
    }

    pub fn advance(&self, span: Duration) {
        if let Some(mut time) = self.stopped_at.as_deref().map(lock) {
            *time = time.plus(span);
        }
    }

    /// A stopped clock doesn't round, so a delay needs no millisecond to make up for that.
    pub fn resolve(&self, when: When, now: Timestamp) -> Timestamp {
        match (when, &self.stopped_at) {
            (When::After(span), Some(_)) => now.plus(span.saturating_sub(Duration::from_millis(1))),
            _ => when.resolve(now),
        }
    }

    pub fn now(&self) -> Timestamp {
        if let Some(time) = &self.stopped_at {
            return *lock(time);
        }
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Timestamp::from_millis(elapsed.as_millis().try_into().unwrap_or(u64::MAX))
    }
}
