//! Looking at and changing stored tasks, from a program that doesn't have their code.
//!
//! ```no_run
//! use durable_tasks::admin::Admin;
//! use durable_tasks::{Status, TaskFilter};
//!
//! # async fn example() -> Result<(), durable_tasks::Error> {
//! let admin = Admin::open("sqlite://tasks.db").await?;
//! let retried = admin.retry(TaskFilter::new().name("send_receipt").status(Status::Failed)).await?;
//! admin.close().await;
//! # Ok(()) }
//! ```

mod action;
mod builder;
mod change;
mod export;
mod filter;
mod import;
mod json;
mod list;
mod nodes;
mod overview;
mod pause;
mod preview;
mod stats;
mod submit;
mod task_record;

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

pub use self::action::Action;
pub use self::builder::AdminBuilder;
pub(crate) use self::change::{Change, PATIENCE};
pub use self::export::Export;
pub(crate) use self::filter::Selection;
pub use self::filter::{Cursor, Selector, TaskFilter, TaskPage};
pub use self::import::Imported;
pub(crate) use self::list::list;
pub use self::nodes::{NodeInfo, QueueUsage, TierHealth, Totals};
pub(crate) use self::nodes::{REPORT_KEPT_FOR, REPORT_PERIOD};
pub use self::overview::{CronSchedule, Overview};
pub(crate) use self::pause::{HEARD_WITHIN, paused, set_paused};
pub use self::preview::Preview;
pub use self::stats::Stats;
pub use self::submit::NewTask;
pub use self::task_record::TaskRecord;
use crate::chain::{Chain, Tier};
use crate::compression::LARGEST;
use crate::error::Error;
use crate::record::{Record, TaskId};

/// The controls of one namespace: in one store, or from [`Runtime::admin`](crate::Runtime::admin),
/// in that node's stores. It runs no task. Clones are cheap.
///
/// # Cancel safety
///
/// If the future of a change, a submit or an import is dropped, each task that it has reached is
/// changed or added in full. Dropping any other changes nothing.
#[derive(Clone)]
pub struct Admin {
    chain: Arc<Chain>,
    namespace: Arc<str>,
    owner: Arc<dyn Owner>,
}

/// What keeps the committers running.
pub(crate) trait Owner: Send + Sync {
    /// The thread that drives a node's connections, if they are a node's.
    fn services(&self) -> Option<&Handle> {
        None
    }

    /// Is shown each record that was changed, as it was before.
    fn note_change(&self, _action: Action, _store: &Tier, _record: &Record) {}
}

impl Owner for JoinSet<()> {}

