//! Takes back the tasks of nodes that have died or lost touch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{POLL, open_after};
use crate::chain::{Landed, Tier};
use crate::flow;
use crate::lifecycle;
use crate::record::{Record, Status, Timestamp};
use crate::runtime::hold::Hold;
use crate::runtime::node::Node;
use crate::store::{Filter, Outcome, Query, Set, StoreError, Target, Write};

const BATCH: usize = 1000;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    let period = (node.settings.lease / 10).min(POLL * 2);
    let mut contact = None;
    loop {
        let recovered = pass(&node, &tier, &mut contact).await.unwrap_or_else(|_| {
            contact = None;
            0
        });
        if !open_after(&node, if recovered > 0 { Duration::ZERO } else { period }).await {
            return;
        }
    }
}

/// A spell in which the store has taken every write of this node, without a long gap on either
/// clock.
///
/// After an outage, or a jump of the store's clock, every lease looks expired. Their owners get a
/// whole lease to renew them first.
#[derive(Clone, Copy)]
struct Contact {
    since: Instant,
    last: Instant,
    store_time: Timestamp,
    failed_writes: u64,
}

impl Contact {
    fn extend(
        previous: Option<Self>,
        store_time: Timestamp,
        failed_writes: u64,
        lease: Duration,
    ) -> Self {
        let now = Instant::now();
        let unbroken = |it: &Self| {
            let gap = (now - it.last).max(store_time.since(it.store_time));
            it.failed_writes == failed_writes && gap < lease / 2
        };
        let since = previous.filter(unbroken).map_or(now, |it| it.since);
        Self { since, last: now, store_time, failed_writes }
    }

    fn has_lasted(contact: Option<Self>, lease: Duration) -> bool {
        contact.is_some_and(|it| it.last - it.since >= lease)
    }
}

/// Returns how many tasks it took back.
async fn pass(
    node: &Node,
    tier: &Tier,
    contact: &mut Option<Contact>,
) -> Result<usize, StoreError> {
    let lease = node.settings.lease;
    let or_expired = Contact::has_lasted(*contact, lease);
    let abandoned =
        tier.find(Query::new(Filter::Abandoned { or_expired }, BATCH), 0).await?.records;

    // After the read, so that an outage or a jump just before or during it is noticed.
    let survey = tier.survey().await?;
    if survey.running.is_empty() {
        // A lease that starts now gives time enough to catch up.
        *contact = None;
        return Ok(0);
    }
    tier.committer.request(Write::Heartbeat, 0).await?;
    *contact = Some(Contact::extend(*contact, survey.now, tier.health.failed_writes(), lease));
    if or_expired && !Contact::has_lasted(*contact, lease) {
        return Ok(0);
    }

    let is_held = |record: &Record| {
        let is_its = |hold: &Arc<Hold>| hold.token.cancelling() == record.token.cancelling();
        node.pool.read(|books| books.hold(record.id).is_some_and(is_its))
    };
    let mut writes = Vec::new();
    for record in abandoned.into_iter().filter(|it| !is_held(it)) {
        if let Some(set) = take_back(node, tier, &record).await {
            let record = Record { state: set.state.clone(), ..record };
            writes.push((tier.committer.request(Write::Set(set), record.payload_len), record));
        }
    }

    let mut recovered = 0;
    for (answer, record) in writes {
        // A failed commit breaks the contact by itself, and a locked row shouldn't.
        if let Ok(Landed { outcome: Outcome::Done, .. }) = answer.await {
            recovered += 1;
            log(&record);
            if record.state.status == Status::Failed {
                node.count_failure(&record.name, &record.state);
            }
            tier.ask_for_survey();
        }
    }
    if recovered > 0 {
        tracing::warn!(tasks = recovered, "took back tasks whose node died or lost touch");
    }
    Ok(recovered)
}

async fn take_back(node: &Node, tier: &Tier, record: &Record) -> Option<Set> {
    let state = if record.token.is_cancelling() {
        lifecycle::after_cancel(&record.state)
    } else if record.owner == Some(node.id) || record.token.is_for_forwarding() {
        // This node's own lease on a task that it doesn't hold comes from a lost reply.
        record.state.with_status(Status::Pending)
    } else {
        lifecycle::after_crash(&record.state)
    };
    let mut follow_up = None;
    if state.status == Status::Failed {
        // Only a node that knows the name can tell whether it has an `on_failed`.
        let options = node.registry.get(&record.name)?.options();
        if options.on_failed.is_some() {
            let whole = tier.whole(vec![record.id], record.size()).await.ok()?.pop()?;
            follow_up = flow::follow_up(options, &state, whole.key.as_deref(), &whole.payload);
        }
        node.note_dead_letter(tier, record.id);
    }
    Some(Set {
        unless_renewed_past: Some(record.lease_until),
        slot: flow::slot_change(&state),
        follow_up,
        ..Set::new(Target::from(record), state)
    })
}

fn log(Record { id, name, key, state, .. }: &Record) {
    let (task, crashes) = (&**name, state.crashes);
    if state.status == Status::Failed {
        tracing::error!(task, %id, key, error = state.last_error.as_deref(), "task failed for good");
    } else if crashes >= lifecycle::SUSPECT_AFTER {
        tracing::warn!(task, %id, key, crashes, "task was held through repeated crashes");
    } else {
        tracing::debug!(task, %id, key, crashes, "task taken back");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(10);

    /// Whether a long contact survives a pass that comes so much later on each clock.
    fn survives(own_gap: u64, store_gap: u64, failed_writes: u64) -> bool {
        let last = Instant::now() - Duration::from_secs(own_gap);
        let store_time = Timestamp::default();
        let before = Contact { since: last - LEASE, last, store_time, failed_writes: 0 };
        let store_time = store_time.plus(Duration::from_secs(store_gap));
        Contact::has_lasted(
            Some(Contact::extend(Some(before), store_time, failed_writes, LEASE)),
            LEASE,
        )
    }

    #[test]
    fn a_gap_on_either_clock_or_a_failed_write_breaks_contact() {
        assert!(survives(1, 1, 0));
        assert!(!survives(6, 1, 0) && !survives(1, 6, 0) && !survives(1, 1, 1));
    }
}
