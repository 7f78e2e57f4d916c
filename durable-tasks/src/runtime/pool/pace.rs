//! How long the queue may be by default: as many tasks as this node has just shown it can finish.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_millis(100);
/// Enough to keep the workers busy through a commit of the largest size.
const LONGEST_QUEUE: usize = 2000;

pub(super) struct Pace {
    window_start: Instant,
    this_window: usize,
    last_window: usize,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { window_start: now, this_window: 0, last_window: 0 }
    }

    /// Slow runs don't count. A claim costs little beside one, and when many end together they
    /// would make the node look fast.
    pub fn note_run(&mut self, started: Instant, now: Instant) {
        self.advance(now);
        self.this_window += usize::from(now.saturating_duration_since(started) < WINDOW);
    }

    pub fn queue_capacity(&mut self, now: Instant) -> usize {
        self.advance(now);
        (self.this_window + self.last_window).min(LONGEST_QUEUE)
    }

    fn advance(&mut self, now: Instant) {
        let age = now.saturating_duration_since(self.window_start);
        if age >= WINDOW {
            let last_window = if age < WINDOW * 2 { self.this_window } else { 0 };
            *self = Self { last_window, ..Self::new(now) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_follows_recent_quick_runs_only() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut pace = Pace::new(start);
        assert_eq!(pace.queue_capacity(start), 0);

        (0..30).for_each(|_| pace.note_run(at(10), at(20)));
        assert_eq!(pace.queue_capacity(at(150)), 30);
        assert_eq!(pace.queue_capacity(at(400)), 0);

        (0..64).for_each(|_| pace.note_run(at(0), at(1000)));
        assert_eq!(pace.queue_capacity(at(1000)), 0);

        (0..50_000).for_each(|_| pace.note_run(at(1000), at(1001)));
        assert_eq!(pace.queue_capacity(at(1001)), LONGEST_QUEUE);
    }
}
