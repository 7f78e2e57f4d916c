//! Runs a task that was held through four crashes with nothing beside it.

use std::sync::Arc;
use std::time::Duration;

use crate::lifecycle;
use crate::runtime::hold::Call;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::store::{Outcome, Set, Write};

pub(super) async fn run(node: Arc<Node>) {
    loop {
        let job = node.pool.wait_until(Books::start_alone).await;
        let Some((tier, target)) = job.hold.lease_older_than(Duration::ZERO) else {
            // Its lease is lost, so the run ends as it begins.
            node.launch(job);
            continue;
        };
        let Call { id, name, key, payload } = &job.hold.call;
        tracing::warn!(task = &**name, %id, key, "running a task alone; one more crash fails it");

        let set = Set::new(target, lifecycle::before_running_alone(&job.hold.state));
        let launcher = Arc::clone(&node);
        tier.committer.insist(Write::Set(set), payload.len(), move |landed| {
            if let Outcome::Stale = landed.outcome {
                job.hold.lose_lease();
            }
            launcher.launch(job);
        });
    }
}
