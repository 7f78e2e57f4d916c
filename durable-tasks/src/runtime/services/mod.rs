//! The background services, and the thread that they share.
//!
//! They have a Tokio runtime of their own, so that tasks which block every thread of the
//! application's can't cost a lease.

mod give_back;
mod isolation;
mod pruner;
mod recovery;
mod renewer;
mod replayer;
pub(super) mod shutdown;
mod watcher;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::Runtime;
use super::builder::Blueprint;
use super::node::Node;
use super::pool::Pool;
use super::results::Results;
use crate::chain::Tier;
use crate::error::Error;
use crate::record::NodeId;
use crate::store::Identity;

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
        store = node.tier.label(),
        namespace = settings.namespace,
        workers = if settings.submit_only { 0 } else { settings.workers },
        durability = ?settings.durability,
        "runtime started"
    );

    let committing = Arc::clone(&node);
    tokio::spawn(async move { committing.tier.commit_forever().await });
    tokio::spawn(watcher::run(Arc::clone(&node)));
    if !settings.submit_only {
        tokio::spawn(recovery::run(Arc::clone(&node)));
        tokio::spawn(replayer::run(Arc::clone(&node)));
        tokio::spawn(renewer::run(Arc::clone(&node)));
        tokio::spawn(isolation::run(Arc::clone(&node)));
        tokio::spawn(give_back::run(Arc::clone(&node)));
        tokio::spawn(pruner::run(Arc::clone(&node)));
    }

    // If nobody waits any longer, the handle is dropped here, and that begins the shutdown.
    drop(started.send(Ok(Runtime::owning(Arc::clone(&node)))));
    shutdown::run(&node).await;
}

async fn open(blueprint: Blueprint) -> Result<Arc<Node>, Error> {
    let Blueprint { mut store, settings, registry, states, on_rejected, host } = blueprint;
    let id = NodeId::random();
    let identity = Identity { namespace: settings.namespace.clone(), node: id };
    let opened = store.open(identity, settings.store_timeout).await;
    opened.map_err(|error| error.of_store(&store.label()))?;
    Ok(Arc::new(Node {
        id,
        registry,
        states,
        on_rejected,
        host,
        services: tokio::runtime::Handle::current(),
        tier: Tier::new(store, settings.store_timeout),
        pool: Pool::new(&settings),
        results: Results::default(),
        stored_due: Notify::new(),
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
