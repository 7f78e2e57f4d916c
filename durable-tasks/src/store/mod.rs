//! The contract between the runtime and a place that keeps tasks.
//!
//! You need this module only to write a store of your own, or to wrap a built-in one, for
//! [`Builder::custom_store`](crate::Builder::custom_store). A store holds what needs its
//! atomicity and no policy: retries, fairness, crash counting and retention are the runtime's.

mod error;
mod format;
mod read;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
mod url;
mod write;

use std::sync::Arc;
use std::time::Duration;

/// Put this on your `impl Store`.
pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use self::error::{StoreError, StoreErrorKind};
#[doc(hidden)]
pub use self::format::Migration;
pub use self::read::{Cell, Count, Filter, Lane, LaneSurvey, Page, Query, Survey};
pub use self::url::from_url;
#[doc(hidden)]
pub use self::url::from_url_with_migrations;
pub use self::write::{
    CellSwap, Claim, Insert, Lease, Outcome, Prune, Set, Slot, SlotChange, SlotRule, Take, Target,
    Write,
};
pub use crate::record::{Name, NodeId, Record, State, Timestamp, Token, When};

/// Who is opening a store.
#[derive(Debug, Clone)]
pub struct Identity {
    /// Every later call sees this namespace only.
    pub namespace: String,
    /// The owner of every lease that is taken through this store.
    pub node: NodeId,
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

    /// Connects, checks the server's settings, and creates or migrates the format. It is called
    /// once, before anything else. It gives up when the store is silent or locked for `timeout`.
    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError>;

    /// Makes the writes, in order, and returns an outcome for each once they are durable.
    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError>;

    /// Looks at the unfinished work, in a time that doesn't grow with the number of pending tasks.
    async fn survey(&self) -> Result<Survey, StoreError>;

    /// Reads one page of records.
    async fn find(&self, query: Query) -> Result<Page, StoreError>;

    /// Counts the tasks by name and status, in any order.
    async fn counts(&self) -> Result<Vec<Count>, StoreError>;

    /// When the `nth` newest of the tasks that succeeded or were cancelled finished, counting
    /// from 1. `None` if there are fewer.
    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError>;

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

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        (**self).finish_time(nth).await
    }

    async fn changed(&self) {
        (**self).changed().await;
    }

    async fn close(&self) {
        (**self).close().await;
    }
}
