//! Where the application's own sqlx pool or transaction meets a store.

use async_trait::async_trait;
use sqlx::{Database, Pool};
use tokio::runtime::Handle;

use super::connections::Source;
use super::row::check_size;
use super::{Dialect, Failure, NewRow, Result, Scope, Session, SqlStore};
use crate::record::NodeId;
use crate::store::format::Migrations;
use crate::store::{Insert, Store, StoreError};

/// A sqlx database that can be a store: `sqlx::Postgres` with the feature `postgres`, and
/// `sqlx::MySql` with the feature `mysql`.
#[diagnostic::on_unimplemented(
    message = "durable-tasks has no store for `{Self}`",
    note = "use a PostgreSQL or MySQL pool or transaction, and turn on the `postgres` or `mysql` \
            feature of durable-tasks"
)]
pub trait SqlDatabase: Database + Sealed {}

#[cfg(feature = "postgres")]
impl SqlDatabase for sqlx::Postgres {}

#[cfg(feature = "mysql")]
impl SqlDatabase for sqlx::MySql {}

#[async_trait]
pub trait Sealed: Database {
    fn store(pool: Pool<Self>, host: Handle) -> Box<dyn Store>;

    /// Returns the transaction's number, and whether the task is new.
    async fn insert_within(
        transaction: &mut Self::Connection,
        namespace: &str,
        insert: &Insert,
    ) -> Result<(i64, bool), StoreError>;
}

#[async_trait]
impl<D: Dialect> Sealed for D {
    fn store(pool: Pool<Self>, host: Handle) -> Box<dyn Store> {
        Box::new(SqlStore::new(Source::Pool(pool, host), &[]))
    }

    async fn insert_within(
        transaction: &mut Self::Connection,
        namespace: &str,
        insert: &Insert,
    ) -> Result<(i64, bool), StoreError> {
        let row =
            D::script(transaction, D::JOIN_TRANSACTION).await?.pop().ok_or(Failure::NoTable)?;
        let scope = Scope {
            namespace: namespace.to_owned(),
            // A pending task has no owner.
            node: NodeId(0),
            format: Migrations::new(D::MIGRATIONS, &[]).latest(),
            max_statement_bytes: row.number(4)?,
        };
        let number = row.number(3)?;
        let mut session = Session::<D>::admit(transaction, &scope, &row)?;
        let new = NewRow::new(insert, false, &scope, session.now);
        check_size(&new.values, &scope)?;
        // An insert that meets its id would keep that task's row locked until the transaction ends.
        if D::LOCKS_BEFORE_INSERTING && !session.look_up(&[insert.id], "").await?.is_empty() {
            return Ok((number, false));
        }
        match D::insert(&mut session, &[new]).await {
            Ok(added) => Ok((number, !added.is_empty())),
            Err(Failure::Taken) => Ok((number, false)),
            Err(Failure::Raced) => Err(StoreError::unavailable(
                "the transaction met a deadlock or a serialization failure; roll it back and run \
                 it again",
            )),
            Err(failure) => Err(failure.into()),
        }
    }
}
