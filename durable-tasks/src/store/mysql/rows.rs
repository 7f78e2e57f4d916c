//! Inserting and changing many rows with one statement.

use sqlx::MySql;

use super::arguments::list;
use crate::record::TaskId;
use crate::store::sql::{
    Change, NewRow, Result, Session, Value, assignment, changed_columns, inserted_columns,
};

const ROWS_AT_ONCE: usize = 64;

pub(super) async fn insert(
    session: &mut Session<'_, MySql>,
    rows: &[NewRow<'_>],
) -> Result<Vec<TaskId>> {
    let (places, columns): (Vec<_>, Vec<_>) = inserted_columns(rows).into_iter().unzip();
    let (one_row, columns) = (format!("({})", list("?", columns.len())), columns.join(", "));
    let mut rest = rows;
    while !rest.is_empty() {
        let length = fitting(session, rest.iter().map(|row| &row.values[..]));
        let (now, later) = rest.split_at(1 << length.ilog2());
        let sql =
            format!("INSERT INTO durable_tasks ({columns}) VALUES {}", list(&one_row, now.len()));
        let values: Vec<_> =
            now.iter().flat_map(|row| places.iter().map(|&at| row.values[at].clone())).collect();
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
    let columns = changed_columns(rows.iter().copied());
    let is_alike = |column| rows.iter().all(|row| row.values[column] == first.values[column]);
    let alike = Vec::from_iter((0..first.values.len()).map(is_alike));
    // An assignment sees those before it, so this is the new status.
    let status = (!rows.iter().all(|row| row.is_a_success())).then_some("status");
    let mut done = 0;
    while done < rows.len() {
        let length = match alike.contains(&false) {
            true => 1 << fitting(session, rows[done..].iter().map(|row| &row.values[..])).ilog2(),
            false => rows.len(),
        };
        let now = done..done + length;
        let mut values = Vec::new();
        let assign = |&(index, column): &(usize, &str)| {
            let value = if alike[index] {
                values.push(first.values[index].clone());
                "?".to_owned()
            } else {
                for row in &rows[now.clone()] {
                    values.extend([Value::Id(row.set.target.id), row.values[index].clone()]);
                }
                format!("CASE id {} END", "WHEN ? THEN ? ".repeat(length))
            };
            assignment(column, &value, "durable_tasks", status)
        };
        let assignments = Vec::from_iter(columns.iter().map(assign)).join(", ");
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
