//! The points of the charts. Rates come from the nodes' own totals, because the store's counts fall
//! as it is pruned.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::admin::NodeInfo;

pub(super) const KEPT_FOR: Duration = Duration::from_secs(600);
const SPACING: Duration = Duration::from_millis(1900);
/// A node that hasn't reported again is taken to keep its pace for this long.
const PACE_HOLDS: Duration = Duration::from_secs(5);

/// Successes, retries and failures for good, each per second.
type Rates = [f64; 3];

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub at: Instant,
    pub rates: Option<Rates>,
    pub backlog: Option<u64>,
}

#[derive(Default)]
pub(super) struct History {
    pub points: VecDeque<Point>,
    nodes: HashMap<i64, Seen>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    uptime: Duration,
    totals: [u64; 3],
    rates: Rates,
}

impl History {
    pub fn note(&mut self, at: Instant, nodes: &[NodeInfo], backlog: Option<u64>) {
        let last = self.points.back().map(|point| point.at);
        if last.is_some_and(|last| at - last < SPACING) {
            return;
        }
        let seen = |node: &NodeInfo| {
            let before = self.nodes.get(&node.id).copied().unwrap_or_default();
            let totals = [node.totals.succeeded, node.totals.retried, node.totals.failed];
            let span = node.uptime.saturating_sub(before.uptime).as_secs_f64();
            let rate =
                |it: usize| totals[it].saturating_sub(before.totals[it]) as f64 / span.max(1.0);
            let rates = match node.age < PACE_HOLDS {
                true if span > 0.0 => [0, 1, 2].map(rate),
                true => before.rates,
                false => Rates::default(),
            };
            // The first look at a node that has long been up shows only its lifetime's mean.
            let rates = if last.is_some() { rates } else { Rates::default() };
            (node.id, Seen { uptime: node.uptime, totals, rates })
        };
        self.nodes = nodes.iter().map(seen).collect();
        let sum = |it: usize| self.nodes.values().fold(0.0, |sum, node| sum + node.rates[it]);
        self.points.push_back(Point { at, rates: last.map(|_| [0, 1, 2].map(sum)), backlog });
        self.points.retain(|point| at - point.at <= KEPT_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_nodes_that_start_stall_and_leave() {
        let node = |id, uptime, age, succeeded| {
            let (uptime, age) = (Duration::from_secs(uptime), Duration::from_secs(age));
            let mut node = NodeInfo { id, uptime, age, ..NodeInfo::default() };
            node.totals.succeeded = succeeded;
            node
        };
        let (mut history, start) = (History::default(), Instant::now());
        let looks = [
            vec![node(1, 100, 0, 5000)],
            vec![node(1, 102, 0, 5020)],
            vec![node(1, 102, 2, 5020), node(2, 2, 0, 6)],
            vec![node(1, 102, 6, 5020), node(2, 4, 0, 8)],
            vec![],
        ];
        for (look, nodes) in (0..).zip(looks) {
            history.note(start + Duration::from_secs(2 * look), &nodes, None);
        }
        let rates = Vec::from_iter(history.points.iter().map(|it| it.rates.map(|it| it[0])));
        assert_eq!(rates, [None, Some(10.0), Some(13.0), Some(1.0), Some(0.0)]);
    }
}
