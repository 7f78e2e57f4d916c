//! Removes the records of tasks that finished long ago, or that many newer ones have followed.

use std::sync::Arc;
use std::time::Duration;

use super::{is_open, open_after};
use crate::chain::Tier;
use crate::record::Timestamp;
use crate::runtime::node::Node;
use crate::store::{Outcome, Prune, StoreError, Write};

/// Time enough for another node to read a result, and for a resent insert to find its first.
pub(super) const ALWAYS_KEPT: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_secs(5);

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 16 << 20;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    loop {
        if let Err(error) = pass(&node, &tier).await {
            tracing::debug!(%error, "pruning is put off");
        }
        if !open_after(&node, PERIOD).await {
            return;
        }
    }
}

async fn pass(node: &Node, tier: &Tier) -> Result<(), StoreError> {
    let prune = Prune { before: cutoff(node, tier).await?, limit: BATCH, max_bytes: BATCH_BYTES };
    let mut total = 0;
    while is_open(node)
        && let Outcome::Pruned(removed @ 1..) =
            tier.committer.request(Write::Prune(prune), 0).await?.outcome
    {
        total += removed;
    }
    if total > 0 {
        tracing::debug!(records = total, "pruned finished tasks");
    }
    Ok(())
}

/// A time, not a number of records, so that nodes which prune at once don't remove too many.
async fn cutoff(node: &Node, tier: &Tier) -> Result<Timestamp, StoreError> {
    let now = tier.survey().await?.now;
    let by_count = match node.settings.keep_finished_count {
        // Records of finished work must not keep new work out.
        _ if tier.says_it_is_full() || tier.health.is_short_of_room() => now,
        0 => now,
        count => tier.finish_time(count).await?.unwrap_or_default(),
    };
    Ok(by_count.max(now.minus(node.settings.keep_finished_for)).min(now.minus(ALWAYS_KEPT)))
}
