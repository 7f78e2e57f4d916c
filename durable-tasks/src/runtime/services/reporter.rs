//! Tells each store that this node is there, and how it is doing. That is also how an idle node
//! learns of an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::admin::{NodeInfo, REPORT_KEPT_FOR, REPORT_PERIOD};
use crate::chain::Tier;
use crate::registry;
use crate::runtime::node::Node;
use crate::store::{StoreError, Write};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    let (started, mut info) = (Instant::now(), describe(&node));
    let (mut next_sweep, mut progress) = (started + REPORT_PERIOD, 0);
    while !node.shutdown.is_over() {
        info.uptime = started.elapsed();
        info.is_stopping = node.shutdown.has_begun();
        info.queues = node.pool.usage();
        info.tiers = node.tier_health();
        info.totals = node.events.totals();
        // A broker keeps no report, and one that takes messages needs no check.
        let is_busy = std::mem::replace(&mut progress, tier.committer.progress()) != progress;
        // The prober tries a tier that is down.
        if !(tier.health.is_down() || tier.is_broker && is_busy) {
            let report = Write::Report(node.id, Some(info.to_report()));
            let _ = tier.committer.request(report, 0).await;
            if !tier.is_broker && Instant::now() >= next_sweep && sweep(&tier).await.is_ok() {
                next_sweep = Instant::now() + SWEEP_PERIOD;
            }
        }
        tokio::time::sleep(REPORT_PERIOD).await;
    }
}

/// For when the shutdown is over, and so no report can follow.
pub(super) async fn withdraw(node: &Node) {
    let up = node.chain.stores.iter().filter(|store| !store.health.is_down());
    let removals = up.map(|store| store.committer.request(Write::Report(node.id, None), 0));
    let _ = tokio::time::timeout(node.settings.store_timeout, join_all(removals)).await;
}

/// What doesn't change.
fn describe(node: &Node) -> NodeInfo {
    let all = registry::entries().into_iter().map(|entry| entry.options());
    let run_here = all.filter(|options| node.pool.queue_named(options.queue).is_some());
    NodeInfo {
        host: hostname::get().unwrap_or_default().to_string_lossy().into_owned(),
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        tasks: run_here.clone().map(|options| options.name.to_owned()).collect(),
        aliases: run_here.flat_map(|options| options.aliases).map(|&it| it.to_owned()).collect(),
        ..NodeInfo::default()
    }
}

/// Removes what nodes that died have left.
async fn sweep(store: &Tier) -> Result<(), StoreError> {
    let mut old = store.reports().await?;
    old.retain(|report| report.age > REPORT_KEPT_FOR);
    // In one order on all nodes, so that two can't deadlock.
    old.sort_by_key(|report| report.node.0);
    join_all(old.iter().map(|it| store.committer.request(Write::Report(it.node, None), 0))).await;
    Ok(())
}
