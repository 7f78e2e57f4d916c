//! A real store, with one of the mechanisms that the promises rest on taken out.

use std::sync::Arc;
use std::time::Duration;

use durable_tasks::store::{
    self, Count, Identity, Outcome, Page, Query, Report, Set, Store, StoreError, Survey, Target,
    Timestamp, Write, async_trait,
};

use crate::journal::Sabotage;

pub struct Sabotaged(Box<dyn Store>, Sabotage);

impl Sabotaged {
    pub fn new(url: &str, sabotage: Sabotage) -> Self {
        Self(store::from_url(url).unwrap(), sabotage)
    }

    /// The task as it is now, whoever has it.
    async fn current(&self, target: Target) -> Result<Target, StoreError> {
        let found = self.0.find(Query::by_id(target.id)).await?;
        Ok(found.records.first().map_or(target, Target::from))
    }
}

#[async_trait]
impl Store for Sabotaged {
    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let mut made = Vec::new();
        for write in writes.iter().cloned() {
            made.push(match (self.1, write) {
                (Sabotage::LeaseRenewal, Write::Renew(..)) => Write::Heartbeat,
                (Sabotage::TokenChecks, Write::Renew(target, lease)) => {
                    Write::Renew(self.current(target).await?, lease)
                }
                (Sabotage::TokenChecks, Write::Set(set)) if set.unless_renewed_past.is_none() => {
                    Write::Set(Set { target: self.current(set.target).await?, ..set })
                }
                (_, write) => write,
            });
        }
        self.0.commit(made.into()).await
    }

    fn label(&self) -> String {
        self.0.label()
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        self.0.open(identity, timeout).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.0.survey().await
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        self.0.find(query).await
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        self.0.counts().await
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        self.0.reports().await
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        self.0.finish_time(nth).await
    }
}
