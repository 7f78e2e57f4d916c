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
mod change;
mod filter;
mod list;
mod pause;
mod report;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

pub(crate) use self::action::Action;
pub(crate) use self::change::{Change, PATIENCE};
pub(crate) use self::filter::Selection;
pub use self::filter::{Cursor, Selector, TaskFilter, TaskPage};
pub(crate) use self::list::list;
pub(crate) use self::pause::{HEARD_WITHIN, first_store, paused, set_paused};
pub use self::report::{Stats, TaskRecord};
use crate::chain::{Backend, Chain};
use crate::compression::LARGEST;
use crate::error::Error;
use crate::record::{DEFAULT_NAMESPACE, NodeId, TaskId, check_namespace};
use crate::store::{self, Identity, Store, StoreError};

/// The controls of one namespace in one store. It runs no task, and never creates or migrates a
/// store. Clones are cheap.
///
/// # Cancel safety
///
/// If the future of a change is dropped, the tasks that it has reached stay changed, each in full.
#[derive(Clone)]
pub struct Admin {
    chain: Arc<Chain>,
    _committer: Arc<JoinSet<()>>,
}

/// Sets an [`Admin`] up.
#[must_use = "a builder does nothing until you call open()"]
pub struct AdminBuilder {
    store: Result<Box<dyn Store>, StoreError>,
    namespace: String,
    timeout: Duration,
}

impl AdminBuilder {
    /// The URL of the store, as the nodes have it.
    pub fn store(self, url: impl AsRef<str>) -> Self {
        Self { store: store::from_url(url.as_ref()), ..self }
    }

    /// A [`Store`] of your own, in place of a URL.
    pub fn custom_store(self, store: impl Store) -> Self {
        Self { store: Ok(Box::new(store)), ..self }
    }

    /// `"default"` by default.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// How long a silent store is waited for. 10 s by default, since a count may read many rows.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
            ..self
        }
    }

    /// Connects. It needs a Tokio runtime that has its timer and its I/O enabled.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, or the store is out of reach or has never been set up by a node.
    pub async fn open(self) -> Result<Admin, Error> {
        let Self { store, namespace, timeout } = self;
        check_namespace(&namespace).map_err(Error::Setup)?;
        let identity = Identity { namespace, node: NodeId::random(), may_migrate: false };
        let chain = Chain::open(vec![Backend::Store(store?, identity)], timeout).await?;
        let mut committer = JoinSet::new();
        for tier in chain.tiers.iter().map(Arc::clone) {
            committer.spawn(async move { tier.commit_forever().await });
        }
        Ok(Admin { chain, _committer: Arc::new(committer) })
    }
}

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
        let none =
            StoreError::misconfigured("no store was given; add .store(\"sqlite://tasks.db\")");
        let namespace = DEFAULT_NAMESPACE.to_owned();
        AdminBuilder { store: Err(none), namespace, timeout: Duration::from_secs(10) }
    }

    /// The record of a task, if the store has it.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn get(&self, id: TaskId) -> Result<Option<TaskRecord>, Error> {
        Ok(self.chain.record(id).await?.map(|record| TaskRecord::new(record, LARGEST)))
    }

    /// One page of the tasks that match.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn list(&self, filter: TaskFilter) -> Result<TaskPage, Error> {
        Ok(list(&self.chain, &filter, LARGEST).await?)
    }

    /// Counts the tasks.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn stats(&self) -> Result<Stats, Error> {
        Ok(Stats::new(self.chain.counts().await?))
    }

    /// Runs failed tasks again, as [`Runtime::retry`](crate::Runtime::retry) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn retry<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Retry, tasks).await
    }

    /// Ends the wait of pending tasks, as [`Runtime::run_now`](crate::Runtime::run_now) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn run_now<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::RunNow, tasks).await
    }

    /// Withdraws tasks, as [`Runtime::cancel`](crate::Runtime::cancel) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn cancel<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Cancel, tasks).await
    }

    /// Removes records, as [`Runtime::delete`](crate::Runtime::delete) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn delete<S: Selector>(&self, tasks: S) -> Result<S::Output, Error> {
        self.change(Action::Delete, tasks).await
    }

    /// Starts no more tasks of this name, as [`Runtime::pause`](crate::Runtime::pause) does.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn pause(&self, name: impl AsRef<str>) -> Result<(), Error> {
        set_paused(&self.chain, name.as_ref(), true).await?;
        tokio::time::sleep(HEARD_WITHIN).await;
        Ok(())
    }

    /// Ends a [`pause`](Self::pause).
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn resume(&self, name: impl AsRef<str>) -> Result<(), Error> {
        set_paused(&self.chain, name.as_ref(), false).await
    }

    /// The names that are paused, in order.
    ///
    /// # Errors
    ///
    /// If the store can't be read.
    pub async fn paused(&self) -> Result<Vec<String>, Error> {
        paused(&self.chain).await
    }

    /// Lets go of the store's connections and files, for every clone.
    pub async fn close(self) {
        self.chain.close().await;
    }

    async fn change<S: Selector>(&self, action: Action, tasks: S) -> Result<S::Output, Error> {
        let change = Change { chain: &self.chain, action, on_change: &|_, _| {} };
        change.make(tasks.into_selection()).await.map(S::output)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("stores", &self.chain.labels()).finish_non_exhaustive()
    }
}

impl fmt::Debug for AdminBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
