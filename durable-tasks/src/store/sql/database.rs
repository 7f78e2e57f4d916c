//! Where the application's own sqlx pool or transaction meets a store.

use async_trait::async_trait;
use sqlx::{Database, Pool};
use tokio::runtime::Handle;

use super::connections::Source;
use super::row::check_size;
use super::{Dialect, Failure, NewRow, Result, Scope, Session, SqlStore};
use crate::record::{NodeId, Token};
use crate::store::format::Migrations;
use crate::store::{Insert, Outcome, Slot, SlotRule, Store, StoreError};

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

    /// Returns the transaction's number, and what became of the task.
    async fn insert_within(
        transaction: &mut Self::Connection,
        namespace: &str,
        insert: &Insert,
    ) -> Result<(i64, Outcome), StoreError>;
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
    ) -> Result<(i64, Outcome), StoreError> {
        let row =
            D::script(transaction, D::JOIN_TRANSACTION).await?.pop().ok_or(Failure::NoTable)?;
        let scope = Scope {
            namespace: namespace.to_owned(),
            // A pending task has no owner.
            node: NodeId(0),
            format: Migrations::new(D::MIGRATIONS, &[]).latest(),
            max_statement_bytes: row.number(4)?,
            pruned_to: Default::default(),
        };
        let number = row.number(3)?;
        let mut session = Session::<D>::admit(transaction, &scope, &row)?;
        let mut new = NewRow::new(insert, &scope, session.now);
        let exists = Outcome::Exists { token: Token::NONE };
        check_size(&new.values, &scope)?;
        // An insert that meets its id would keep that task's row locked until the transaction ends.
        if D::LOCKS_BEFORE_INSERTING && !session.look_up(&[insert.id], "").await?.is_empty() {
            return Ok((number, exists));
        }
        // So would the lock on its line. It stands in line without, and gets its turn once committed.
        if let Some(Slot { key, rule }) = &insert.slot {
            if let SlotRule::Unique { .. } = rule
                && let Some(first) =
                    session.peek_at_unique((insert.name.clone(), key.clone().into())).await?
            {
                return Ok((number, Outcome::Duplicate(first)));
            }
            new.block();
        }
        match D::insert(&mut session, &[new]).await {
            Ok(added) if !added.is_empty() => Ok((number, Outcome::Inserted { row: None })),
            Ok(_) | Err(Failure::Taken) => Ok((number, exists)),
            Err(Failure::Raced) => Err(StoreError::unavailable(
                "the transaction met a deadlock or a serialization failure; roll it back and run \
                 it again",
            )),
            Err(failure) => Err(failure.into()),
        }
    }
}
