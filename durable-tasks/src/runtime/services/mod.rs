//! The background services, and the thread that they share.
//!
//! They have a Tokio runtime of their own, so that tasks which block every thread of the
//! application's can't cost a lease.

pub(super) mod cron;
mod dead_letters;
mod drainer;
mod forwarder;
mod gauges;
mod give_back;
mod isolation;
mod lender;
mod monitor;
pub(super) mod preparer;
mod prober;
mod pruner;
mod recovery;
mod renewer;
mod replayer;
mod reporter;
pub(super) mod shutdown;
mod watcher;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(super) use self::dead_letters::DeadLetters;
pub(super) use self::forwarder::is_a_fallback;
pub(super) use self::replayer::Window;
use super::Runtime;
use super::builder::Blueprint;
use super::health::Pulse;
use super::node::Node;
use crate::error::Error;
use crate::registry::describe_panic;

/// How often the store is asked about what no signal announces.
pub(super) const POLL: Duration = Duration::from_millis(250);
/// After a claim that got nothing, as when other nodes were quicker.
const EMPTY_CLAIM_PAUSE: Duration = Duration::from_millis(5);

pub(super) async fn start(blueprint: Blueprint) -> Result<Runtime, Error> {
    let (started, outcome) = oneshot::channel();
    spawn(blueprint, |runtime| drop(started.send(runtime)))?;
    outcome.await.unwrap_or_else(|_| Err(Error::Setup("the store panicked while opening".into())))
}

pub(super) fn spawn(
    blueprint: Blueprint,
    started: impl FnOnce(Result<Runtime, Error>) + Send + 'static,
) -> Result<(), Error> {
    let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(tokio) => tokio.block_on(serve(blueprint, started)),
        Err(error) => started(Err(out_of_resources(&error))),
    };
    let thread = std::thread::Builder::new().name("durable-tasks".to_owned());
    thread.spawn(serve).map(drop).map_err(|error| out_of_resources(&error))
}

fn out_of_resources(error: &std::io::Error) -> Error {
    Error::Setup(format!(
        "can't start the runtime's thread ({error}); raise the limits on threads and open files"
    ))
}

async fn serve(blueprint: Blueprint, started: impl FnOnce(Result<Runtime, Error>)) {
    let node = match Node::open(blueprint).await {
        Ok(node) => node,
        Err(error) => return started(Err(error)),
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

    // Otherwise the first submits would run in spite of a pause.
    if let Some(first) = node.chain.stores.first()
        && !settings.submit_only
        && !first.health.is_down()
    {
        let _ = node.survey(first).await;
    }
    let movers = spawn_services(&node);

    // If nobody waits any longer, the handle is dropped here, and that begins the shutdown.
    started(Ok(Runtime::owning(Arc::clone(&node))));
    shutdown::run(&node, movers).await;
}

/// Returns those that move tasks between tiers, which a shutdown must let finish their step.
fn spawn_services(shared: &Arc<Node>) -> Vec<JoinHandle<()>> {
    let (node, chain, runs_tasks) =
        (|| Arc::clone(shared), &shared.chain, !shared.settings.submit_only);
    // A test moves the clock in jumps, and fires the ticks itself.
    let is_live = shared.rehearsal.is_none();
    let mut movers = Vec::new();
    for tier in chain.tiers.iter().map(Arc::clone) {
        supervise(shared, prober::run(node(), Arc::clone(&tier)));
        supervise(shared, async move { tier.commit_forever().await });
    }
    supervise(shared, beat(node()));
    if is_live {
        shared.events.announce();
        supervise(shared, gauges::run(node()));
        for tier in chain.tiers.iter().map(Arc::clone) {
            supervise(shared, reporter::run(node(), tier));
        }
    }
    for store in &chain.stores {
        let (is_a_fallback, store) =
            (forwarder::is_a_fallback(shared, store), || Arc::clone(store));
        if is_a_fallback {
            movers.push(supervise(shared, forwarder::run(node(), store())));
        }
        // A forwarder takes leases too, and may die.
        if (runs_tasks || is_a_fallback) && is_live {
            supervise(shared, recovery::run(node(), store()));
        }
        if runs_tasks && is_live {
            supervise(shared, pruner::run(node(), store()));
        }
        if runs_tasks {
            supervise(shared, replayer::run(node(), store()));
            supervise(shared, renewer::run(node(), store()));
            supervise(shared, preparer::run(node(), store()));
        }
    }
    supervise(shared, watcher::run(node()));
    if let Some(first) = chain.stores.first().filter(|_| is_live && !shared.timetable.is_empty()) {
        supervise(shared, cron::run(node(), Arc::clone(first)));
    }
    if runs_tasks {
        supervise(shared, lender::run(node()));
        supervise(shared, isolation::run(node()));
        supervise(shared, give_back::run(node()));
        movers.push(supervise(shared, dead_letters::run(node())));
        let drain = |broker| supervise(shared, drainer::run(node(), broker));
        movers.extend(chain.brokers.iter().cloned().map(drain));
    }
    monitor::start(shared);
    movers
}

/// A service that panics is gone for good, and the node is then no longer live.
fn supervise(
    node: &Arc<Node>,
    service: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<()> {
    let (node, service) = (Arc::clone(node), AssertUnwindSafe(service.boxed()).catch_unwind());
    tokio::spawn(async move {
        if let Err(panic) = service.await {
            let error = describe_panic(&*panic);
            tracing::error!(error, "one of the runtime's services has ended; restart the process");
            node.pulse.note_lost_service();
        }
    })
}

async fn beat(node: Arc<Node>) {
    loop {
        node.pulse.beat();
        tokio::time::sleep(Pulse::PERIOD).await;
    }
}

/// Waits for `period`, and says whether the node still takes on work.
async fn open_after(node: &Node, period: Duration) -> bool {
    tokio::time::sleep(period).await;
    is_open(node)
}

fn is_open(node: &Node) -> bool {
    !node.pool.read(|books| books.closed)
}
