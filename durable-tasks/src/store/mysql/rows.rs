//! Inserting and changing many rows with one statement.

use sqlx::MySql;

use super::arguments::list;
use crate::record::TaskId;
use crate::store::sql::{
    Change, INSERTED_COLUMNS, NewRow, Result, STATE_COLUMNS, Session, Value, assignments,
};

const ROWS_AT_ONCE: usize = 64;

pub(super) async fn insert(
    session: &mut Session<'_, MySql>,
    rows: &[NewRow<'_>],
) -> Result<Vec<TaskId>> {
    let columns = [&INSERTED_COLUMNS[..], &STATE_COLUMNS].concat();
    let (one_row, columns) = (format!("({})", list("?", columns.len())), columns.join(", "));
    let mut rest = rows;
    while !rest.is_empty() {
        let length = fitting(session, rest.iter().map(|row| &row.values[..]));
        let (now, later) = rest.split_at(1 << length.ilog2());
        let sql =
            format!("INSERT INTO durable_tasks ({columns}) VALUES {}", list(&one_row, now.len()));
        let values: Vec<_> = now.iter().flat_map(|row| row.values.iter().cloned()).collect();
        session.execute(&sql, &values).await?;
        rest = later;
    }
    Ok(rows.iter().map(|row| row.id).collect())
}

pub(super) async fn update(
    session: &mut Session<'_, MySql>,
    rows: &[Change<'_>],
) -> Result<Vec<TaskId>> {
    let stored = session.lock(&Vec::from_iter(rows.iter().map(|row| row.set.target.id))).await?;
    let is_as_expected = |Change { set, .. }: &&Change<'_>| {
        stored
            .get(&set.target.id)
            .is_some_and(|it| it.matches(&set.target, set.unless_renewed_past))
    };
    let rows: Vec<_> = rows.iter().filter(is_as_expected).collect();
    let ids: Vec<_> = rows.iter().map(|row| row.set.target.id).collect();

    // Most columns get one value in every row, which needs sending only once.
    let Some(first) = rows.first() else { return Ok(ids) };
    let is_alike = |column| rows.iter().all(|row| row.values[column] == first.values[column]);
    let alike = Vec::from_iter((0..first.values.len()).map(is_alike));
    let mut done = 0;
    while done < rows.len() {
        let length = match alike.contains(&false) {
            true => 1 << fitting(session, rows[done..].iter().map(|row| &row.values[..])).ilog2(),
            false => rows.len(),
        };
        let now = done..done + length;
        let mut values = Vec::new();
        // An assignment sees those before it, so `status` is the new one.
        let assignments = assignments("status", "durable_tasks", |column, _| {
            if alike[column] {
                values.push(first.values[column].clone());
                return "?".to_owned();
            }
            for row in &rows[now.clone()] {
                values.extend([Value::Id(row.set.target.id), row.values[column].clone()]);
            }
            format!("CASE id {} END", "WHEN ? THEN ? ".repeat(length))
        });
        let sql = format!(
            "UPDATE durable_tasks /* by id */ SET {assignments} WHERE namespace = ? AND id IN ?"
        );
        done = now.end;
        session.for_ids(&sql, &values, &ids[now]).await?;
    }
    Ok(ids)
}

/// How many of these rows, and at least one, are sure to fit in a statement beside their ids.
fn fitting<'a>(session: &Session<'_, MySql>, rows: impl Iterator<Item = &'a [Value<'a>]>) -> usize {
    let mut bytes = 0;
    let fits = |row: &&[Value<'_>]| {
        bytes += row.iter().map(Value::size).sum::<usize>();
        bytes <= session.scope.max_statement_bytes / 2
    };
    rows.take(ROWS_AT_ONCE).take_while(fits).count().max(1)
}
