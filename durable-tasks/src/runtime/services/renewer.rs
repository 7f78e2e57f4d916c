//! Renews the leases of the tasks that this node holds in memory, and of no others.

use std::sync::Arc;
use std::time::Instant;

use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::store::{Outcome, Write};

pub(super) async fn run(node: Arc<Node>) {
    loop {
        tokio::time::sleep(node.settings.lease / 10).await;
        pass(&node).await;
    }
}

async fn pass(node: &Node) {
    let lease = node.settings.lease;
    let asked_at = Instant::now();
    let renew = |hold: Arc<Hold>| {
        let write = Write::Renew(hold.lease_older_than(lease / 4)?, lease);
        Some((node.tier.committer.request(write, 0), hold))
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
