//! The background services, and the thread that they share.
//!
//! They have a Tokio runtime of their own, so that tasks which block every thread of the
//! application's can't cost a lease.

mod forwarder;
mod give_back;
mod isolation;
mod monitor;
mod prober;
mod pruner;
mod recovery;
mod renewer;
mod replayer;
pub(super) mod shutdown;
mod watcher;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use super::Runtime;
use super::builder::Blueprint;
use super::node::Node;
use super::pool::Pool;
use super::results::Results;
use crate::alert::{Outbox, Tally};
use crate::chain::Chain;
use crate::error::Error;
use crate::record::NodeId;
use crate::store::{Identity, Store};

/// How often the store is asked about what no signal announces.
pub(super) const POLL: Duration = Duration::from_millis(250);

pub(super) async fn start(blueprint: Blueprint) -> Result<Runtime, Error> {
    let (started, outcome) = oneshot::channel();
    let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(tokio) => tokio.block_on(serve(blueprint, started)),
        Err(error) => drop(started.send(Err(out_of_resources(&error)))),
    };
    let thread = std::thread::Builder::new().name("durable-tasks".to_owned());
    thread.spawn(serve).map_err(|error| out_of_resources(&error))?;
    outcome.await.unwrap_or_else(|_| Err(Error::Setup("the store panicked while opening".into())))
}

fn out_of_resources(error: &std::io::Error) -> Error {
    Error::Setup(format!(
        "can't start the runtime's thread ({error}); raise the limits on threads and open files"
    ))
}

async fn serve(blueprint: Blueprint, started: oneshot::Sender<Result<Runtime, Error>>) {
    let node = match open(blueprint).await {
        Ok(node) => node,
        Err(error) => return drop(started.send(Err(error))),
    };
    let settings = &node.settings;
    tracing::info!(
        node = %node.id,
        stores = node.chain.labels().join(", then "),
        namespace = settings.namespace,
        workers = if settings.submit_only { 0 } else { settings.workers },
        durability = ?settings.durability,
        "runtime started"
    );

    for tier in &node.chain.tiers {
        let (committing, node, tier) =
            (Arc::clone(tier), || Arc::clone(&node), || Arc::clone(tier));
        tokio::spawn(async move { committing.commit_forever().await });
        tokio::spawn(prober::run(node(), tier()));
        // A forwarder takes leases too, and may die.
        if !settings.submit_only || tier().position > 0 {
            tokio::spawn(recovery::run(node(), tier()));
        }
        if !settings.submit_only {
            tokio::spawn(replayer::run(node(), tier()));
            tokio::spawn(renewer::run(node(), tier()));
            tokio::spawn(pruner::run(node(), tier()));
        }
    }
    tokio::spawn(watcher::run(Arc::clone(&node)));
    if !settings.submit_only {
        tokio::spawn(isolation::run(Arc::clone(&node)));
        tokio::spawn(give_back::run(Arc::clone(&node)));
    }
    let forward = |tier| tokio::spawn(forwarder::run(Arc::clone(&node), tier));
    let forwarders = node.chain.fallbacks().iter().cloned().map(forward).collect();
    monitor::start(&node);

    // If nobody waits any longer, the handle is dropped here, and that begins the shutdown.
    drop(started.send(Ok(Runtime::owning(Arc::clone(&node)))));
    shutdown::run(&node, forwarders).await;
}

async fn open(blueprint: Blueprint) -> Result<Arc<Node>, Error> {
    let Blueprint { stores, sinks, settings, registry, states, on_rejected, host } = blueprint;
    let id = NodeId::random();
    let with_identity = |(position, store): (usize, Box<dyn Store>)| {
        // No DBA can apply the SQL to a file that each node makes for itself.
        let may_migrate = settings.migrate || position > 0 && store.label().starts_with("sqlite:");
        (store, Identity { namespace: settings.namespace.clone(), node: id, may_migrate })
    };
    let stores = stores.into_iter().enumerate().map(with_identity).collect();
    let chain = Chain::open(stores, settings.store_timeout).await?;
    Ok(Arc::new(Node {
        id,
        registry,
        states,
        on_rejected,
        host,
        services: tokio::runtime::Handle::current(),
        pool: Pool::new(&settings, chain.tiers.len()),
        chain,
        results: Results::default(),
        outboxes: sinks.into_iter().map(Outbox::new).map(Arc::new).collect(),
        tally: Tally::default(),
        last_rejection: Mutex::default(),
        shutdown: shutdown::Shutdown::default(),
        settings,
    }))
}

/// Waits for `period`, and says whether the node still takes on work.
async fn open_after(node: &Node, period: Duration) -> bool {
    tokio::time::sleep(period).await;
    is_open(node)
}

fn is_open(node: &Node) -> bool {
    !node.pool.read(|books| books.closed)
}

/// Groups items of these sizes in order, ending a group with the item that brings it to `max_bytes`.
fn in_groups<T>(
    sizes: impl IntoIterator<Item = (T, usize)>,
    max_bytes: usize,
) -> Vec<(Vec<T>, usize)> {
    let mut groups: Vec<(Vec<T>, usize)> = Vec::new();
    for (item, size) in sizes {
        match groups.last_mut() {
            Some((group, bytes)) if *bytes < max_bytes => {
                group.push(item);
                *bytes += size;
            }
            _ => groups.push((vec![item], size)),
        }
    }
    groups
}