impl Admin {
    /// `Admin::builder().store(url).open()`.
    ///
    /// # Errors
    ///
    /// As for [`AdminBuilder::open`].
    pub async fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().store(url).open().await
    }

    /// Begins to set one up.
    pub fn builder() -> AdminBuilder {
        AdminBuilder::new()
    }

    pub(crate) fn new(chain: Arc<Chain>, namespace: &str, owner: impl Owner + 'static) -> Self {
        Self { chain, namespace: namespace.into(), owner: Arc::new(owner) }
    }

    /// The namespace that it sees.
    #[must_use]
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The URLs of its stores, without credentials.
    #[must_use]
    pub fn stores(&self) -> Vec<&str> {
        self.chain.stores.iter().map(|store| store.label()).collect()
    }

    /// The record of a task, if the store has it.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn get(&self, id: TaskId) -> Result<Option<TaskRecord>, Error> {
        let found = self.with_chain(|chain| async move { Ok(chain.record(id).await?) }).await?;
        Ok(found.map(|record| TaskRecord::new(record, LARGEST)))
    }

    /// One page of the tasks that match.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn list(&self, filter: TaskFilter) -> Result<TaskPage, Error> {
        self.with_chain(|chain| async move { Ok(list(&chain, &filter, LARGEST).await?) }).await
    }

    /// Counts the tasks.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn stats(&self) -> Result<Stats, Error> {
        self.with_chain(|chain| async move { Ok(Stats::new(chain.counts().await?)) }).await
    }

    /// The nodes, the pauses, the cron schedules, and how late each name is. Its cost doesn't grow
    /// with the number of tasks.
    ///
    /// # Errors
    ///
    /// If no store can be read.
    pub async fn overview(&self) -> Result<Overview, Error> {
        self.with_chain(|chain| async move { Ok(Overview::read(&chain).await?) }).await
    }

    /// Stores a task for whichever node knows its name. Only that node can tell whether the
    /// arguments fit.
    ///
    /// # Errors
    ///
    /// If the name, the key or the JSON is wrong, or the first store doesn't take it.
    pub async fn submit(&self, task: NewTask) -> Result<TaskId, Error> {
        let insert = task.into_insert()?;
        self.with_chain(|chain| async move { submit::submit(&chain, insert).await }).await
    }

    /// Reads out every task that matches. The filter's `limit` and cursor aren't used.
    pub fn export(&self, filter: TaskFilter) -> Export {
        Export::new(self.clone(), filter)
    }

    /// Adds tasks to the first store, in order, with their ids, states and times. A running task
    /// becomes pending. It gives a result for each, which is [`Error::Invalid`] if no store could
    /// hold that task.
    ///
    /// # Errors
    ///
    /// If it is a runtime's, and that has no store or has shut down.
    pub async fn import(
        &self,
        tasks: Vec<TaskRecord>,
    ) -> Result<Vec<Result<Imported, Error>>, Error> {
        let inserts = tasks.into_iter().map(import::insert_for).collect();
        self.with_chain(
            |chain| async move { Ok(import::import(chain.first_store()?, inserts).await) },
        )
        .await
    }

    /// Counts the tasks that a change would reach.
    ///
    /// # Errors
    ///
    /// If any store can't be read.
    pub async fn preview(&self, action: Action, filter: TaskFilter) -> Result<Preview, Error> {
        self.with_chain(|chain| async move { preview::preview(&chain, action, filter).await }).await
    }

    /// Makes any of the four changes below, and calls `on_change` for each task that it has changed.
    /// That must not block.
    ///
    /// # Errors
    ///
    /// As for that change.
    pub async fn apply<S: Selector>(
        &self,
        action: Action,
        tasks: S,
        on_change: impl Fn(TaskId) + Send + Sync + 'static,
    ) -> Result<S::Output, Error> {
        let (selection, owner) = (tasks.into_selection(), Arc::clone(&self.owner));
        let changing = self.with_chain(|chain| async move {
            let on_change = |tier: &Tier, record: &Record| {
                owner.note_change(action, tier, record);
                on_change(record.id);
            };
            Change { chain: &chain, action, on_change: &on_change }.make(selection).await
        });
        changing.await.map(S::output)
    }

    /// Runs failed tasks again, as [`Runtime::retry`](crate::Runtime::retry) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn retry<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.apply(Action::Retry, tasks, drop).await
    }

    /// Ends the wait of pending tasks, as [`Runtime::run_now`](crate::Runtime::run_now) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn run_now<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.apply(Action::RunNow, tasks, drop).await
    }

    /// Withdraws tasks, as [`Runtime::cancel`](crate::Runtime::cancel) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn cancel<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.apply(Action::Cancel, tasks, drop).await
    }

    /// Removes records, as [`Runtime::delete`](crate::Runtime::delete) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn delete<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.apply(Action::Delete, tasks, drop).await
    }

    /// Starts no more tasks of this name, as [`Runtime::pause`](crate::Runtime::pause) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn pause(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set_paused(name.as_ref().to_owned(), true).await?;
        tokio::time::sleep(HEARD_WITHIN).await;
        Ok(())
    }

    /// Ends a [`pause`](Self::pause).
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn resume(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set_paused(name.as_ref().to_owned(), false).await
    }

    /// The names that are paused, in order.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn paused(&self) -> Result<Vec<String>, Error> {
        self.with_chain(|chain| async move { paused(&chain).await }).await
    }

    /// Lets go of the store's connections and files, for every clone. A runtime's stay open.
    pub async fn close(self) {
        if self.owner.services().is_none() {
            self.chain.close().await;
        }
    }

    async fn set_paused(&self, name: String, paused: bool) -> Result<(), Error> {
        self.with_chain(|chain| async move { set_paused(&chain, &name, paused).await }).await
    }

    async fn with_chain<T, F>(&self, work: impl FnOnce(Arc<Chain>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let work = work(Arc::clone(&self.chain));
        let Some(services) = self.owner.services() else { return work.await };
        // It ends the work if it is dropped.
        let mut running = JoinSet::new();
        running.spawn_on(work, services);
        running.join_next().await.and_then(Result::ok).unwrap_or(Err(Error::ShutDown))
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("stores", &self.chain.labels()).finish_non_exhaustive()
    }
}
