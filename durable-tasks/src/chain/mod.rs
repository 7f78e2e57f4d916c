//! Between the runtime and a store: deadlines, batching and resending.

mod budget;
mod committer;
mod health;
mod queue;
mod sender;

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use self::budget::ByteBudget;
use self::committer::Committer;
pub(crate) use self::committer::{Answer, Landed};
use self::health::Health;
use crate::record::Timestamp;
use crate::store::{Count, Page, Query, Store, StoreError, Survey};

/// An open store, with the one committer that makes all of this node's writes to it.
///
/// Its async methods must be polled on the services thread, whose timers they use.
pub(crate) struct Tier {
    store: Box<dyn Store>,
    label: String,
    timeout: Duration,
    pub committer: Committer,
    pub health: Health,
    pub budget: ByteBudget,
}

impl Tier {
    pub fn new(store: Box<dyn Store>, timeout: Duration) -> Self {
        let (label, health) = (store.label(), Health::default());
        Self {
            store,
            label,
            timeout,
            committer: Committer::default(),
            health,
            budget: ByteBudget::new(timeout),
        }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub async fn survey(&self) -> Result<Survey, StoreError> {
        let survey = self.call(self.store.survey()).await;
        self.health.note_read(&self.label, survey.as_ref().err());
        survey
    }

    pub async fn find(&self, query: Query) -> Result<Page, StoreError> {
        self.read(|| self.store.find(query.clone())).await
    }

    /// For a query whose answer is known to have this many bytes.
    pub async fn find_large(&self, query: Query, bytes: usize) -> Result<Page, StoreError> {
        self.call_within(self.budget.time_for(bytes), self.store.find(query)).await
    }

    pub async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        self.read(|| self.store.counts()).await
    }

    pub async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.read(|| self.store.finish_time(nth)).await
    }

    pub async fn changed(&self) {
        if AssertUnwindSafe(self.store.changed()).catch_unwind().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn close(&self) {
        let _ = self.call(self.store.close().map(Ok)).await;
    }

    /// Tries twice, because a connection that died while it was idle fails its next call.
    async fn read<T, F>(&self, read: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        self.call(async {
            match read().await {
                Err(_) => read().await,
                answer => answer,
            }
        })
        .await
    }

    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.call_within(self.timeout, call).await
    }

    /// A panic in a custom store must not take a service down.
    async fn call_within<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let error = match tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).await
        {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => {
                StoreError::unavailable("the store's code panicked; fix it").in_doubt(true)
            }
            Err(_) => StoreError::silent(timeout).in_doubt(true),
        };
        Err(error.of_store(&self.label))
    }
}
