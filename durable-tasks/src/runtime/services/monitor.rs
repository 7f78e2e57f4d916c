//! Notices what people should be alerted to, and posts it to each sink's outbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{POLL, open_after, supervise};
use crate::alert::{Alert, AlertKind};
use crate::chain::Tier;
use crate::runtime::node::Node;
use crate::store::{LaneSurvey, StoreError, Survey};

const PERIOD: Duration = Duration::from_millis(100);
/// A store is back only once it has stayed so, so that one that flaps makes no flood.
const STEADY_AFTER: Duration = Duration::from_secs(2);
const LONGEST_SURVEY_PERIOD: Duration = Duration::from_secs(5);
/// How long a shutdown waits for the sinks.
const LAST_DELIVERY: Duration = Duration::from_secs(2);

pub(super) fn start(node: &Arc<Node>) {
    if node.outboxes.is_empty() {
        return;
    }
    supervise(node, watch_health_and_counts(Arc::clone(node)));
    for tier in &node.chain.tiers {
        supervise(node, watch_backlog(Arc::clone(node), Arc::clone(tier)));
    }
    for outbox in node.outboxes.iter().map(Arc::clone) {
        supervise(node, async move { outbox.deliver().await });
    }
}

/// Sends what is still untold, because the process may be about to exit.
pub(super) async fn flush(node: &Node) {
    post_counts(node, None);
    let flushing = join_all(node.outboxes.iter().map(|outbox| outbox.flush()));
    let _ = tokio::time::timeout(LAST_DELIVERY, flushing).await;
}

fn post(node: &Node, alert: &Alert) {
    node.outboxes.iter().for_each(|outbox| outbox.post(alert));
}

fn alert(node: &Node, kind: AlertKind, tier: Option<&Tier>) -> Alert {
    let store = tier.map(|tier| tier.label().to_owned());
    Alert { store, ..Alert::new(kind, &node.settings.namespace, node.id) }
}

/// The counts whose pause is over at `now`, or if that is `None`, all.
fn post_counts(node: &Node, now: Option<Instant>) {
    for (kind, name, count) in node.tally.take(now) {
        post(node, &Alert { task: Some(name.into()), count, ..alert(node, kind, None) });
    }
}

/// It runs through the shutdown too, which may be spent waiting for a store.
async fn watch_health_and_counts(node: Arc<Node>) {
    let mut last_seen = vec![[None::<Instant>; 2]; node.chain.tiers.len()];
    loop {
        for (tier, last_seen) in node.chain.tiers.iter().zip(&mut last_seen) {
            let conditions = [
                (AlertKind::StoreDown, tier.health.is_down()),
                (AlertKind::StoreFull, tier.health.is_short_of_room()),
            ];
            for ((kind, holds), last_seen) in conditions.into_iter().zip(last_seen) {
                let has_changed = if holds {
                    last_seen.replace(Instant::now()).is_none()
                } else {
                    last_seen.take_if(|seen| seen.elapsed() >= STEADY_AFTER).is_some()
                };
                if has_changed {
                    post(&node, &Alert { resolved: !holds, ..alert(&node, kind, Some(tier)) });
                }
            }
        }
        post_counts(&node, Some(Instant::now()));
        tokio::time::sleep(PERIOD).await;
    }
}

async fn watch_backlog(node: Arc<Node>, tier: Arc<Tier>) {
    let limit = node.settings.late_after;
    // It takes two looks in a row to change: a task that is retried by hand has an old due time.
    let (mut is_firing, mut was_late) = (false, false);
    while open_after(&node, (limit / 4).clamp(POLL, LONGEST_SURVEY_PERIOD)).await {
        let Ok(oldest) = oldest_due(&node, &tier).await else { continue };
        let late = oldest.filter(|(_, waited)| *waited > limit);
        let is_late = late.is_some();
        if std::mem::replace(&mut was_late, is_late) == is_late && is_firing != is_late {
            is_firing = is_late;
            let (task, waited) = late.unzip();
            let about_store = alert(&node, AlertKind::BacklogLate, Some(&tier));
            post(&node, &Alert { resolved: !is_late, task: task.flatten(), waited, ..about_store });
        }
    }
}

/// Its name, which a broker can't tell, and how long it has waited.
async fn oldest_due(
    node: &Arc<Node>,
    tier: &Tier,
) -> Result<Option<(Option<String>, Duration)>, StoreError> {
    if tier.is_broker {
        return Ok(Some((None, tier.backlog().await?.waited)));
    }
    let Survey { now, mut lanes, .. } = node.survey(tier).await?;
    // Someone means those to wait.
    lanes.retain(|LaneSurvey { lane, first_due, .. }| match node.registry.get(&lane.name) {
        Some(entry) => {
            let window = &node.replay_windows[tier.position];
            !node.pauses.covers(entry.options()) && window.admits(entry.options(), *first_due)
        }
        None => !node.pauses.has(&lane.name),
    });
    let oldest = lanes.into_iter().min_by_key(|lane| lane.first_due);
    Ok(oldest.map(|it| (Some(it.lane.name.into()), now.since(it.first_due))))
}
