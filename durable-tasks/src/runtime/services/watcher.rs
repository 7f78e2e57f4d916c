//! Looks in the store for the results that someone awaits, of tasks that this node doesn't hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::POLL;
use crate::record::Record;
use crate::runtime::handle::TaskError;
use crate::runtime::node::Node;
use crate::runtime::results::{MailboxKey, Verdict};
use crate::store::{Filter, Query, StoreError};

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
        look_up(node, keys).await.ok()?;
    }
    next_look
}

/// Reads the states first, so that the outputs can then be fetched in calls of a bounded size.
async fn look_up(node: &Node, keys: &[MailboxKey]) -> Result<(), StoreError> {
    let find = async |keys: &[MailboxKey], output_bytes| {
        let ids = Filter::Ids(keys.iter().map(|&(id, _)| id).collect());
        let query = Query { outputs: output_bytes > 0, ..Query::new(ids, BATCH) };
        let page = node.tier.find_large(query, output_bytes).await?;
        Ok(page.records.into_iter().map(|record| (record.id, record)).collect::<HashMap<_, _>>())
    };
    let deliver = |key @ (id, _): MailboxKey, record: Option<&Record>| {
        let verdict = match record {
            Some(record) => Verdict::of(record.name.clone(), record.state.clone()),
            None => Some(Verdict::Error(TaskError::NotFound(id))),
        };
        verdict.inspect(|verdict| node.results.deliver_lookup(key, verdict));
    };

    let states = find(keys, 0).await?;
    let mut groups: Vec<(Vec<MailboxKey>, usize)> = Vec::new();
    for &key in keys {
        match (states.get(&key.0), groups.last_mut()) {
            (record @ (None | Some(Record { output_len: 0, .. })), _) => deliver(key, record),
            (Some(record), Some((group, bytes))) if *bytes < node.tier.budget.bytes() => {
                group.push(key);
                *bytes += record.output_len;
            }
            (Some(record), _) => groups.push((vec![key], record.output_len)),
        }
    }
    for (group, bytes) in groups {
        let records = find(&group, bytes).await?;
        group.into_iter().for_each(|key| deliver(key, records.get(&key.0)));
    }
    Ok(())
}
