//! The contract between the runtime and a place that keeps tasks.
//!
//! You need this module only to write a store of your own, or to wrap a built-in one, for
//! [`Builder::custom_store`](crate::Builder::custom_store). A store holds what needs its
//! atomicity and no policy: retries, fairness, crash counting and retention are the runtime's.

mod error;
mod format;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
mod place;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "sqlite", feature = "mysql"))]
mod time_text;
mod url;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
mod walk;
mod write;

use std::sync::Arc;
use std::time::Duration;

/// Put this on your `impl Store`.
pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use self::error::{StoreError, StoreErrorKind};
#[doc(hidden)]
pub use self::format::Migration;
pub use self::read::{Cell, Count, Filter, Lane, LaneSurvey, Page, Query, Report, Survey};
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use self::sql::SqlDatabase;
#[cfg(feature = "sqlite")]
pub(crate) use self::sqlite::{Clock, SqliteStore};
#[doc(hidden)]
pub use self::url::from_url_with_migrations;
pub use self::url::{from_url, migration_sql};
pub use self::write::{
    CellSwap, Claim, Insert, Lease, Outcome, Prune, Set, Slot, SlotChange, SlotRule, Take, Target,
    Write,
};
pub use crate::record::{
    KeyRule, Name, NodeId, Record, State, Timestamp, Token, TraceContext, Turn, When,
};

use crate::record::TaskId;

/// The least that a link to a store is taken to carry, when a deadline must allow for a size.
pub(crate) const SLOWEST_BYTES_PER_SECOND: usize = 128 << 10;

/// How long a count may take, on a store that still answers other reads.
pub(crate) const LONGEST_COUNT: Duration = Duration::from_secs(60);

/// Who is opening a store.
#[derive(Debug, Clone)]
pub struct Identity {
    /// Every later call sees this namespace only.
    pub namespace: String,
    /// The owner of every lease that is taken through this store.
    pub node: NodeId,
    /// If false, a store with a schema only checks it, and fails to open if it isn't the latest.
    pub may_migrate: bool,
    /// It takes no leases, and creates nothing: even a store without a schema fails to open unless
    /// a node has set it up. It may not migrate either.
    pub is_a_visitor: bool,
}

/// A place that keeps tasks, which any number of nodes may share.
///
/// The runtime calls it from a thread of its own, so a method must not block. When a call takes
/// too long, the runtime drops its future: a dropped `commit` may be made or not, but each of its
/// writes stays all or nothing. Methods don't retry; the runtime does.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Names the store in logs and errors, without credentials.
    fn label(&self) -> String;

    /// Whether only this machine can reach it. A node takes from a broker into such a store only
    /// what it will soon run, since nodes elsewhere couldn't help with the rest.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether it gets on faster with two commits under way at once: one of claims and new tasks
    /// without a slot, and one of all else. Otherwise a commit begins only when the last has ended.
    fn takes_two_commits(&self) -> bool {
        false
    }

    /// Whether it refuses inserts for want of room, as far as this node's last commit showed. One on
    /// which that fails whole commits needn't say.
    fn is_full(&self) -> bool {
        false
    }

    /// Connects, checks the server's settings, and creates or migrates the format. It is called
    /// before anything else, and in a chain, again until it succeeds. It gives up when the store is
    /// silent or locked for `timeout`.
    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError>;

    /// Makes the writes, in order, and returns an outcome for each once they are durable.
    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError>;

    /// Looks at the unfinished work, in a time that doesn't grow with the number of pending tasks.
    async fn survey(&self) -> Result<Survey, StoreError>;

    /// Reads one page of records.
    async fn find(&self, query: Query) -> Result<Page, StoreError>;

    /// Counts the tasks by name and status, in any order.
    async fn counts(&self) -> Result<Vec<Count>, StoreError>;

    /// The latest [`Write::Report`] of each node, in any order.
    async fn reports(&self) -> Result<Vec<Report>, StoreError>;

    /// When the `nth` newest of the tasks that succeeded or were cancelled finished, counting
    /// from 1. `None` if there are fewer.
    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError>;

    /// The `sqlx::Database::NAME` of the transactions that a task for this store can be submitted
    /// within. A store that wraps a built-in one passes this on, and [`Self::is_uncommitted`] too.
    fn joins_transactions_of(&self) -> Option<&'static str> {
        None
    }

    /// Whether a task that was submitted within this transaction, and that [`Self::find`] doesn't
    /// show, may still appear.
    async fn is_uncommitted(&self, _id: TaskId, _transaction: i64) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Returns when there may be something new to claim. It is only a hint, and may never come.
    /// It must be cancel safe.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Lets go of connections and files. Nothing is called after it.
    async fn close(&self) {}
}

#[async_trait]
impl Store for Box<dyn Store> {
    fn label(&self) -> String {
        (**self).label()
    }

    fn is_local(&self) -> bool {
        (**self).is_local()
    }

    fn takes_two_commits(&self) -> bool {
        (**self).takes_two_commits()
    }

    fn is_full(&self) -> bool {
        (**self).is_full()
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        (**self).open(identity, timeout).await
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        (**self).commit(writes).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        (**self).survey().await
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        (**self).find(query).await
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        (**self).counts().await
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        (**self).reports().await
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        (**self).finish_time(nth).await
    }

    fn joins_transactions_of(&self) -> Option<&'static str> {
        (**self).joins_transactions_of()
    }

    async fn is_uncommitted(&self, id: TaskId, transaction: i64) -> Result<bool, StoreError> {
        (**self).is_uncommitted(id, transaction).await
    }

    async fn changed(&self) {
        (**self).changed().await;
    }

    async fn close(&self) {
        (**self).close().await;
    }
}
