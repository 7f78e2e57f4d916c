//! When the backlog of one store may be replayed, under a replay schedule.

use std::sync::{Arc, Mutex};

use crate::flow::Schedule;
use crate::record::Timestamp;
use crate::sync::lock;
use crate::task::Options;

/// A tick opens it for the tasks that are due by then, until none of them is left.
pub(crate) struct Window {
    schedule: Option<Arc<Schedule>>,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    looked_at: Option<Timestamp>,
    opened_at: Option<Timestamp>,
}

impl Window {
    pub fn new(schedule: Option<Arc<Schedule>>) -> Self {
        Self { schedule, times: Mutex::default() }
    }

    pub fn is_always_open(&self) -> bool {
        self.schedule.is_none()
    }

    /// Tasks that always pass through the store are no backlog, and don't wait.
    pub fn admits(&self, options: &Options, due_at: Timestamp) -> bool {
        self.is_always_open()
            || options.waits_its_turn()
            || lock(&self.times).opened_at.is_some_and(|tick| due_at <= tick)
    }

    pub(super) fn advance(&self, now: Timestamp) {
        let Some(schedule) = &self.schedule else { return };
        let mut times = lock(&self.times);
        let tick = times.looked_at.and_then(|before| schedule.latest(before, now));
        *times = Times {
            looked_at: times.looked_at.max(Some(now)),
            opened_at: tick.or(times.opened_at),
        };
    }

    pub(super) fn close(&self) {
        lock(&self.times).opened_at = None;
    }
}
