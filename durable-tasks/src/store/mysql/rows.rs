//! Inserting and changing many rows with one statement.

use sqlx::MySql;

use super::arguments::list;
use crate::record::TaskId;
use crate::store::sql::{Change, INSERTED_COLUMNS, NewRow, Result, STATE_COLUMNS, Session, Value};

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

    // Tasks that succeed with no output all get the same values, and those need sending only once.
    if let Some(first) = rows.first()
        && rows.iter().all(|row| row.values == first.values)
    {
        session.for_ids(&update_sql("?"), &first.values, &ids).await?;
        return Ok(ids);
    }
    let mut done = 0;
    while done < rows.len() {
        let length = fitting(session, rows[done..].iter().map(|row| &row.values[..]));
        let now = done..done + (1 << length.ilog2());
        let choice = format!("CASE id {} END", "WHEN ? THEN ? ".repeat(now.len()));
        let mut values = Vec::new();
        for column in 0..=STATE_COLUMNS.len() {
            for row in &rows[now.clone()] {
                values.extend([Value::Id(row.set.target.id), row.values[column].clone()]);
            }
        }
        done = now.end;
        session.for_ids(&update_sql(&choice), &values, &ids[now]).await?;
    }
    Ok(ids)
}

fn update_sql(value: &str) -> String {
    let assignments = STATE_COLUMNS.map(|column| format!("{column} = {value}")).join(", ");
    format!(
        "UPDATE durable_tasks /* by id */
         SET {assignments}, next_retry_time = COALESCE({value}, next_retry_time)
         WHERE namespace = ? AND id IN ?"
    )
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
