//! Tells from a broker's offsets which of its messages have reached a store, and how long the rest
//! have waited, without reading any.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::broker::Partition;

/// What the group has yet to take from a broker.
#[derive(Debug, PartialEq)]
pub(crate) struct Backlog {
    pub messages: u64,
    /// The oldest of them has waited at least this long.
    pub waited: Duration,
}

#[derive(Default)]
pub(super) struct Watermark {
    /// Where the partitions ended at some time, for as long as the group hasn't got that far.
    ahead: Option<(Instant, Vec<Partition>)>,
    /// All that was sent before the first time had been acknowledged by the second.
    passed: Option<(Instant, Instant)>,
    last_asked_at: Option<Instant>,
}

impl Watermark {
    pub fn advance(&mut self, asked_at: Instant, partitions: Vec<Partition>) -> Backlog {
        let messages = partitions.iter().map(|it| it.end.saturating_sub(it.acknowledged)).sum();
        let waited =
            |since| Backlog { messages, waited: asked_at.saturating_duration_since(since) };
        // Readings can overtake each other.
        if self.last_asked_at.is_some_and(|last| asked_at < last) {
            return waited(self.ahead.as_ref().map_or(asked_at, |(since, _)| *since));
        }
        self.last_asked_at = Some(asked_at);
        if let Some((since, ends)) = &self.ahead {
            let now: HashMap<_, _> = partitions.iter().map(|it| (&it.name, it)).collect();
            // A partition may have been removed, or made anew.
            let is_passed = |then: &Partition| {
                now.get(&then.name).is_none_or(|it| it.acknowledged >= then.end.min(it.end))
            };
            if !ends.iter().all(is_passed) {
                return waited(*since);
            }
            self.passed = Some((*since, Instant::now()));
        }
        self.ahead = (messages > 0).then_some((asked_at, partitions));
        if messages == 0 {
            self.passed = Some((asked_at, Instant::now()));
        }
        waited(asked_at)
    }

    pub fn is_drained_up_to(&self, time: Instant, known_by: Instant) -> bool {
        self.passed
            .is_some_and(|(sent_before, learnt_at)| sent_before >= time && learnt_at <= known_by)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_topic_is_drained_up_to_a_time_though_it_is_never_empty() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watermark = Watermark::default();
        let mut look = |second, offsets: &[(u64, u64)]| {
            let partition = |(name, &(acknowledged, end)): (usize, _)| Partition {
                name: name.to_string(),
                acknowledged,
                end,
            };
            let partitions = offsets.iter().enumerate().map(partition).collect();
            let Backlog { messages, waited } = watermark.advance(at(second), partitions);
            let drained = (0..9).rfind(|&it| watermark.is_drained_up_to(at(it), Instant::now()));
            (messages, waited.as_secs(), drained)
        };
        assert_eq!(look(1, &[(0, 5), (0, 5)]), (10, 0, None));
        assert_eq!(look(2, &[(9, 9), (4, 6)]), (2, 1, None));
        assert_eq!(look(4, &[(9, 12), (5, 7)]), (5, 0, Some(1)));
        assert_eq!(look(3, &[(9, 10), (6, 6)]), (1, 0, Some(1)));
        assert_eq!(look(2, &[(9, 9), (6, 6)]), (0, 0, Some(1)));
        assert_eq!(look(5, &[(12, 12), (7, 7)]), (0, 0, Some(5)));
    }
}
