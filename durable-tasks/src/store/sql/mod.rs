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
mod prune;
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
#[cfg(feature = "postgres")]
pub(super) use self::claim::sort_by_take;
pub(super) use self::commit::commit;
pub(super) use self::connections::Connections;
use self::connections::Source;
pub use self::database::SqlDatabase;
pub(super) use self::dialect::{Dialect, Purpose, Row, Shortcut, Value};
pub(super) use self::error::{Failure, Result};
pub(super) use self::open::migrate;
pub(super) use self::row::{
    Change, NewRow, assignment, changed_columns, inserted_columns, record, record_columns,
};
#[cfg(feature = "postgres")]
pub(super) use self::row::{escape_key, text_or_binary};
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
    opened: Option<Opened<D>>,
}

struct Opened<D: Dialect> {
    connections: Arc<Connections<D>>,
    signal: Signal,
    shortcut: Option<Box<dyn Shortcut>>,
}

impl<D: Dialect> SqlStore<D> {
    pub fn at(url: &str, further: &[Migration]) -> Result<Self, StoreError> {
        Ok(Self::new(Source::Url(address::parse::<D>(url)?), further))
    }

    fn new(source: Source<D>, further: &[Migration]) -> Self {
        Self { source, migrations: Migrations::new(D::MIGRATIONS, further), opened: None }
    }

    fn opened(&self) -> Result<&Opened<D>, StoreError> {
        self.opened.as_ref().ok_or_else(StoreError::not_opened)
    }

    fn connections(&self) -> Result<&Connections<D>, StoreError> {
        Ok(&self.opened()?.connections)
    }
}

#[async_trait]
impl<D: Dialect> Store for SqlStore<D> {
    fn label(&self) -> String {
        D::label(&self.source.options())
    }

    fn takes_two_commits(&self) -> bool {
        true
    }

    async fn open(&mut self, identity: Identity, timeout: Duration) -> Result<(), StoreError> {
        let is_a_visitor = identity.is_a_visitor;
        let connections = open::open(&self.source, &self.migrations, identity, timeout).await?;
        let connections = Arc::new(connections);
        let shortcut = if is_a_visitor { None } else { D::shortcut(&connections).await };
        let signal = Signal::start(Arc::clone(&connections));
        self.opened = Some(Opened { connections, signal, shortcut });
        Ok(())
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let Opened { connections, signal, shortcut } = self.opened()?;
        let outcomes = match shortcut {
            Some(shortcut) => shortcut.commit(&writes).await?,
            None => commit(connections, &writes).await?,
        };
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
            Some(Opened { connections, signal, .. }) => signal.next(connections).await,
            None => std::future::pending().await,
        }
    }

    async fn close(&self) {
        if let Some(Opened { connections, signal, shortcut }) = &self.opened {
            signal.stop();
            if let Some(shortcut) = shortcut {
                shortcut.close().await;
            }
            connections.close().await;
        }
    }
}
