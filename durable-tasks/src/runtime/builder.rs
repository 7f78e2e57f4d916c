use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::middleware::{Middleware, Next, RunOutcome};
use super::rehearsal::Rehearsal;
use super::rejection::{Decision, Rejected, RejectionHandler};
use super::services::cron::Recurring;
use super::settings::{Durability, FOREVER, Settings};
use super::{Runtime, services};
use crate::alert::{AlertSink, Sink};
use crate::broker::{self, Broker};
use crate::error::Error;
use crate::flow::Schedule;
use crate::registry::{self, Registry};
use crate::scheme;
use crate::store::{self, Store, StoreError};
use crate::task::Options;
use crate::task::supplies::States;

/// Sets a [`Runtime`] up. Only the store is required; [`start`](Self::start) checks the rest.
///
/// ```standalone_crate
/// # use durable_tasks::{Decision, Runtime};
/// # #[tokio::main] async fn main() -> Result<(), durable_tasks::Error> {
/// let tasks = Runtime::builder()
///     .store("sqlite::memory:")
///     .workers(8)
///     .queue_capacity(100)
///     .on_rejected(|task| if task.name() == "ping" { Decision::Abort } else { Decision::Persist })
///     .start()
///     .await?;
/// # tasks.shutdown().await.map(drop) }
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until you call start()"]
pub struct Builder {
    tiers: Vec<MakeTier>,
    settings: Settings,
    states: States,
    on_rejected: Option<RejectionHandler>,
    middleware: Vec<Middleware>,
    sinks: Vec<Result<Box<dyn Sink>, String>>,
}

/// Is given the application's Tokio runtime.
type MakeTier = Box<dyn FnOnce(&Handle) -> Result<Choice, StoreError> + Send + Sync>;

pub(super) enum Choice {
    Store(Box<dyn Store>),
    Broker(Box<dyn Broker>),
}

/// All that a node is made from, checked.
pub(super) struct Blueprint {
    pub tiers: Vec<Choice>,
    pub sinks: Vec<Box<dyn Sink>>,
    pub settings: Settings,
    pub registry: Registry,
    pub states: States,
    pub on_rejected: Option<RejectionHandler>,
    pub middleware: Vec<Middleware>,
    pub queues: Vec<(&'static str, usize)>,
    pub timetable: Vec<Recurring>,
    pub replay_schedule: Option<Arc<Schedule>>,
    pub rehearsal: Option<Rehearsal>,
    pub host: Handle,
}

impl Builder {
    /// Where tasks are kept: `sqlite://path`, `sqlite::memory:`, `redis://..`, `redis+cluster://..`,
    /// `redis+sentinel://..`, `postgres://..` or `mysql://..`.
    ///
    /// Each further store is a fallback for those before it. A task goes to the first that is up,
    /// and is moved to an earlier one when that comes back.
    ///
    /// `kafka://hosts/topic` and `rocketmq://hosts/topic` add a broker. It takes its turn for the
    /// tasks that find no room in the pool, and is drained into the first store that is up. A node
    /// that runs tasks therefore needs a store too.
    pub fn store(mut self, url: impl AsRef<str>) -> Self {
        let url = url.as_ref().to_owned();
        self.tiers.push(Box::new(move |_| match scheme::is_a_broker(&url) {
            true => broker::from_url(&url).map(Choice::Broker),
            false => store::from_url(&url).map(Choice::Store),
        }));
        self
    }

    /// Adds, as [`store`](Self::store) does, the database of your own sqlx pool.
    ///
    /// Reads borrow the pool's connections. Writes have one more, opened with the pool's options
    /// and its `after_connect` hook, so that an exhausted pool can't cost a task its lease. On
    /// PostgreSQL, a node that runs tasks opens another to listen on. The pool is never closed.
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    pub fn store_pool<DB: store::SqlDatabase>(mut self, pool: sqlx::Pool<DB>) -> Self {
        self.tiers.push(Box::new(|host| Ok(Choice::Store(DB::store(pool, host.clone())))));
        self
    }

    /// Adds, as [`store`](Self::store) does, a [`Store`] of your own.
    pub fn custom_store(mut self, store: impl Store) -> Self {
        self.tiers.push(Box::new(|_| Ok(Choice::Store(Box::new(store)))));
        self
    }

    /// Adds, as [`store`](Self::store) does, a [`Broker`] of your own.
    pub fn custom_broker(mut self, broker: impl Broker) -> Self {
        self.tiers.push(Box::new(|_| Ok(Choice::Broker(Box::new(broker)))));
        self
    }

