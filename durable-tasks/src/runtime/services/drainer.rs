//! Empties a broker into the first store that takes its tasks.
//!
//! Messages are received, inserted, and only then acknowledged. One that comes again after a crash
//! has the same id, and its insert is ignored.

use std::sync::Arc;
use std::time::Duration;

use super::{POLL, is_open, open_after};
use crate::broker::message::{Submission, UNREADABLE};
use crate::broker::{Delivery, Portion};
use crate::chain::{Landed, Order, Placed, Tier};
use crate::record::{KeyRule, State, Status, When};
use crate::runtime::node::Node;
use crate::store::{Insert, Outcome, StoreError, StoreErrorKind};
use crate::task::Options;
use crate::{compression, lifecycle};

const BATCH: usize = 1000;
/// While the pool has enough to do.
const SATED_PAUSE: Duration = Duration::from_millis(5);
/// What is kept of a message that is too large for every store.
const STUMP_BYTES: usize = 4096;

pub(super) async fn run(node: Arc<Node>, broker: Arc<Tier>) {
    while is_open(&node) {
        if let Err(error) = step(&node, &broker).await {
            tracing::debug!(%error, "draining the broker is put off");
            tokio::time::sleep(POLL).await;
        }
    }
    broker.leave().await;
}

async fn step(node: &Node, broker: &Tier) -> Result<(), StoreError> {
    let portion = match portion(node) {
        Ok(portion) => portion,
        Err(pause) => {
            tokio::time::sleep(pause).await;
            return Ok(());
        }
    };
    // Even while its breaker is open: a broker that takes no messages may still give them.
    let deliveries = tokio::select! {
        received = broker.receive(portion) => received,
        () = node.pool.closed() => return Ok(()),
    };
    broker.health.note_receipt(deliveries.as_ref().err());
    let deliveries = deliveries?;
    if deliveries.is_empty() {
        return Ok(());
    }
    let with_origin = |it: &Delivery| Some((insert_for(node, broker, it)?, it.origin.clone()));
    let mut inserts = Vec::from_iter(deliveries.iter().filter_map(with_origin));
    drop(deliveries);
    let mut has_warned = false;
    loop {
        let refusal;
        (inserts, refusal) = store(node, inserts).await;
        if let Some(error) = refusal.filter(|_| !has_warned) {
            tracing::warn!(from = broker.label(), %error, "no store takes a message, so the rest wait behind it");
            has_warned = true;
        }
        if inserts.is_empty() {
            return broker.acknowledge().await;
        }
        if !open_after(node, POLL).await {
            return Ok(());
        }
    }
}

/// How much to take, or else how long to wait.
fn portion(node: &Node) -> Result<Portion, Duration> {
    let up = || node.chain.stores.iter().filter(|store| !store.health.is_down());
    let store = up().find(|store| !store.health.is_short_of_room()).or(up().next()).ok_or(POLL)?;
    let messages = if store.is_local { node.pool.appetite(store.position) } else { BATCH };
    let portion =
        Portion { messages: messages.min(BATCH), bytes: store.budget.bytes(), wait: POLL };
    if messages > 0 { Ok(portion) } else { Err(SATED_PAUSE) }
}

