//! Looks in the stores for the results that someone awaits, of tasks that this node doesn't hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::POLL;
use super::pruner::ALWAYS_KEPT;
use crate::chain::{Chain, Found, Tier, in_groups};
use crate::record::{Record, Status};
use crate::runtime::handle::TaskError;
use crate::runtime::node::Node;
use crate::runtime::results::{Accepted, MailboxKey, Verdict};
use crate::store::{Filter, Query, StoreError};

const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const BATCH: usize = 250;
/// How long a task is waited for that has left a broker, and so may be in another node's own file.
const PATIENCE: Duration = Duration::from_secs(3600);
/// The same if it may have been pruned instead. Handles share it, since many may be awaited in turn.
const SHORT_PATIENCE: Duration = Duration::from_secs(60);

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
    let ids = Vec::from_iter(keys.iter().map(|&(id, _)| id));
    let asked_at = Instant::now();
    let Found { records, gap } = node.chain.find(&ids, false).await;
    let mut with_outputs = vec![Vec::new(); node.chain.stores.len()];
    for &key in keys {
        match records.get(&key.0) {
            Some((_, record))
                if record.output_len == 0 || record.state.status != Status::Success =>
            {
                deliver(node, key, record);
            }
            Some((tier, record)) => with_outputs[tier.position].push((key, record.output_len)),
            None => not_found(node, key, gap.as_ref().map(|gap| gap.0), asked_at).await?,
        }
    }
    for (tier, sizes) in node.chain.stores.iter().zip(with_outputs) {
        for (keys, bytes) in in_groups(sizes, tier.budget.bytes()) {
            deliver_outputs(node, tier, &keys, bytes).await?;
        }
    }
    // With no store up, the other batches would each wait out a deadline for nothing.
    gap.filter(|_| !node.chain.has_a_store_up()).map_or(Ok(()), |(_, error)| Err(error))
}

/// One that has been forwarded meanwhile is found by the next look.
async fn deliver_outputs(
    node: &Node,
    tier: &Tier,
    keys: &[MailboxKey],
    bytes: usize,
) -> Result<(), StoreError> {
    let ids = Filter::Ids(keys.iter().map(|&(id, _)| id).collect());
    let query = Query { outputs: true, ..Query::new(ids, BATCH) };
    for record in tier.find(query, bytes).await?.records {
        keys.iter().filter(|key| key.0 == record.id).for_each(|&key| deliver(node, key, &record));
    }
    Ok(())
}

fn deliver(node: &Node, key: MailboxKey, record: &Record) {
    match Verdict::of(record.name.clone(), record.state.clone()) {
        Some(verdict) => node.results.deliver_lookup(key, &verdict),
        None => node.results.note_found(key),
    }
}

/// `first_unread` is the position of the first store that couldn't be looked in.
async fn not_found(
    node: &Node,
    key: MailboxKey,
    first_unread: Option<usize>,
    asked_at: Instant,
) -> Result<(), StoreError> {
    let missing_since = node.results.note_missing(key);
    let transaction = node.results.transaction_of(key);
    let mut could_have_it = &node.chain.stores[..];
    let is_its =
        |tier: &&Arc<Tier>| tier.joins_transactions_of == transaction.map(|it| it.database);
    // Written straight to its database, it can since have moved only to an earlier store.
    if let Some(last) = transaction.and(could_have_it.iter().rfind(is_its)) {
        could_have_it = &could_have_it[..=last.position];
    }
    if first_unread.is_some_and(|position| position < could_have_it.len()) {
        return Ok(());
    }
    if transaction.is_none() && may_be_on_its_way(node, key, missing_since, asked_at) {
        return Ok(());
    }
    let Some(number) = transaction.and_then(|it| it.open_as) else {
        node.results.deliver_lookup(key, &Verdict::Error(TaskError::NotFound(key.0)));
        return Ok(());
    };
    for tier in could_have_it.iter().filter(is_its) {
        if tier.is_uncommitted(key.0, number).await? {
            return Ok(());
        }
    }
    // It may have committed since the task was looked for, so the next look decides.
    node.results.note_transaction_ended(key);
    Ok(())
}

/// Whether a task that no store had at `asked_at` may yet come out of a broker.
fn may_be_on_its_way(
    node: &Node,
    key: MailboxKey,
    missing_since: Instant,
    asked_at: Instant,
) -> bool {
    let Chain { stores, brokers, .. } = &*node.chain;
    let is_drained = |time| brokers.iter().all(|broker| broker.is_drained_up_to(time, asked_at));
    let may_be_sent_on = node.settings.submit_only && stores.iter().any(|store| store.is_local);
    match node.results.accepted(key) {
        Some(Accepted::InABrokerBy(sent)) if !is_drained(sent) => true,
        // A node that can't reach the shared store drains the broker into its own file for a while.
        Some(Accepted::InABrokerBy(sent)) if stores.iter().any(|store| !store.is_local) => {
            let is_unpruned = missing_since.saturating_duration_since(sent) < ALWAYS_KEPT;
            is_unpruned && missing_since.elapsed() < PATIENCE
                || node.results.note_overdue(SHORT_PATIENCE) < SHORT_PATIENCE
        }
        Some(_) if !may_be_sent_on => false,
        _ => !is_drained(missing_since),
    }
}
