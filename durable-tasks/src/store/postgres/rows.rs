//! Inserting and changing many rows with one statement.

use sqlx::Postgres;

use super::arguments::{Batch, Statement};
use crate::record::TaskId;
use crate::store::sql::{
    Change, INSERTED_COLUMNS, KEPT_COLUMNS, NewRow, Result, STATE_COLUMNS, Session, Value,
    assignments,
};

pub(super) async fn insert(
    session: &mut Session<'_, Postgres>,
    rows: &[NewRow<'_>],
) -> Result<Vec<TaskId>> {
    let mut batch = Batch::default();
    let values = batch.add(rows.iter().map(|row| &row.values[..])).join(", ");
    let columns = [&INSERTED_COLUMNS[..], &STATE_COLUMNS].concat().join(", ");
    let sql = format!(
        "INSERT INTO durable_tasks ({columns}) SELECT {values} FROM {}
         ON CONFLICT (id, namespace) DO NOTHING RETURNING id",
        batch.table()
    );
    ids(session, batch.into_statement(sql)).await
}

pub(super) async fn update(
    session: &mut Session<'_, Postgres>,
    rows: &[Change<'_>],
) -> Result<Vec<TaskId>> {
    let guard = |Change { set, .. }: &Change<'_>| {
        [
            Value::Id(set.target.id),
            session.namespace(),
            Value::text(set.target.status.as_str()),
            Value::number(set.target.token.0),
            Value::Time(set.unless_renewed_past),
        ]
    };
    let (guards, mut batch) = (Vec::from_iter(rows.iter().map(guard)), Batch::default());
    let expected = batch.add(guards.iter().map(|guard| &guard[..])).join(", ");
    let values = batch.add(rows.iter().map(|row| &row.values[..])).join(", ");
    let assignments = assignments("new.status", "task", |_, column| format!("new.{column}"));
    // The ids are a condition of their own too, and the status is hidden from the partial indexes,
    // so that the rows can only be found by the primary key.
    let sql = format!(
        "UPDATE durable_tasks AS task
         SET {assignments}
         FROM (SELECT {expected}, {values} FROM {})
             AS new (id, namespace, was, token, lease_bound, {})
         WHERE task.id = ANY ($1) AND task.id = new.id AND task.namespace = new.namespace
             AND (task.status = new.was) IS TRUE AND task.lease_token = new.token
             AND (task.lease_time > new.lease_bound) IS NOT TRUE
         RETURNING task.id",
        batch.table(),
        [&STATE_COLUMNS[..], &KEPT_COLUMNS].concat().join(", ")
    );
    ids(session, batch.into_statement(sql)).await
}

async fn ids(session: &mut Session<'_, Postgres>, statement: Statement) -> Result<Vec<TaskId>> {
    statement.fetch(session.connection).await?.iter().map(|row| row.id(0)).collect()
}
