//! Renews the leases of the tasks that this node holds in memory, and of no others. A renewal is
//! also how it learns of a cancel, and their progress goes along.
//!
//! Each store has a renewer of its own, so that one that is silent costs no lease in another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::POLL;
use crate::chain::Tier;
use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::store::{Outcome, Set, Write};
use crate::sync::lock;

/// However long the lease is, a cancel must arrive soon.
const LONGEST_UNRENEWED: Duration = Duration::from_secs(2);

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    loop {
        tokio::time::sleep((node.settings.lease / 10).min(POLL * 2)).await;
        pass(&node, &tier).await;
    }
}

async fn pass(node: &Arc<Node>, tier: &Tier) {
    let (lease, asked_at) = (node.settings.lease, Instant::now());
    let target = |hold: &Hold, age| {
        hold.lease_older_than(age).filter(|it| it.0.position == tier.position).map(|it| it.1)
    };
    let holds = node.pool.read(Books::holds);
    for hold in holds.iter().filter(|hold| lock(&hold.custody).has_unsent_progress) {
        if let Some(target) = target(hold, Duration::ZERO) {
            lock(&hold.custody).has_unsent_progress = false;
            // Not waited for: it may queue behind large writes, and the run's end stores it too.
            drop(tier.committer.request(Write::Set(Set::new(target, hold.current_state())), 0));
        }
    }

    let renew = |hold: Arc<Hold>| {
        let target = target(&hold, (lease / 4).min(LONGEST_UNRENEWED))?;
        let answer = tier.committer.request(Write::Renew(target, lease), 0);
        Some(async move {
            // After an error the task runs on: no node takes over until the store is back for a lease.
            match answer.await.map(|landed| landed.outcome) {
                Ok(Outcome::Stale) => node.after_stale_write(&hold, tier, target).await,
                Ok(_) => hold.note_renewal(asked_at),
                Err(_) => {}
            }
        })
    };
    join_all(holds.into_iter().filter_map(renew)).await;
}
