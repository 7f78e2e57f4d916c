//! Keeps the gauges current. Unless a recorder is installed, it asks the stores nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::chain::Tier;
use crate::meters::{self, Metric};
use crate::record::{DEAD_LETTER_NOTE, MAX_STORED_NAME_BYTES, Status};
use crate::registry;
use crate::runtime::events::OTHER_NAMES;
use crate::runtime::node::Node;
use crate::store::{Count, Survey};
use crate::sync::lock;

const PERIOD: Duration = Duration::from_secs(1);
const STORE_PERIOD: Duration = Duration::from_secs(2);
/// A SQL store reads an entry for each task that it counts, and then rests this many times as long.
const USUAL_REST: u32 = 100;
const LONGEST_USUAL_REST: Duration = Duration::from_secs(30);
const LEAST_REST: u32 = 10;
/// A recorder keeps each series for good, so only this many names that the program lacks get one.
const MAX_UNKNOWN_NAMES: usize = 100;

pub(super) async fn run(node: Arc<Node>) {
    let readings = Vec::from_iter(node.chain.tiers.iter().map(|_| Reading::default()));
    let of_names = async {
        let mut unknown = BTreeSet::new();
        loop {
            tokio::time::sleep(PERIOD).await;
            if set_own(&node) {
                node.events.announce();
                set_by_name(&node, &readings, &mut unknown);
            }
        }
    };
    // Each apart, so that a long count or a silent store holds up no other figure.
    let tiers = || node.chain.tiers.iter().zip(&readings);
    let surveys = join_all(tiers().map(|(tier, reading)| reading.keep_surveying(&node, tier)));
    let stores = tiers().filter(|(tier, _)| !tier.is_broker);
    let counts = join_all(stores.map(|(tier, reading)| reading.keep_counting(&node, tier)));
    tokio::join!(of_names, surveys, counts);
}

/// Says whether a recorder listens.
fn set_own(node: &Node) -> bool {
    let namespace = &node.settings.namespace;
    for queue in node.pool.usage() {
        let set = |metric: Metric, value: usize| {
            metric.series(namespace, &[("queue", &queue.name)]).set(value as f64);
        };
        set(meters::WORKERS, queue.workers);
        set(meters::BUSY, queue.busy);
        set(meters::WAITING, queue.waiting);
    }
    let mut is_heard = false;
    for tier in node.tier_health() {
        for (metric, holds) in [(meters::TIER_UP, tier.up), (meters::TIER_FULL, tier.full)] {
            let series = metric.series(namespace, &[("store", &tier.label)]);
            is_heard |= series.set_if_heard(u8::from(holds).into());
        }
    }
    is_heard
}

/// What a store last showed. It stands through an outage: the backlog hasn't gone away.
#[derive(Default)]
struct Reading {
    survey: Mutex<Option<Survey>>,
    counts: Mutex<Option<Vec<Count>>>,
}

fn may_ask(node: &Node, tier: &Tier) -> bool {
    !node.shutdown.is_over() && !tier.health.is_down() && set_own(node)
}

impl Reading {
    async fn keep_surveying(&self, node: &Arc<Node>, tier: &Tier) {
        let labels = [("store", tier.label())];
        let in_broker = meters::BROKER_BACKLOG.series(&node.settings.namespace, &labels);
        loop {
            match may_ask(node, tier) {
                true if tier.is_broker => {
                    tier.backlog().await.iter().for_each(|it| in_broker.set(it.messages as f64));
                }
                true => _ = node.survey(tier).await.map(|it| lock(&self.survey).replace(it)),
                false => {}
            }
            tokio::time::sleep(STORE_PERIOD).await;
        }
    }

    async fn keep_counting(&self, node: &Node, store: &Tier) {
        loop {
            let asked_at = Instant::now();
            if may_ask(node, store)
                && let Ok(counts) = store.counts_patiently().await
            {
                *lock(&self.counts) = Some(counts);
            }
            let took = asked_at.elapsed();
            let rest = (took * USUAL_REST).clamp(STORE_PERIOD, LONGEST_USUAL_REST);
            tokio::time::sleep(rest.max(took * LEAST_REST)).await;
        }
    }
}

#[derive(Default)]
struct Figures {
    stored: BTreeMap<Status, u64>,
    oldest_due: Duration,
}

/// The Prometheus exporter takes a backslash for an escape, so two such names could become one.
fn suits_a_label(name: &str) -> bool {
    (1..=MAX_STORED_NAME_BYTES).contains(&name.len())
        && !name.contains(|character: char| character == '\\' || character.is_control())
}

fn set_by_name(node: &Node, readings: &[Reading], unknown: &mut BTreeSet<String>) {
    let mut label_of = |name: &str| match node.registry.get(name) {
        Some(entry) => entry.options().name.to_owned(),
        None if unknown.contains(name)
            || unknown.len() < MAX_UNKNOWN_NAMES && suits_a_label(name) =>
        {
            unknown.insert(name.to_owned());
            name.to_owned()
        }
        None => OTHER_NAMES.to_owned(),
    };
    let mut by_label = BTreeMap::<String, Figures>::new();
    for Survey { now, lanes, .. } in readings.iter().filter_map(|it| lock(&it.survey).clone()) {
        for lane in lanes.iter().filter(|it| it.lane.name != DEAD_LETTER_NOTE) {
            let oldest = &mut by_label.entry(label_of(&lane.lane.name)).or_default().oldest_due;
            *oldest = now.since(lane.first_due).max(*oldest);
        }
    }
    let counts = readings.iter().filter_map(|it| lock(&it.counts).clone());
    for Count { name, status, tasks } in counts.flatten() {
        if name != DEAD_LETTER_NOTE {
            *by_label.entry(label_of(&name)).or_default().stored.entry(status).or_default() +=
                tasks;
        }
    }
    // A name that has no tasks left goes back to zero.
    let known = registry::entries().into_iter().map(|entry| entry.options().name);
    for label in known.chain([OTHER_NAMES]).map(str::to_owned).chain(unknown.iter().cloned()) {
        by_label.entry(label).or_default();
    }

    // An empty fallback alone would make it look as if there were no backlog.
    let first_store = node.chain.tiers.iter().zip(readings).find(|(tier, _)| !tier.is_broker);
    let was_counted = first_store.is_some_and(|(_, reading)| lock(&reading.counts).is_some());
    let namespace = &node.settings.namespace;
    for (task, Figures { stored, oldest_due }) in &by_label {
        let series = |metric: Metric| metric.series(namespace, &[("task", task)]);
        let options = node.registry.get(task).map(|entry| entry.options());
        let is_paused = options.map_or_else(|| node.pauses.has(task), |it| node.pauses.covers(it));
        let runs_here = options.is_some_and(|it| node.pool.queue_named(it.queue).is_some());
        series(meters::OLDEST_DUE).set(*oldest_due);
        series(meters::PAUSED).set(u8::from(is_paused));
        series(meters::RUNNABLE).set(u8::from(runs_here));
        if was_counted {
            let count = |status| stored.get(&status).map_or(0.0, |&tasks| tasks as f64);
            series(meters::BACKLOG).set(count(Status::Pending));
            for status in Status::ALL {
                let labels = [("task", &**task), ("status", status.as_str())];
                meters::STORED.series(namespace, &labels).set(count(status));
            }
        }
    }
}
