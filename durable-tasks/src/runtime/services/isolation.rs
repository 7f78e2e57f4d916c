//! Runs a task that was held through four crashes with nothing beside it.

use std::sync::Arc;
use std::time::Duration;

use crate::lifecycle;
use crate::runtime::hold::Call;
use crate::runtime::node::Node;
use crate::runtime::pool::Books;
use crate::runtime::stop::StopReason;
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

        drop(job.hold.revise(|state| *state = lifecycle::before_running_alone(state)));
        let (set, weight) = (Set::new(target, job.hold.current_state()), payload.len());
        let launcher = Arc::clone(&node);
        tier.committer.insist(Write::Set(set), weight, move |landed| {
            // The write at its end tells a cancel from a lost lease.
            if let Outcome::Stale = landed.outcome {
                job.hold.stop.raise(StopReason::Withdrawn);
            }
            launcher.launch(job);
        });
    }
}
