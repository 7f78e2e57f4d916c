//! Stopping a node without losing a task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{POLL, dead_letters, forwarder, monitor, reporter, watcher};
use crate::error::Error;
use crate::lifecycle::Ending;
use crate::record::{DEAD_LETTER_NOTE, Status};
use crate::runtime::node::Node;
use crate::runtime::pool::{Books, Moves};
use crate::runtime::stop::StopReason;
use crate::store::StoreError;

/// How long tasks that were told to stop get to do so.
const STOP_GRACE: Duration = Duration::from_millis(500);

/// What became of the tasks that a node held when its shutdown began.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Runs that ended in time, by succeeding or failing.
    pub finished: u64,
    /// Tasks that went back to the store without spending an attempt.
    pub released: u64,
    /// Runs that couldn't be stopped, such as plain functions. Each keeps its lease until it
    /// returns. If the process exits first, it is taken over as after a crash.
    pub still_running: u64,
    /// Pending, running and failed tasks that are still in fallback stores. They are forwarded by
    /// the next node that starts on those, so a local file must be kept until then.
    pub left_in_fallbacks: u64,
    /// Fallback stores that didn't answer, and so may hold further tasks.
    pub unreachable_fallbacks: u64,
}

#[derive(Default)]
pub(crate) struct Shutdown {
    begun: AtomicBool,
    over: AtomicBool,
    finished: AtomicU64,
    released: AtomicU64,
    /// An error is sent again and again, until a report takes its place for good.
    outcome: watch::Sender<Option<Result<ShutdownReport, Error>>>,
}

