//! A real store, with a hook that can hold up or fail each commit.

use std::sync::Arc;
use std::time::Duration;

use durable_tasks::store::{
    self, Count, Identity, Outcome, Page, Query, Store, StoreError, Survey, Timestamp, Write,
    async_trait,
};

pub struct Tap<F> {
    inner: Box<dyn Store>,
    before_commit: F,
}

impl<F, Hook> Tap<F>
where
    F: Fn(Arc<[Write]>) -> Hook,
    Hook: Future<Output = Result<(), StoreError>>,
{
    pub fn new(url: &str, before_commit: F) -> Self {
        Self { inner: store::from_url(url).unwrap(), before_commit }
    }
}

#[async_trait]
impl<F, Hook> Store for Tap<F>
where
    F: Fn(Arc<[Write]>) -> Hook + Send + Sync + 'static,
    Hook: Future<Output = Result<(), StoreError>> + Send,
{
    fn label(&self) -> String {
        self.inner.label()
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        self.inner.open(identity, timeout).await
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        (self.before_commit)(Arc::clone(&writes)).await?;
        self.inner.commit(writes).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.inner.survey().await
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        self.inner.find(query).await
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        self.inner.counts().await
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.inner.finish_time(nth).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
