//! Tries a tier that is in question with a write, so that its breaker opens and closes with no
//! caller having to find out.

use std::sync::Arc;

use super::POLL;
use crate::chain::Tier;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::store::Write;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    // Through the shutdown too, which needs every store that it can get.
    while !node.shutdown.is_over() {
        tokio::time::sleep(POLL).await;
        if tier.health.is_down() && !tier.is_broker && node.chain.has_a_store_up() {
            free_workers_that_wait_for(&node, &tier);
        }
        if tier.health.is_in_question() && tier.open().await.is_ok() {
            let _ = tier.committer.request(Write::Heartbeat, 0).await;
        }
        let reads_fail = tier.health.reads_fail() && !tier.health.is_down();
        if !tier.is_broker && reads_fail {
            let _ = tier.survey().await;
        } else if reads_fail || tier.backlog_is_wanted() {
            let _ = tier.backlog().await;
        }
    }
}

/// The other stores' tasks need them. Memory stays bounded, since this store gives no more leases.
fn free_workers_that_wait_for(node: &Arc<Node>, tier: &Tier) {
    for hold in node.pool.read(Books::holds) {
        if hold.tier().is_some_and(|leased| leased.position == tier.position) {
            node.free_kept_worker(&hold);
        }
    }
}