/// `None` for a message that is blank, or is another namespace's to read.
fn insert_for(node: &Node, broker: &Tier, delivery: &Delivery) -> Option<Insert> {
    let is_foreign = |task: &Submission| {
        task.namespace.as_ref().is_some_and(|theirs| *theirs != node.settings.namespace)
    };
    let problem = match delivery.read().transpose()? {
        Ok(task) if !is_foreign(&task) => {
            let insert = Insert::new(task.id, task.name, compression::pack(&task.arguments));
            let due = task.run_at.map_or(When::NOW, When::At);
            // A node's own message lacks nothing, and needs no second write.
            let is_complete = |options: &Options| {
                let has_its_key = task.key.is_some() || !options.has_key;
                !options.needs_preparing()
                    || task.priority.is_some() && has_its_key && options.key_rule.is_none()
            };
            let unprepared =
                !node.registry.get(&insert.name).is_some_and(|it| is_complete(it.options()));
            let state = State {
                priority: task.priority.unwrap_or(0),
                unprepared,
                trace: task.trace,
                ..State::default()
            };
            return Some(Insert { key: task.key, due, state, ..insert });
        }
        Ok(Submission { namespace, .. }) if broker.has_a_group_per_namespace() => {
            tracing::debug!(
                namespace,
                origin = delivery.origin,
                "message left to its own namespace"
            );
            return None;
        }
        Ok(_) => "it is for another namespace, whose nodes may be in the same group; leave the \
                  group out of the URL, or give each namespace a topic of its own"
            .to_owned(),
        Err(problem) => problem,
    };
    let reason = format!("the message at {} can't be run: {problem}", delivery.origin);
    let insert = Insert::new(delivery.derived_id(), UNREADABLE, delivery.body.clone());
    Some(Insert { state: lifecycle::failed_on_arrival(&reason), ..insert })
}

/// Returns those that must be sent again, and why, if a store refused one.
async fn store(
    node: &Node,
    inserts: Vec<(Insert, String)>,
) -> (Vec<(Insert, String)>, Option<StoreError>) {
    let offer = |(insert, _): &(Insert, _)| {
        // From a fallback, it could reach its line after a later one.
        let rule = node.registry.get(&insert.name).and_then(|entry| entry.options().key_rule);
        let is_ordered = rule.is_some_and(|rule| rule != KeyRule::Unique);
        node.chain.offer(
            insert.clone(),
            if is_ordered { Order::FirstStore } else { Order::StoresOnly },
            true,
        )
    };
    let answers = Vec::from_iter(inserts.iter().map(offer));
    let mut arrivals = vec![0; node.chain.stores.len()];
    let (mut again, mut failed, mut refusal) = (Vec::new(), Vec::new(), None);
    for ((insert, origin), answer) in inserts.into_iter().zip(answers) {
        match answer.await {
            // That copy is on its way out, perhaps as this very message.
            Ok(Placed { landed: Landed { outcome: Outcome::Exists { token }, .. }, .. })
                if token.is_for_forwarding() =>
            {
                again.push((insert, origin));
            }
            Ok(Placed { tier, .. }) if insert.state.status == Status::Failed => {
                failed.push((tier, insert));
            }
            Ok(Placed { tier, .. }) => arrivals[tier.position] += 1,
            Err(error) if error.kind() == StoreErrorKind::TooLarge => {
                again.push((stump_of(&insert, &origin, &error), origin));
            }
            Err(error) => {
                refusal = Some(error);
                again.push((insert, origin));
            }
        }
    }

    for (store, tasks) in node.chain.stores.iter().zip(arrivals).filter(|(_, tasks)| *tasks > 0) {
        if node.pool.add_to_backlog(store.position, tasks) {
            store.ask_for_survey();
        }
    }
    let report = async |(tier, Insert { id, name, state, .. }): (Arc<Tier>, Insert)| {
        tracing::error!(%id, error = state.last_error.as_deref(), "message kept as a failed task");
        node.count_failure(&name, &state);
        if let Some(noting) = node.note_dead_letter(&tier, id) {
            let _ = noting.await;
        }
    };
    futures_util::future::join_all(failed.into_iter().map(report)).await;
    (again, refusal)
}

/// Otherwise it would block its partition for good.
fn stump_of(insert: &Insert, origin: &str, error: &StoreError) -> Insert {
    let reason = format!(
        "the message at {origin} is too large for every store, so only its start is kept: {error}"
    );
    let start = compression::unpack_or_keep(&insert.payload, compression::LARGEST);
    let stump = Insert::new(insert.id, UNREADABLE, start[..start.len().min(STUMP_BYTES)].to_vec());
    Insert { state: lifecycle::failed_on_arrival(&reason), ..stump }
}
