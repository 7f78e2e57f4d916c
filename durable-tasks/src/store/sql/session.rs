//! A connection inside a transaction.

use std::collections::HashMap;
use std::sync::Mutex;

use super::slot::LineName;
use super::{Dialect, Failure, Result, Row, Value};
use crate::record::{Name, NodeId, Status, TaskId, Timestamp, Token};
use crate::store::{Target, format};

/// MariaDB turns a list of 1,000 into a join, which may read and lock the whole table.
pub(super) const IDS_AT_ONCE: usize = 512;

/// What every statement is made in the name of.
pub(crate) struct Scope {
    pub namespace: String,
    pub node: NodeId,
    pub format: u32,
    pub max_statement_bytes: usize,
    /// The finish time at which the last prune reached its limit, if it did.
    pub pruned_to: Mutex<Option<Timestamp>>,
}

pub(crate) struct Session<'a, D: Dialect> {
    pub connection: &'a mut D::Connection,
    pub scope: &'a Scope,
    /// The server's time at the start, which stands for the whole transaction.
    pub now: Timestamp,
}

/// What a guarded write needs to know of a stored task.
pub(crate) struct Guarded {
    pub status: Status,
    pub token: Token,
    pub lease_until: Timestamp,
    pub name: Name,
    pub slot: Option<Vec<u8>>,
}

impl Guarded {
    pub(super) fn line(&self) -> Option<LineName> {
        Some((self.name.clone(), self.slot.clone()?))
    }

    pub fn matches(&self, target: &Target, lease_bound: Option<Timestamp>) -> bool {
        (self.status, self.token) == (target.status, target.token)
            && lease_bound.is_none_or(|bound| self.lease_until <= bound)
    }
}

impl<'a, D: Dialect> Session<'a, D> {
    pub async fn begin(
        connection: &'a mut D::Connection,
        scope: &'a Scope,
        statements: &str,
    ) -> Result<Self> {
        let row = D::script(connection, statements).await?.pop();
        Self::admit(connection, scope, &row.ok_or(Failure::NoTable)?)
    }

    /// `row` has the oldest usable format, the time in milliseconds, and whether text passes intact.
    pub fn admit(
        connection: &'a mut D::Connection,
        scope: &'a Scope,
        row: &Row<D>,
    ) -> Result<Self> {
        format::admit(scope.format, row.number(0)?)?;
        if row.number::<i64>(2)? == 0 {
            return Err(Failure::misconfigured(
                "the connection's character set would change a task's text; use utf8mb4",
            ));
        }
        Ok(Self { connection, scope, now: Timestamp::from_millis(row.number(1)?) })
    }

    pub fn namespace(&self) -> Value<'a> {
        Value::text(&self.scope.namespace)
    }

    pub async fn fetch(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Row<D>>> {
        D::fetch(self.connection, sql, values).await
    }

    pub async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        D::execute(self.connection, sql, values).await
    }

    /// Runs a statement whose values are `first`, the namespace, and some of the ids.
    pub async fn for_ids(
        &mut self,
        sql: &str,
        first: &[Value<'_>],
        ids: &[TaskId],
    ) -> Result<Vec<Row<D>>> {
        let mut rows = Vec::new();
        for ids in ids.chunks(IDS_AT_ONCE) {
            let values = [first, &[self.namespace(), Value::Ids(ids)]].concat();
            rows.extend(self.fetch(sql, &values).await?);
        }
        Ok(rows)
    }

    pub async fn lock(&mut self, ids: &[TaskId]) -> Result<HashMap<TaskId, Guarded>> {
        self.look_up(ids, D::LOCK_ROWS).await
    }

    /// Those of these tasks that exist. `locking` ends the statement.
    pub async fn look_up(
        &mut self,
        ids: &[TaskId],
        locking: &str,
    ) -> Result<HashMap<TaskId, Guarded>> {
        let sql = format!(
            "SELECT id, status, lease_token, {}, task_class, slot FROM durable_tasks /* by id */
             WHERE namespace = ? AND id IN ? {locking}",
            D::select_time("lease_time")
        );
        let guarded = |row: &Row<D>| {
            let guarded = Guarded {
                status: row.status(1)?,
                token: Token(row.number(2)?),
                lease_until: row.time(3)?,
                name: row.name(4)?,
                slot: row.bytes(5)?.map(<[u8]>::to_vec),
            };
            Ok((row.id(0)?, guarded))
        };
        self.for_ids(&sql, &[], ids).await?.iter().map(guarded).collect()
    }
}