    /// Whether to create or upgrade the tables of SQL stores at the start. True by default.
    ///
    /// If false, they are only checked, and the start fails unless [`store::migration_sql`] has been
    /// applied. A SQLite file that is a fallback is this node's own, and is created regardless.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.settings.migrate = migrate;
        self
    }

    /// Adds a sink for [alerts](crate::alert): a closure such as `|alert: &Alert| ..`, or a built-in
    /// one. Every sink gets every alert, and a slow or dead one delays nothing else.
    ///
    /// A closure is called on a blocking thread, with one alert at a time.
    pub fn on_alert(mut self, sink: impl AlertSink) -> Self {
        self.sinks.push(sink.into_sink());
        self
    }

    /// Alerts when a stored task has been due for longer than this. 10 minutes by default.
    pub fn alert_if_late(mut self, limit: Duration) -> Self {
        self.settings.late_after = limit;
        self
    }

    /// Separates applications that share a store. At most 128 bytes; `"default"` by default.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// How many tasks run at once on this node, in each queue that has no number of its own. 64 by
    /// default.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// How many of the tasks with `queue = name` run at once on this node. They use no other queue's
    /// workers. The tasks that name no queue are in `"default"`.
    pub fn queue(mut self, name: impl Into<String>, workers: usize) -> Self {
        self.settings.queues.push((name.into(), workers));
        self
    }

    /// Runs only the tasks of these queues, and needs only their `#[state]` values. It still
    /// submits any task. By default a node runs every queue.
    pub fn only_queues(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.only_queues = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// How many tasks may wait in memory for a worker, in each queue.
    ///
    /// By default the queue adapts: it holds only what this node has shown that it can start
    /// within a fraction of a second, which at first is nothing, and it gives back to the store
    /// what has waited a second. A fixed capacity does neither. Set one if you use
    /// [`Decision::Abort`], so that you choose when it applies.
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.settings.queue_capacity = Some(tasks);
        self
    }

