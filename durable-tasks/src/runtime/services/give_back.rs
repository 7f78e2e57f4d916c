//! Gives back what has waited too long in the adaptive queue, so that other nodes can run it.

use std::sync::Arc;
use std::time::Duration;

use super::{POLL, open_after};
use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::runtime::pool::Moves;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn run(node: Arc<Node>) {
    while node.settings.queue_capacity.is_none() && open_after(&node, POLL / 2).await {
        // During an outage no other node could take them, and this one can still run them.
        let can_go = |hold: &Hold| hold.tier().is_some_and(|tier| tier.health.takes_writes());
        let give_back = node.pool.evict_older_than(LONGEST_WAIT, can_go);
        node.carry_out(Moves { give_back, ..Moves::default() });
    }
}
