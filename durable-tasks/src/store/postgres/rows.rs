//! Inserting and changing many rows with one statement.

use sqlx::Postgres;

use super::arguments::{Batch, Statement};
use crate::record::TaskId;
use crate::store::sql::{
    Change, NewRow, Result, Session, Value, assignment, changed_columns, inserted_columns,
};

pub(super) async fn insert(
    session: &mut Session<'_, Postgres>,
    rows: &[NewRow<'_>],
) -> Result<Vec<TaskId>> {
    let mut batch = Batch::default();
    let add = |(index, column): (usize, _)| {
        (column, batch.add(rows.iter().map(move |row| &row.values[index])))
    };
    let (columns, values): (Vec<_>, Vec<String>) =
        inserted_columns(rows).into_iter().map(add).unzip();
    let (columns, values) = (columns.join(", "), values.join(", "));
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
    let [id, namespace, was, token, lease_bound] =
        [0, 1, 2, 3, 4].map(|index| batch.add(guards.iter().map(move |guard| &guard[index])));
    let mut add = |index: usize| batch.add(rows.iter().map(move |row| &row.values[index]));
    let values = Vec::from_iter(
        changed_columns(rows.iter()).into_iter().map(|(index, column)| (column, add(index))),
    );
    let status = values.first().filter(|_| !rows.iter().all(Change::is_a_success)).map(|it| &*it.1);
    let assign = |(column, value): &(&str, String)| assignment(column, value, "task", status);
    let assignments = Vec::from_iter(values.iter().map(assign)).join(", ");
    // The ids are a condition of their own too, and the status is hidden from the partial indexes,
    // so that the rows can only be found by the primary key.
    let sql = format!(
        "UPDATE durable_tasks AS task SET {assignments} FROM {}
         WHERE task.id = ANY ($1) AND task.id = {id} AND task.namespace = {namespace}
             AND (task.status = {was}) IS TRUE AND task.lease_token = {token}
             AND (task.lease_time > {lease_bound}) IS NOT TRUE
         RETURNING task.id",
        batch.table()
    );
    ids(session, batch.into_statement(sql)).await
}

async fn ids(session: &mut Session<'_, Postgres>, statement: Statement) -> Result<Vec<TaskId>> {
    statement.fetch(session.connection).await?.iter().map(|row| row.id(0)).collect()
}
