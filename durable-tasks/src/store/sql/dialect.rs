//! What differs between SQL servers.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::pool::PoolOptions;
use sqlx::{Connection, Database};
use tokio::sync::Notify;

use super::{Change, Connections, Failure, NewRow, Result, Scope, Session};
use crate::record::{Name, Record, Status, TaskId, Timestamp};
use crate::store::format::Migrations;
use crate::store::walk::Walk;
use crate::store::{Claim, Lane, LaneSurvey, Migration, Outcome, StoreError, Take, Write};

pub(crate) type Options<D> = <<D as Database>::Connection as Connection>::Options;

/// What a transaction is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Writes that move this many bytes.
    Write(usize),
    /// A short read, by an index.
    Look,
    /// A read by an index that may go far along it.
    Search,
    /// A read that grows with the table.
    Scan,
    /// A read of what other transactions haven't committed.
    Peek,
}

/// In shared SQL, `?` stands for a [`Value`], `IN ?` for [`Value::Ids`], and a comment
/// `/* by NAME */` after the table names the index that must be used.
#[async_trait]
pub(crate) trait Dialect: Database {
    const MIGRATIONS: &'static [Migration];
    /// Creates the table of the format's version, with its one row, unless it exists.
    const FORMAT_TABLE: &'static str;
    const EXAMPLE_URL: &'static str;
    /// The URL options that name a file, and the others.
    const URL_OPTIONS: [&'static [&'static str]; 2];

    /// Selects what [`Session::admit`] reads, the transaction's number, and the most bytes that a
    /// statement may have.
    const JOIN_TRANSACTION: &'static str;
    /// Ends a `SELECT` so that it locks its rows, or soon fails with [`Failure::Locked`].
    const LOCK_ROWS: &'static str;
    /// Whether an `INSERT` would wait long for an id that another transaction holds.
    const LOCKS_BEFORE_INSERTING: bool;
    /// Ends an `INSERT` into the slots table so that it locks a row that is there already.
    const OR_LOCK_SLOT: &'static str;
    /// Takes the namespace and the ids.
    const DELETE: &'static str;
    /// The start of a `DELETE` from the slots table that goes by its primary key.
    const DELETE_SLOTS: &'static str;
    /// Takes the namespace, the time and a limit.
    const PRUNE_HOLDS: &'static str;
    /// The condition of the index of finished tasks, and the column that it is ordered by.
    const FINISHED: [&'static str; 2];
    /// Expressions for the payload and the output as bytes.
    const BODIES: [&'static str; 2];
    /// Expressions for their sizes.
    const SIZES: [&'static str; 2];

    fn label(options: &Options<Self>) -> String;

    /// How to page through the index that has the tasks of this status.
    fn walk(status: Status) -> Walk;

    /// The options for a connection that only the store uses.
    fn own_options(options: Options<Self>) -> Options<Self>;

    /// Readies a connection that only the store uses.
    async fn prepare(_connection: &mut Self::Connection, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// Refuses or warns of the server's settings. Returns the most bytes that a statement may have.
    async fn check_server(connection: &mut Self::Connection, label: &str) -> Result<usize>;

    async fn migrate(connection: &mut Self::Connection, migrations: &Migrations) -> Result<()>;

    /// Statements that begin a transaction, and select what [`Session::admit`] reads. The
    /// server ends one that stalls for `patience`, so that a frozen node keeps no row locked.
    fn begin(purpose: Purpose, patience: Duration) -> String;

    /// Statements that end it with `COMMIT` or `ROLLBACK`.
    fn end(purpose: Purpose, verb: &str) -> String;

    /// Runs statements that hold nothing of a user's.
    async fn script(connection: &mut Self::Connection, sql: &str) -> Result<Vec<Row<Self>>>;

    async fn fetch(
        connection: &mut Self::Connection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Vec<Row<Self>>>;

    /// Returns how many rows matched.
    async fn execute(
        connection: &mut Self::Connection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<u64>;

    /// Returns the ids that were added. One that exists is left out, or gives [`Failure::Taken`].
    async fn insert(session: &mut Session<'_, Self>, rows: &[NewRow<'_>]) -> Result<Vec<TaskId>>;

    /// Returns the ids of the tasks that were as expected, and are now changed.
    async fn update(session: &mut Session<'_, Self>, rows: &[Change<'_>]) -> Result<Vec<TaskId>>;

    /// Leases from these takes of `claim`, whose guards have passed. Returns records in any order.
    async fn lease(
        session: &mut Session<'_, Self>,
        claim: &Claim,
        takes: &[Take],
        max_bytes: usize,
    ) -> Result<Vec<Record>>;

    async fn lanes(session: &mut Session<'_, Self>) -> Result<Vec<LaneSurvey>>;

    async fn is_uncommitted(
        session: Session<'_, Self>,
        id: TaskId,
        transaction: i64,
    ) -> Result<bool>;

    /// A quicker way to commit than a transaction of several statements, if the server has one.
    async fn shortcut(_connections: &Arc<Connections<Self>>) -> Option<Box<dyn Shortcut>> {
        None
    }

    /// Statements that tell other nodes of due tasks, if the server has a way to.
    fn announcement(_scope: &Scope) -> Option<String> {
        None
    }

    /// Passes other nodes' announcements on. Returns `Ok` if none can ever be heard.
    async fn listen(
        _pool: PoolOptions<Self>,
        _options: Options<Self>,
        _scope: &Scope,
        _heard: Arc<Notify>,
    ) -> Result<()> {
        Ok(())
    }

    fn explain(error: &dyn DatabaseError) -> Failure;

    fn number_at(row: &Self::Row, index: usize) -> sqlx::Result<Option<i64>>;

    fn bytes_at(row: &Self::Row, index: usize) -> sqlx::Result<Option<&[u8]>>;

    /// How to select a time, so that [`Self::unix_millis`] can read it as a number.
    fn select_time(column: &str) -> String;

    fn unix_millis(selected: i64) -> i64;
}

/// Takes every batch, and passes on to [`commit`](super::commit) what it has no quicker way for.
#[async_trait]
pub(crate) trait Shortcut: Send + Sync {
    async fn commit(&self, writes: &Arc<[Write]>) -> Result<Vec<Outcome>, StoreError>;

    async fn close(&self);
}

/// A parameter of a statement.
#[derive(Clone, PartialEq)]
pub(crate) enum Value<'a> {
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
    Time(Option<Timestamp>),
    Id(TaskId),
    /// Never empty.
    Ids(&'a [TaskId]),
}

impl<'a> Value<'a> {
    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::Number(Some(number.try_into().unwrap_or(i64::MAX)))
    }

    pub fn text(text: &'a str) -> Self {
        Self::Text(Some(text.into()))
    }

    pub fn time(time: Timestamp) -> Self {
        Self::Time(Some(time))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Number(None) | Self::Text(None) | Self::Bytes(None) | Self::Time(None))
    }

    /// No less than it takes in a statement.
    pub fn size(&self) -> usize {
        48 + match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            _ => 0,
        }
    }
}

/// A row of a result, read by position.
pub(crate) struct Row<D: Dialect>(pub D::Row);

impl<D: Dialect> Row<D> {
    pub fn optional_number(&self, index: usize) -> Result<Option<i64>> {
        D::number_at(&self.0, index).map_err(Failure::of::<D>)
    }

    /// Null reads as zero. The table's constraints keep every number in range.
    pub fn number<N: TryFrom<i64>>(&self, index: usize) -> Result<N> {
        let number = self.optional_number(index)?.unwrap_or_default();
        number.try_into().map_err(|_| Failure::altered_table("a number is out of range"))
    }

    pub fn bytes(&self, index: usize) -> Result<Option<&[u8]>> {
        D::bytes_at(&self.0, index).map_err(Failure::of::<D>)
    }

    pub fn text(&self, index: usize) -> Result<Option<String>> {
        Ok(self.bytes(index)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn name(&self, index: usize) -> Result<Name> {
        Ok(self.text(index)?.unwrap_or_default().into())
    }

    pub fn status(&self, index: usize) -> Result<Status> {
        let word = self.bytes(index)?.unwrap_or_default();
        let status = Status::ALL.into_iter().find(|it| it.as_str().as_bytes() == word);
        status.ok_or_else(|| Failure::altered_table("a status is unknown"))
    }

    pub fn flag(&self, index: usize) -> Result<bool> {
        Ok(self.number::<i64>(index)? != 0)
    }

    /// From the first four columns.
    pub fn lane(&self) -> Result<Lane> {
        let (name, unprepared) = (self.name(0)?, self.flag(3)?);
        Ok(Lane { name, priority: self.number(1)?, crashes: self.number(2)?, unprepared })
    }

    /// Null, and any time before 1970, reads as the epoch.
    pub fn time(&self, index: usize) -> Result<Timestamp> {
        let millis = self.optional_number(index)?.map_or(0, D::unix_millis);
        Ok(Timestamp::from_millis(millis.try_into().unwrap_or_default()))
    }

    pub fn id(&self, index: usize) -> Result<TaskId> {
        let raw = self.bytes(index)?.unwrap_or_default();
        let id = uuid::Uuid::from_slice(raw).or_else(|_| uuid::Uuid::try_parse_ascii(raw));
        let id = id.map_err(|_| Failure::altered_table("an id is not a UUID"))?;
        Ok(TaskId::from_bytes(id.into_bytes()))
    }
}
