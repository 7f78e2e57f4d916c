//! The store behind a unit test's follow-up tasks.

use std::sync::Arc;
use std::time::Duration;

use crate::store::{
    Count, Identity, Outcome, Page, Query, Report, Store, StoreError, Survey, Timestamp, Write,
    async_trait,
};

/// Accepts every task and keeps none.
pub(super) struct Sink;

#[async_trait]
impl Store for Sink {
    fn label(&self) -> String {
        "testing::run".to_owned()
    }

    async fn open(&mut self, _: Identity, _: Duration) -> Result<(), StoreError> {
        Ok(())
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        Ok(vec![Outcome::Inserted { row: None }; writes.len()])
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        Ok(Survey::default())
    }

    async fn find(&self, _: Query) -> Result<Page, StoreError> {
        Ok(Page::default())
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        Ok(Vec::new())
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        Ok(Vec::new())
    }

    async fn finish_time(&self, _: u64) -> Result<Option<Timestamp>, StoreError> {
        Ok(None)
    }
}