impl Shutdown {
    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Ordering::Acquire)
    }

    pub fn note_ending(&self, ending: &Ending) {
        if self.has_begun() {
            let tally = if let Ending::Released = ending { &self.released } else { &self.finished };
            tally.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub async fn next_outcome(&self) -> Result<ShutdownReport, Error> {
        let mut outcomes = self.outcome.subscribe();
        if let Some(Ok(report)) = *outcomes.borrow_and_update() {
            return Ok(report);
        }
        let _ = outcomes.changed().await;
        outcomes.borrow().clone().unwrap_or(Err(Error::ShutDown))
    }
}

impl Node {
    pub fn begin_shutdown(self: &Arc<Self>, reason: &str) {
        if !self.shutdown.begun.swap(true, Ordering::Relaxed) {
            tracing::info!(node = %self.id, reason, "shutting down");
        }
        // Every caller closes, so that none returns to a pool that would still start a job.
        let give_back = self.pool.close();
        self.carry_out(Moves { give_back, ..Moves::default() });
    }
}

/// Waits for the shutdown to begin, and sees it through. The services end when it returns.
pub(super) async fn run(node: &Node, movers: Vec<JoinHandle<()>>) {
    node.pool.closed().await;
    let deadline = Instant::now() + node.settings.shutdown_timeout;
    if timeout(node.settings.shutdown_timeout, no_runs(node)).await.is_err() {
        stop_runs(node).await;
    }

    node.chain.refuse_callers();
    flush(node, deadline).await;
    join_all(movers).await;
    dead_letters::flush(node, deadline.max(Instant::now() + node.settings.store_timeout)).await;
    let (left_in_fallbacks, unreachable_fallbacks) = empty_fallbacks(node, deadline).await;
    let _ = timeout(node.settings.store_timeout, watcher::pass(node, Instant::now() + POLL)).await;
    node.results.close();
    node.shutdown.over.store(true, Ordering::Release);
    tokio::join!(monitor::flush(node), reporter::withdraw(node));

    let Shutdown { finished, released, outcome, .. } = &node.shutdown;
    let (still_running, all_done) =
        node.pool.read(|books| (books.running() as u64, books.is_empty()));
    let (finished, released) = (finished.load(Ordering::Relaxed), released.load(Ordering::Relaxed));
    let report = || {
        tracing::info!(node = %node.id, finished, released, still_running, "shut down");
        let report = ShutdownReport {
            finished,
            released,
            still_running,
            left_in_fallbacks,
            unreachable_fallbacks,
        };
        outcome.send_replace(Some(Ok(report)));
    };
    // The caller doesn't wait for runs that can't be stopped, but their leases are kept up.
    if !all_done {
        report();
    }
    no_runs(node).await;
    all_stored(node).await;
    node.chain.close().await;
    if all_done {
        report();
    }
}

/// Returns how many tasks are left that a person would miss, and how many stores couldn't say.
async fn empty_fallbacks(node: &Node, deadline: Instant) -> (u64, u64) {
    let (mut total, mut unreachable) = (0, 0);
    for tier in node.chain.stores.iter().filter(|store| forwarder::is_a_fallback(node, store)) {
        forwarder::pass(node, tier, Some(deadline), true).await;
        let Ok(mut counts) = tier.counts().await else {
            tracing::warn!(store = tier.label(), "a fallback store is down, and may hold tasks");
            unreachable += 1;
            continue;
        };
        counts.retain(|count| !matches!(count.status, Status::Success | Status::Cancelled));
        counts.retain(|count| count.name != DEAD_LETTER_NOTE);
        let tasks: u64 = counts.iter().map(|count| count.tasks).sum();
        if tasks > 0 {
            tracing::warn!(
                store = tier.label(),
                tasks,
                "tasks are left in a fallback store; keep it, and the next start forwards them"
            );
        }
        total += tasks;
    }
    (total, unreachable)
}

async fn no_runs(node: &Node) {
    node.pool.wait_until(|books| (books.running() == 0).then_some(())).await;
}

async fn all_stored(node: &Node) {
    node.pool.wait_until(|books| (books.reserved() + books.unsettled == 0).then_some(())).await;
    node.chain.drained().await;
}

async fn stop_runs(node: &Node) {
    let tasks = node.pool.read(|books| books.running());
    tracing::warn!(tasks, "the shutdown timeout has passed; stopping the tasks that still run");
    for hold in node.pool.read(Books::holds) {
        hold.stop.raise(StopReason::Withdrawn);
    }
    // A run that has only just ended must not be given a lease, which no broker could take.
    if timeout(STOP_GRACE, no_runs(node)).await.is_ok() {
        return;
    }
    for hold in node.pool.read(Books::holds) {
        node.store_running(&hold);
    }
}

/// Never gives up. Past the deadline, it tells those who wait whenever it isn't getting anywhere.
async fn flush(node: &Node, deadline: Instant) {
    let patience = node.settings.store_timeout;
    let mut reported = None;
    loop {
        let before = node.chain.progress();
        if timeout(patience, all_stored(node)).await.is_ok() {
            return;
        }
        if Instant::now() < deadline || node.chain.progress() > before {
            continue;
        }
        // The process may exit on this error, so all else that a shutdown does comes first.
        let fallbacks @ (left_in_fallbacks, unreachable_fallbacks) = match reported {
            Some(fallbacks) => fallbacks,
            None => {
                let deadline = Instant::now() + patience;
                tokio::join!(
                    empty_fallbacks(node, deadline),
                    dead_letters::flush(node, deadline),
                    monitor::flush(node)
                )
                .0
            }
        };
        let holds = node.pool.read(Books::holds);
        let silent = || StoreError::silent(patience).of_store(&node.chain.labels().join(", "));
        let error = Error::ShutdownIncomplete {
            unsettled: holds.len(),
            only_in_memory: holds.iter().filter(|hold| !hold.is_stored()).count(),
            left_in_fallbacks,
            unreachable_fallbacks,
            cause: node.chain.last_error().unwrap_or_else(silent),
        };
        if reported.replace(fallbacks).is_none() {
            tracing::error!(%error, "the shutdown is incomplete; still trying");
            node.results.close();
        }
        node.shutdown.outcome.send_replace(Some(Err(error)));
    }
}
