//! Publishes a copy of each task that fails for good to a broker's dead-letter topic.
//!
//! The debt is itself stored, as a note just ahead of the failure, so that it outlasts a crash and
//! an outage of the broker. A note is a pending record whose payload is the task's id.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::{POLL, is_open};
use crate::broker::message::{Heading, UNREADABLE};
use crate::chain::{Found, Order, Tier, in_groups};
use crate::compression;
use crate::record::{DEAD_LETTER_NOTE, Record, Status, TaskId, When};
use crate::runtime::node::Node;
use crate::store::{Claim, Insert, Lane, Set, StoreError, StoreErrorKind, Take, Target, Write};
use crate::sync::lock;

const BATCH: usize = 250;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a note waits for a task that no store has. Its insert may still be on its way.
const ORPHAN_AFTER: Duration = Duration::from_secs(3600);
/// Bounds the memory for debts that no store would take.
const MAX_UNNOTED: usize = 100_000;

#[derive(Default)]
pub(crate) struct DeadLetters {
    /// A store has notes that are due, or there are debts without one.
    pub due: Notify,
    /// The tasks whose notes were refused, as by a full store, and since when.
    unnoted: Mutex<Vec<(TaskId, Instant)>>,
}

impl DeadLetters {
    fn remember(&self, id: TaskId, since: Instant) {
        let mut unnoted = lock(&self.unnoted);
        if unnoted.len() < MAX_UNNOTED {
            unnoted.push((id, since));
            self.due.notify_one();
        } else {
            log_unpublished(id);
        }
    }
}

fn log_unpublished(id: TaskId) {
    tracing::error!(%id, "a dead letter isn't published: neither a store nor the broker took it");
}

fn note_for(id: TaskId) -> Insert {
    Insert::new(TaskId::new(), DEAD_LETTER_NOTE, format!("\"{id}\""))
}

impl Node {
    /// Call it just before the failure is written to `tier`. The handle ends once that has answered.
    pub(in crate::runtime) fn note_dead_letter(
        &self,
        tier: &Tier,
        id: TaskId,
    ) -> Option<JoinHandle<()>> {
        self.chain.brokers.iter().find(|broker| broker.has_dead_letter_topic)?;
        let noting = tier.committer.request(Write::Insert(note_for(id)), 0);
        let dead_letters = Arc::clone(&self.dead_letters);
        Some(self.services.spawn(async move {
            if noting.await.is_err() {
                dead_letters.remember(id, Instant::now());
            }
        }))
    }
}

pub(super) async fn run(node: Arc<Node>) {
    loop {
        tokio::select! {
            () = node.dead_letters.due.notified() => pass(&node, || is_open(&node)).await,
            () = node.pool.closed() => return,
        }
        let _ = tokio::time::timeout(POLL, node.pool.closed()).await;
    }
}

/// Publishes what it can, and logs what only this process knows of, which may be about to exit.
pub(super) async fn flush(node: &Node, deadline: Instant) {
    if !node.settings.submit_only {
        pass(node, || Instant::now() < deadline).await;
        lock(&node.dead_letters.unnoted).iter().for_each(|&(id, _)| log_unpublished(id));
    }
}

async fn pass(node: &Node, may_go_on: impl Fn() -> bool) {
    let is_fit = |tier: &&Arc<Tier>| tier.has_dead_letter_topic && !tier.health.is_down();
    let broker = node.chain.brokers.iter().find(is_fit);
    let unnoted = std::mem::take(&mut *lock(&node.dead_letters.unnoted));
    let mut gets_on = true;
    for debts in unnoted.chunks(BATCH) {
        let left = if gets_on && may_go_on() {
            pay_or_note(node, broker, debts).await
        } else {
            debts.to_vec()
        };
        gets_on = left.len() < debts.len();
        left.into_iter().for_each(|(id, since)| node.dead_letters.remember(id, since));
    }
    let Some(broker) = broker else { return };
    for store in node.chain.stores.iter().filter(|store| !store.health.is_down()) {
        while may_go_on() && publish_some(node, store, broker).await.unwrap_or(0) == BATCH {}
    }
}

/// Returns the debts that are still only in memory.
async fn pay_or_note(
    node: &Node,
    broker: Option<&Arc<Tier>>,
    debts: &[(TaskId, Instant)],
) -> Vec<(TaskId, Instant)> {
    let mut left = debts.to_vec();
    if let Some(broker) = broker {
        let ages = Vec::from_iter(debts.iter().map(|&(id, since)| (id, since.elapsed())));
        let mut paid = pay(node, broker, &ages).await.into_iter();
        left.retain(|_| paid.next() == Some(false));
    }
    let note = |&(id, _): &(TaskId, _)| node.chain.offer(note_for(id), Order::StoresOnly, false);
    let mut noted = join_all(left.iter().map(note)).await.into_iter();
    left.retain(|_| noted.next().is_some_and(|noted| noted.is_err()));
    left
}

