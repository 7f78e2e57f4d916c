//! Looks in the store for the results that someone awaits, of tasks that this node doesn't hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::POLL;
use crate::runtime::handle::TaskError;
use crate::runtime::node::Node;
use crate::runtime::results::Verdict;
use crate::store::{Filter, Query};

const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const BATCH: usize = 250;

pub(super) async fn run(node: Arc<Node>) {
    loop {
        let started = Instant::now();
        let next_look = pass(&node, started).await.unwrap_or(started + POLL);
        // However many wait, most of the store's time is left for running tasks.
        tokio::time::sleep((started.elapsed() * 3).clamp(SHORTEST_PERIOD, POLL * 8)).await;
        tokio::select! {
            () = node.results.newly_awaited.notified() => {}
            () = tokio::time::sleep_until(next_look.into()) => {}
        }
    }
}

/// Looks up the results whose turn comes by `horizon`, and returns when the next one's will.
pub(super) async fn pass(node: &Node, horizon: Instant) -> Option<Instant> {
    // The longer a task has taken, the less a little more delay matters.
    let now = Instant::now();
    let schedule = |since| now + (now.saturating_duration_since(since) / 4).min(POLL);
    let (mut keys, next_look) = node.results.due_for_lookup(horizon, schedule);
    node.pool.read(|books| keys.retain(|&(id, _)| books.hold(id).is_none()));

    for keys in keys.chunks(BATCH) {
        let ids = keys.iter().map(|&(id, _)| id).collect();
        let page = node.tier.find(Query::new(Filter::Ids(ids), BATCH)).await.ok()?;
        let verdicts: HashMap<_, _> =
            page.records.into_iter().map(|it| (it.id, Verdict::of(it.name, it.state))).collect();
        for &key @ (id, _) in keys {
            match verdicts.get(&id) {
                Some(Some(verdict)) => node.results.deliver_lookup(key, verdict),
                Some(None) => {}
                None => node.results.deliver_lookup(key, &Verdict::Error(TaskError::NotFound(id))),
            }
        }
    }
    next_look
}
