//! Pages of the tasks of one status.

use rusqlite::{Connection, ToSql};

use super::Scope;
use super::error::Result;
use super::read::wanted;
use super::row::{self, select_records};
use crate::record::Status;
use crate::store::walk::Walk;
use crate::store::{Page, Query};

/// The + drops the cast's affinity, which would end the seek at that column.
const TEXT: &str = "+CAST(? AS TEXT)";
const NUMBER: &str = "CAST(? AS INTEGER)";

/// With the name of its index.
fn walk(status: Status) -> (&'static str, Walk) {
    let order = &[("update_time", TEXT), ("seq", NUMBER)];
    let by_time = Walk { ranges: &["TRUE"], order, is_backwards: true };
    match status {
        Status::Pending => {
            let ranges = &[
                "blocked = 0 AND unprepared = 0",
                "blocked = 0 AND unprepared = 1",
                "blocked = 1 AND unprepared = 0",
                "blocked = 1 AND unprepared = 1",
            ];
            let order = &[
                ("task_class", TEXT),
                ("priority", NUMBER),
                ("crash_count", NUMBER),
                ("next_retry_time", TEXT),
                ("seq", NUMBER),
            ];
            ("pending", Walk { ranges, order, is_backwards: false })
        }
        Status::Running => {
            let order = &[("task_class", TEXT), ("seq", NUMBER)];
            ("running", Walk { ranges: &["TRUE"], order, is_backwards: false })
        }
        Status::Success => ("finished", by_time),
        Status::Failed | Status::Cancelled => (status.as_str(), by_time),
    }
}

pub(super) fn page(
    connection: &mut Connection,
    scope: &Scope,
    query: &Query,
    (status, name): (Status, Option<&str>),
) -> Result<Page> {
    let (snapshot, (index, walk)) = (connection.transaction()?, walk(status));
    let (mut page, wanted) = (Page::default(), wanted(query));
    for step in walk.steps(name.map(|name| (name, TEXT)), query.after.as_deref())? {
        let mut statement = snapshot.prepare_cached(&format!(
            "{}{} FROM durable_tasks INDEXED BY durable_tasks_{index}
             WHERE namespace = ?1 AND status = '{status}'{}",
            select_records!("iif(?2 & 2, output, NULL), iif(?2 & 1, task_data, NULL)", ""),
            step.marks,
            step.clauses
        ))?;
        let columns = statement.column_count();
        let mut values: Vec<&dyn ToSql> = vec![&scope.namespace, &wanted];
        values.extend(step.values.iter().map(|value| value as &dyn ToSql));
        let mut rows = statement.query(&values[..])?;
        while let Some(row) = rows.next()? {
            page.records.push(row::decode(row)?.0);
            if page.records.len() >= query.limit {
                let mark = |column| row.get_ref(column).ok()?.as_bytes().ok();
                let marks = (columns - step.mark_count..columns).filter_map(mark);
                return Ok(Page { next: Some(step.cursor(marks)), ..page });
            }
        }
    }
    Ok(page)
}
