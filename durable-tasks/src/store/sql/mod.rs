//! What the stores on SQL servers share. A [`Dialect`] supplies the rest.

mod address;
mod batch;
mod cell;
mod claim;
mod commit;
mod connections;
mod database;
mod dialect;
mod error;
mod open;
mod read;
mod report;
mod row;
mod session;
mod signal;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(super) use self::claim::DUE;
use self::connections::{Connections, Source};
pub use self::database::SqlDatabase;
pub(super) use self::dialect::{Dialect, Purpose, Row, Value};
pub(super) use self::error::{Failure, Result};
pub(super) use self::open::migrate;
pub(super) use self::row::{
    Change, NewRow, assignment, changed_columns, inserted_columns, record, record_columns,
};
pub(super) use self::session::{Scope, Session};
use self::signal::Signal;
use super::format::Migrations;
use super::{
    Count, Filter, Identity, Migration, Outcome, Page, Query, Report, Store, StoreError, Survey,
    Write,
};
use crate::record::{TaskId, Timestamp};

pub(super) struct SqlStore<D: Dialect> {
    source: Source<D>,
    migrations: Migrations,
    opened: Option<(Arc<Connections<D>>, Signal)>,
}

impl<D: Dialect> SqlStore<D> {
    pub fn at(url: &str, further: &[Migration]) -> Result<Self, StoreError> {
        Ok(Self::new(Source::Url(address::parse::<D>(url)?), further))
    }

    fn new(source: Source<D>, further: &[Migration]) -> Self {
        Self { source, migrations: Migrations::new(D::MIGRATIONS, further), opened: None }
    }

    fn opened(&self) -> Result<&(Arc<Connections<D>>, Signal), StoreError> {
        self.opened.as_ref().ok_or_else(StoreError::not_opened)
    }

    fn connections(&self) -> Result<&Connections<D>, StoreError> {
        Ok(&self.opened()?.0)
    }
}

#[async_trait]
impl<D: Dialect> Store for SqlStore<D> {
    fn label(&self) -> String {
        D::label(&self.source.options())
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        let connections = open::open(&self.source, &self.migrations, identity, timeout).await?;
        let connections = Arc::new(connections);
        self.opened = Some((Arc::clone(&connections), Signal::start(connections)));
        Ok(())
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let (connections, signal) = self.opened()?;
        let outcomes = commit::commit(connections, &writes).await?;
        signal.tell_of(&writes);
        Ok(outcomes)
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        Ok(self.connections()?.transact(Purpose::Look, |it| Box::pin(it.survey())).await?)
    }

    async fn find(&self, query: Query) -> Result<Page, StoreError> {
        // A server can't tell a dead node from a slow one.
        if let Filter::Abandoned { or_expired: false } = query.filter {
            return Ok(Page::default());
        }
        let purpose = if query.filter.may_read_far() { Purpose::Search } else { Purpose::Look };
        Ok(self.connections()?.transact(purpose, |it| Box::pin(it.find(query))).await?)
    }

    async fn reports(&self) -> Result<Vec<Report>, StoreError> {
        Ok(self.connections()?.transact(Purpose::Look, |it| Box::pin(it.reports())).await?)
    }

    async fn counts(&self) -> Result<Vec<Count>, StoreError> {
        Ok(self.connections()?.transact(Purpose::Scan, |it| Box::pin(it.counts())).await?)
    }

    async fn finish_time(&self, nth: u64) -> Result<Option<Timestamp>, StoreError> {
        Ok(self.connections()?.transact(Purpose::Look, |it| Box::pin(it.finish_time(nth))).await?)
    }

    fn joins_transactions_of(&self) -> Option<&'static str> {
        Some(D::NAME)
    }

    async fn is_uncommitted(&self, id: TaskId, transaction: i64) -> Result<bool, StoreError> {
        let asking = self
            .connections()?
            .transact(Purpose::Peek, |it| D::is_uncommitted(it, id, transaction));
        Ok(asking.await?)
    }

    async fn changed(&self) {
        match &self.opened {
            Some((connections, signal)) => signal.next(connections).await,
            None => std::future::pending().await,
        }
    }

    async fn close(&self) {
        if let Some((connections, signal)) = &self.opened {
            signal.stop();
            connections.close().await;
        }
    }
}
