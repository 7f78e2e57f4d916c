//! Renews the leases of the tasks that this node holds in memory, and of no others.
//!
//! Each store has a renewer of its own, so that one that is silent costs no lease in another.

use std::sync::Arc;
use std::time::Instant;

use crate::chain::Tier;
use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::store::{Outcome, Write};

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    loop {
        tokio::time::sleep(node.settings.lease / 10).await;
        pass(&node, &tier).await;
    }
}

async fn pass(node: &Node, tier: &Tier) {
    let lease = node.settings.lease;
    let asked_at = Instant::now();
    let renew = |hold: Arc<Hold>| {
        let (leased_by, target) = hold.lease_older_than(lease / 4)?;
        let request = || (tier.committer.request(Write::Renew(target, lease), 0), hold);
        (leased_by.position == tier.position).then(request)
    };
    let renewals: Vec<_> = node.pool.read(Books::holds).into_iter().filter_map(renew).collect();
    for (answer, hold) in renewals {
        // After an error the task runs on: no node takes over until the store is back for a lease.
        match answer.await.map(|landed| landed.outcome) {
            Ok(Outcome::Stale) => hold.lose_lease(),
            Ok(_) => hold.note_renewal(asked_at),
            Err(_) => {}
        }
    }
}
