//! A runtime for tests, which holds its tasks and whose clock the test moves.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use super::middleware::{Next, RunOutcome};
use super::node::Node;
pub use super::rehearsal::Drained;
use super::rehearsal::Rehearsal;
use super::services::cron::{self, Missed};
use super::{Builder, Runtime, services};
use crate::compression;
use crate::error::Error;
use crate::record::Status;
use crate::store::{Clock, Filter, Query, SqliteStore};
use crate::sync::lock;
use crate::task::Task;

/// After this many in one drain, a schedule's other ticks become one run.
const MOST_TICKS: usize = 1000;

impl Runtime {
    /// A runtime for a test. It needs no server, holds what is submitted until you
    /// [`drain`](TestRuntime::drain) it, and has a clock that only you move.
    ///
    /// ```standalone_crate
    /// use std::time::Duration;
    /// use durable_tasks::{Runtime, durable_task};
    ///
    /// #[durable_task]
    /// async fn remind(user: u64) {}
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let tasks = Runtime::test();
    /// tasks.submit(remind(7)).delay(Duration::from_secs(3600)).await?;
    /// assert_eq!(tasks.submitted::<RemindTask>()[0].user, 7);
    ///
    /// assert_eq!(tasks.drain().await.succeeded, 0);
    /// tasks.advance(Duration::from_secs(3600));
    /// assert_eq!(tasks.drain().await.succeeded, 1);
    /// # Ok(()) }
    /// ```
    pub fn test() -> TestRuntime {
        let clock = Clock::stopped();
        let store = SqliteStore::in_memory(clock.clone());
        let builder = Self::builder().custom_store(store).workers(1).queue_capacity(0);
        TestRuntime { builder: Some(builder).into(), started: OnceLock::new(), clock }
    }
}

/// From [`Runtime::test`]. It dereferences to a [`Runtime`], so `clone` gives the handle for the code
/// under test.
///
/// It is the real runtime on SQLite in memory, with three differences: each queue runs one task at a
/// time, a `rate` doesn't apply, and a backoff has no jitter.
///
/// # Panics
///
/// To fail the test, its first use panics outside Tokio, or if two tasks share a name.
#[must_use]
pub struct TestRuntime {
    builder: Mutex<Option<Builder>>,
    started: OnceLock<Runtime>,
    clock: Clock,
}

impl TestRuntime {
    /// A value for the `#[state]` parameters of its type. Give only what the test's tasks use. A
    /// cron task whose state you don't give doesn't fire.
    ///
    /// # Panics
    ///
    /// If the runtime has been used already.
    pub fn state<S: Clone + Send + Sync + 'static>(self, value: S) -> Self {
        self.set_up(|builder| builder.state(value))
    }

    /// As [`Builder::around`].
    ///
    /// # Panics
    ///
    /// If the runtime has been used already.
    pub fn around<F>(self, middleware: impl Fn(Next) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = RunOutcome> + Send + 'static,
    {
        self.set_up(|builder| builder.around(middleware))
    }

    /// The tasks of this type that wait to run, in the order in which they were submitted. Those
    /// that are delayed or wait for a retry are among them.
    ///
    /// # Panics
    ///
    /// If the runtime has shut down.
    #[must_use]
    pub fn submitted<T: Task>(&self) -> Vec<T> {
        let filter = Filter::Status(Status::Pending, Some(T::NAME.into()));
        let query = Query { payloads: true, ..Query::new(filter, usize::MAX) };
        let page = self.call(|node| async move { Ok(node.chain.stores[0].find(query, 0).await?) });
        let decode = |payload: &[u8]| {
            T::definition().arguments.decode(&compression::unpack(payload, compression::LARGEST)?)
        };
        page.records.iter().map(|record| or_fail(decode(&record.payload))).collect()
    }

    /// Runs every task that is due, and those that they submit, until none is left. A task that
    /// fails waits for its backoff, as it would in production.
    ///
    /// # Panics
    ///
    /// If a task lacks a `#[state]` value, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, no more tasks start, and those that are running go on.
    pub async fn drain(&self) -> Drained {
        let Some(rehearsal) = &self.node.rehearsal else { return Drained::default() };
        let _draining = Draining::begin(rehearsal);
        self.node.chain.stores[0].ask_for_survey();
        for round in 0.. {
            self.idle().await;
            let missed = if round < MOST_TICKS { Missed::RunInTurn } else { Missed::BecomeOne };
            if !or_fail(self.node.on_services(|node| fire(node, missed)).await) {
                break;
            }
        }
        or_fail(lock(&rehearsal.missing_state).take().map_or(Ok(()), Err));
        std::mem::take(&mut *lock(&rehearsal.runs))
    }

    /// Moves the clock on, for delays, backoffs, a timed `unique` and cron. It runs nothing.
    ///
    /// The next drain runs each cron tick that has gone by, up to 1,000 of a schedule. A task's
    /// `timeout` and its own sleeps follow Tokio's clock, and not this one.
    ///
    /// # Panics
    ///
    /// If the runtime has shut down.
    pub fn advance(&self, span: Duration) {
        let _started_before = self.deref();
        self.clock.advance(span);
        self.call(|node| fire(node, Missed::RunInTurn));
    }

    /// The time on its clock, which starts at the real time.
    #[must_use]
    pub fn now(&self) -> SystemTime {
        self.clock.now().into()
    }

    fn set_up(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        let builder = lock(&self.builder).take().ok_or("set it up before you use it");
        Self { builder: Some(change(or_fail(builder))).into(), ..self }
    }

    fn call<T, F>(&self, work: impl FnOnce(Arc<Node>) -> F) -> T
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        or_fail(
            self.node
                .block_on_services(work(Arc::clone(&self.node)))
                .unwrap_or(Err(Error::ShutDown)),
        )
    }

    fn start(&self) -> Result<Runtime, Error> {
        let builder = lock(&self.builder).take().ok_or(Error::ShutDown)?;
        let (started, outcome) = std::sync::mpsc::channel();
        services::spawn(builder.blueprint(Some(Rehearsal::default()))?, move |it| {
            drop(started.send(it))
        })?;
        let runtime = outcome.recv().map_err(|_| Error::ShutDown)??;
        // Each schedule starts from now.
        runtime.node.block_on_services(fire(Arc::clone(&runtime.node), Missed::RunInTurn));
        Ok(runtime)
    }
}

impl Deref for TestRuntime {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.started.get_or_init(|| or_fail(self.start()))
    }
}

impl fmt::Debug for TestRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestRuntime").field("now", &self.now()).finish_non_exhaustive()
    }
}

struct Draining<'a>(&'a Rehearsal);

impl<'a> Draining<'a> {
    fn begin(rehearsal: &'a Rehearsal) -> Self {
        rehearsal.is_draining.store(true, Ordering::Release);
        Self(rehearsal)
    }
}

impl Drop for Draining<'_> {
    fn drop(&mut self) {
        self.0.is_draining.store(false, Ordering::Release);
    }
}

async fn fire(node: Arc<Node>, missed: Missed) -> Result<bool, Error> {
    Ok(cron::pass(&node, &node.chain.stores[0], missed).await?.has_fired)
}

fn or_fail<T>(result: Result<T, impl fmt::Display>) -> T {
    result.unwrap_or_else(|problem| panic!("the test runtime failed: {problem}"))
}
