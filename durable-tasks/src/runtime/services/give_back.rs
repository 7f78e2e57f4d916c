//! Gives back what has waited too long in the adaptive queue, so that other nodes can run it.

use std::sync::Arc;
use std::time::Duration;

use super::{POLL, Window, open_after};
use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::runtime::pool::Moves;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn run(node: Arc<Node>) {
    // Under a replay schedule, what went back would wait for the next tick.
    let adapts = node.settings.queue_capacity.is_none()
        && node.replay_windows.iter().all(Window::is_always_open);
    while open_after(&node, POLL / 2).await {
        // Whatever the settings: a task that a worker awaits may need one of those to run first.
        let queues = 0..node.pool.queues.len();
        let gives =
            node.pool.read(|books| Vec::from_iter(queues.map(|it| adapts || books.is_stalled(it))));
        if !gives.contains(&true) {
            continue;
        }
        // During an outage no other node could take them, and this one can still run them.
        let can_go = |hold: &Hold| {
            gives[hold.queue] && hold.tier().is_some_and(|tier| tier.health.takes_writes())
        };
        let give_back = node.pool.evict_older_than(LONGEST_WAIT, can_go);
        node.carry_out(Moves { give_back, ..Moves::default() });
    }
}