/// Takes tasks with the age of their debts, and says of each whether nothing more is owed.
async fn pay(node: &Node, broker: &Tier, debts: &[(TaskId, Duration)]) -> Vec<bool> {
    let found = node.chain.find(&Vec::from_iter(debts.iter().map(|&(id, _)| id)), false).await;
    let published = publish(node, broker, &found).await;
    let is_paid = |(id, age): &(TaskId, Duration)| match found.records.get(id) {
        Some((_, task)) if task.state.status == Status::Failed => published.contains(id),
        // Its failure may not have landed yet. Otherwise it has been retried, and owes nothing.
        Some((_, task)) => task.state.status != Status::Running,
        None => found.gap.is_none() && *age > ORPHAN_AFTER,
    };
    debts.iter().map(is_paid).collect()
}

/// Returns how many notes it is done with.
async fn publish_some(node: &Node, store: &Tier, broker: &Tier) -> Result<usize, StoreError> {
    let duration = node.settings.lease.max(node.settings.store_timeout * 4);
    let take = Take::new(Lane::new(DEAD_LETTER_NOTE), BATCH);
    let claim = Claim { due_by: None, ..Claim::to_handle(take, store.budget.bytes(), duration) };
    let notes = store.committer.claim(claim).await?;
    if notes.is_empty() {
        return Ok(0);
    }
    let debt = |note: &Record| {
        let task = serde_json::from_slice(&note.payload).unwrap_or(note.id);
        (task, note.updated_at.since(note.created_at))
    };
    let paid = pay(node, broker, &Vec::from_iter(notes.iter().map(debt))).await;
    let settle = |(note, &is_paid): (&Record, &bool)| {
        let later = Set::new(Target::from(note), note.state.with_status(Status::Pending));
        let later = Write::Set(Set { due: Some(When::delayed(RETRY_AFTER)), ..later });
        store.committer.request(if is_paid { Write::Delete(note.into()) } else { later }, 0)
    };
    // If one of these fails, recovery takes the note back when its lease ends.
    join_all(notes.iter().zip(&paid).map(settle)).await;
    Ok(paid.into_iter().filter(|&is_paid| is_paid).count())
}

/// Returns the ids of those that the broker has acknowledged.
async fn publish(node: &Node, broker: &Tier, found: &Found) -> Vec<TaskId> {
    let mut published = Vec::new();
    for store in &node.chain.stores {
        let failed_here = found.records.values().filter(|(tier, task)| {
            tier.position == store.position && task.state.status == Status::Failed
        });
        let sizes = failed_here.map(|(_, task)| (task.id, task.size()));
        for (ids, bytes) in in_groups(sizes, store.budget.bytes().min(broker.budget.bytes())) {
            let tasks = store.whole(ids, bytes).await.unwrap_or_default();
            let copies = tasks.iter().map(|task| copy_of(node, task, true)).collect();
            let mut refusal = None;
            for (task, mut sent) in tasks.iter().zip(broker.send_dead_letters(copies).await) {
                if sent.as_ref().is_err_and(|error| error.kind() == StoreErrorKind::TooLarge) {
                    let without_arguments = vec![copy_of(node, task, false)];
                    sent = broker.send_dead_letters(without_arguments).await.into_iter().collect();
                }
                match sent {
                    Ok(()) => published.push(task.id),
                    Err(error) => refusal = Some(error),
                }
            }
            broker.health.note_dead_letters(refusal.as_ref());
            if refusal.is_some() {
                return published;
            }
        }
    }
    published
}

/// A message that wasn't a task goes as it came.
fn copy_of(node: &Node, task: &Record, with_arguments: bool) -> Bytes {
    if with_arguments && task.name == UNREADABLE {
        return task.payload.clone();
    }
    let heading = Heading {
        task_class: &task.name,
        task_id: task.id,
        task_namespace: &node.settings.namespace,
        task_key: task.key.as_deref(),
        task_run_at: None,
        task_priority: Some(task.state.priority).filter(|&priority| priority != 0),
        task_attempts: Some(task.state.failures),
        task_error: task.state.last_error.as_deref(),
        traceparent: task.state.trace.as_ref().map(|trace| trace.traceparent()),
        tracestate: task.state.trace.as_ref().and_then(|trace| trace.tracestate()),
    };
    let arguments = || compression::unpack_or_keep(&task.payload, node.settings.max_payload);
    heading.write(with_arguments.then(arguments).as_deref())
}