    /// When a task is written to the store. [`Durability::Always`] by default.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.settings.durability = durability;
        self
    }

    /// Decides what becomes of a task that finds no room in the pool. Without a handler, or if the
    /// handler panics, that is [`Decision::Persist`].
    ///
    /// It runs inside `submit`, so it must not block. It isn't asked about a task that is stored in
    /// any case: one that is delayed, paused, ordered, limited or of a queue that this node doesn't
    /// run, or is submitted during shutdown.
    pub fn on_rejected(
        mut self,
        handler: impl Fn(&Rejected<'_>) -> Decision + Send + Sync + 'static,
    ) -> Self {
        self.on_rejected = Some(Box::new(handler));
        self
    }

    /// Replays stored tasks only while fewer than this many wait in memory. By default they are
    /// replayed whenever there is room.
    pub fn replay_below(mut self, waiting: usize) -> Self {
        self.settings.replay_below = waiting;
        self
    }

    /// Replays the stored backlog only at the ticks of this schedule, written as for the attribute's
    /// `cron`. Each tick replays what is due by then, subject to [`replay_below`](Self::replay_below).
    ///
    /// Overflow, retries, delayed tasks and those of a dead node all wait for a tick. Ordered,
    /// limited and cron tasks don't, since they pass through the store even when the pool has room.
    pub fn replay_schedule(mut self, schedule: impl Into<String>) -> Self {
        self.settings.replay_schedule = Some(schedule.into());
        self
    }

    /// The time zone of the [`replay_schedule`](Self::replay_schedule). UTC by default.
    pub fn replay_timezone(mut self, zone: impl Into<String>) -> Self {
        self.settings.replay_timezone = Some(zone.into());
        self
    }

    /// Wraps every run on this node. What is added first is outermost.
    ///
    /// ```
    /// # use durable_tasks::{Next, Runtime};
    /// let builder = Runtime::builder().around(|next: Next| async move {
    ///     let (name, started) = (next.name(), std::time::Instant::now());
    ///     let outcome = next.run().await;
    ///     println!("{name} took {:?}, and its error was {:?}", started.elapsed(), outcome.error());
    ///     outcome
    /// });
    /// ```
    ///
    /// Its time counts towards the task's `timeout`, and a panic in it spends an attempt. Once a run
    /// has been stopped, it has a quarter of a second to end.
    pub fn around<F>(mut self, middleware: impl Fn(Next) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = RunOutcome> + Send + 'static,
    {
        self.middleware.push(Arc::new(move |next| Box::pin(middleware(next))));
        self
    }

    /// A value for the `#[state]` parameters of its type. Each run gets a clone. A second value of
    /// one type replaces the first.
    pub fn state<S: Clone + Send + Sync + 'static>(mut self, value: S) -> Self {
        self.states.insert(value);
        self
    }

    /// How long a node may be silent before others take its tasks over. It doesn't limit how long
    /// a task may run. At least 100 ms; 10 s by default. Use one value on all nodes.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.min(FOREVER);
        self
    }

    /// How long a silent store is waited for, before it counts as down. 2 s by default.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.settings.store_timeout = timeout.min(FOREVER);
        self
    }

    /// How long [`Runtime::shutdown`] lets running tasks finish. 25 s by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout.min(FOREVER);
        self
    }

    /// How long the records of tasks that succeeded are kept, and how many of the newest. 24 hours
    /// and 100,000 by default.
    ///
    /// Whatever you give, the last 30 s are kept, so that other nodes can read their results.
    /// While the store is full, only those last 30 s are kept. Failed tasks are never pruned.
    pub fn keep_finished(mut self, age: Duration, count: u64) -> Self {
        self.settings.keep_finished_for = age;
        self.settings.keep_finished_count = count;
        self
    }

    /// The most bytes of JSON in a task's arguments, and in its output. At most 256 MiB; 8 MiB by
    /// default.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.settings.max_payload = bytes;
        self
    }

    /// Stores tasks for other nodes and runs none, so it needs no `#[state]` values.
    pub fn submit_only(mut self) -> Self {
        self.settings.submit_only = true;
        self
    }

    /// Opens the stores and starts to run tasks, including those that an earlier process left.
    ///
    /// Tasks run on the Tokio runtime that this is awaited on, which must have its timer enabled.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, two tasks share a name, a `#[state]` value is missing, or a URL, a
    /// password or a topic is wrong. A tier that is merely down fails the start only if all are.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, a runtime that has started shuts down again.
    pub async fn start(self) -> Result<Runtime, Error> {
        services::start(self.blueprint(None)?).await
    }

    pub(super) fn blueprint(self, rehearsal: Option<Rehearsal>) -> Result<Blueprint, Error> {
        let Self { tiers, settings, states, on_rejected, middleware, sinks } = self;
        settings.check().map_err(Error::Setup)?;
        let replay_schedule = settings.replay_schedule().map_err(Error::Setup)?.map(Arc::new);
        let (registry, entries) = (Registry::collect().map_err(Error::Setup)?, registry::entries());
        let queues = settings.queues(entries.iter().map(|entry| entry.options().queue));
        let queues = queues.map_err(Error::Setup)?;
        let runs = |options: &Options| queues.iter().any(|&(queue, _)| queue == options.queue);
        // A test gives only the state that it needs, and so gets only those ticks.
        if rehearsal.is_none() {
            Registry::check_states(&states, runs).map_err(Error::Setup)?;
        }
        let timetable = (entries.iter())
            .filter(|entry| runs(entry.options()) && entry.missing_state(&states).is_none())
            .filter_map(|entry| Recurring::of(entry.options()));
        let timetable = timetable.collect::<Result<_, _>>().map_err(Error::Setup)?;
        let sinks = sinks.into_iter().collect::<Result<_, _>>().map_err(Error::Setup)?;
        let host = Handle::try_current().map_err(|_| {
            Error::Setup("tasks run on Tokio; await start() inside #[tokio::main]".into())
        })?;
        let tiers = tiers.into_iter().map(|make| make(&host)).collect::<Result<Vec<_>, _>>()?;
        check_chain(&tiers, settings.submit_only).map_err(Error::Setup)?;
        Ok(Blueprint {
            tiers,
            sinks,
            settings,
            registry,
            states,
            on_rejected,
            middleware,
            queues,
            timetable,
            replay_schedule,
            rehearsal,
            host,
        })
    }
}

fn check_chain(tiers: &[Choice], submit_only: bool) -> Result<(), String> {
    if tiers.is_empty() {
        return Err("no store was given; add .store(\"sqlite://tasks.db\")".into());
    }
    if !submit_only && tiers.iter().all(|tier| matches!(tier, Choice::Broker(_))) {
        return Err("a broker holds only a backlog, so a node that runs tasks needs a store too; \
                    add .store(\"sqlite://tasks.db\") after it, or use submit_only()"
            .into());
    }
    let mut labels = Vec::from_iter(tiers.iter().map(|tier| match tier {
        Choice::Store(store) => store.label(),
        Choice::Broker(broker) => broker.label(),
    }));
    // Each of these is a database of its own.
    labels.retain(|label| label != "sqlite::memory:");
    labels.sort();
    match labels.windows(2).find(|pair| pair[0] == pair[1]) {
        Some([label, _]) => {
            Err(format!("{label} is given twice; a fallback must be another store"))
        }
        _ => Ok(()),
    }
}

// By hand, because a URL may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
