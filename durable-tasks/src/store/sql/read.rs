//! Surveys, queries and counts.

use std::collections::HashMap;

use super::row::{RECORD_COLUMNS, escape_key};
use super::{DUE, Dialect, Result, Row, Session, Value, record, record_columns};
use crate::record::{Record, Status, TaskId, Timestamp};
use crate::store::{Count, Filter, Page, Query, StoreError, Survey};

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn survey(mut self) -> Result<Survey> {
        let sql = "SELECT task_class, count(*) FROM durable_tasks /* by lane */
                   WHERE namespace = ? AND status = 'running' GROUP BY task_class";
        let rows = self.fetch(sql, &[self.namespace()]).await?;
        let running = rows.iter().map(|row| Ok((row.name(0)?, row.number(1)?)));
        Ok(Survey {
            now: self.now,
            running: running.collect::<Result<_>>()?,
            lanes: D::lanes(&mut self).await?,
            cells: self.cells().await?,
        })
    }

    pub(super) async fn counts(mut self) -> Result<Vec<Count>> {
        // Spelt out, so that partial indexes can spare it the rows of other namespaces.
        let sql = "SELECT task_class, status, count(*) FROM durable_tasks /* by lane */
                   WHERE namespace = ? AND (status = 'pending' OR status = 'running'
                       OR status = 'failed' OR status IN ('success', 'cancelled'))
                   GROUP BY status, task_class";
        let count = |row: &Row<D>| {
            Ok(Count { name: row.name(0)?, status: row.status(1)?, tasks: row.number(2)? })
        };
        self.fetch(sql, &[self.namespace()]).await?.iter().map(count).collect()
    }

    pub(super) async fn finish_time(mut self, nth: u64) -> Result<Option<Timestamp>> {
        let [finished, time] = D::FINISHED;
        let sql = format!(
            "SELECT {} FROM durable_tasks /* by finished */ WHERE namespace = ? AND {finished}
             ORDER BY {time} DESC LIMIT 1 OFFSET ?",
            D::select_time(time)
        );
        let values = [self.namespace(), Value::number(nth.saturating_sub(1))];
        self.fetch(&sql, &values).await?.pop().map(|row| row.time(0)).transpose()
    }

    pub(super) async fn find(mut self, query: Query) -> Result<Page> {
        let Query { filter, limit, after, payloads, outputs } = &query;
        let columns = record_columns::<D>(*payloads, *outputs);
        let select = format!("SELECT {columns} FROM durable_tasks");
        let mut values = vec![self.namespace()];
        let clauses = match filter {
            Filter::Ids(ids) => return self.find_ids(&select, ids).await,
            Filter::Lane(lane) => {
                let values = self.scope.due_values(lane, Timestamp::MAX, *limit);
                let rows = self.fetch(&format!("SELECT {columns}\n{DUE}"), &values).await?;
                let records = rows.iter().map(record).collect::<Result<_>>()?;
                return Ok(Page { records, next: None });
            }
            Filter::Abandoned { .. } => {
                values.push(Value::time(self.now));
                "/* by lane */ WHERE namespace = ? AND status = 'running'
                 AND (lease_time IS NULL OR lease_time <= ?) ORDER BY task_class"
                    .to_owned()
            }
            Filter::Key(key) => {
                let after = cursor(after.as_deref())?.map_or(i64::MIN, i64::from_be_bytes);
                values.extend([Value::Text(Some(escape_key(key))), Value::number(after)]);
                "/* by key */ WHERE namespace = ? AND task_key = ? AND seq > ? ORDER BY seq".into()
            }
            Filter::Status(status, name) => {
                return self.list(&columns, &query, *status, name.as_deref()).await;
            }
        };
        values.push(Value::number(*limit));
        let rows = self.fetch(&format!("{select} {clauses} LIMIT ?"), &values).await?;
        let records: Vec<Record> = rows.iter().map(record).collect::<Result<_>>()?;
        let last = records.last().filter(|_| records.len() == *limit);
        let last = last.filter(|_| matches!(filter, Filter::Key(_)));
        let next = last.and_then(|last| last.row).map(|seq| seq.to_be_bytes().to_vec().into());
        Ok(Page { records, next })
    }

    async fn list(
        mut self,
        columns: &str,
        query: &Query,
        status: Status,
        name: Option<&str>,
    ) -> Result<Page> {
        let mut page = Page::default();
        for step in D::walk(status).steps(name.map(|name| (name, "?")), query.after.as_deref())? {
            let sql = format!(
                "SELECT {columns}{} FROM durable_tasks /* by lane */
                 WHERE namespace = ? AND status = '{status}'{} LIMIT ?",
                step.marks, step.clauses
            );
            let text = |value| Value::Text(Some(String::from_utf8_lossy(value)));
            let mut values = vec![self.namespace()];
            values.extend(step.values.iter().copied().map(text));
            values.push(Value::number(query.limit - page.records.len()));
            let rows = self.fetch(&sql, &values).await?;
            page.records.extend(rows.iter().map(record).collect::<Result<Vec<_>>>()?);
            if let Some(last) = rows.last().filter(|_| page.records.len() >= query.limit) {
                let marks = (0..step.mark_count).map(|mark| last.bytes(RECORD_COLUMNS + mark));
                let marks = marks.collect::<Result<Vec<_>>>()?;
                return Ok(Page { next: Some(step.cursor(marks.into_iter().flatten())), ..page });
            }
        }
        Ok(page)
    }

    async fn find_ids(mut self, select: &str, ids: &[TaskId]) -> Result<Page> {
        let sql = format!("{select} /* by id */ WHERE namespace = ? AND id IN ?");
        let rows = self.for_ids(&sql, &[], ids).await?;
        let found = rows.iter().map(|row| record(row).map(|record| (record.id, record)));
        let mut found = found.collect::<Result<HashMap<_, _>>>()?;
        Ok(Page { records: ids.iter().filter_map(|id| found.remove(id)).collect(), next: None })
    }
}

fn cursor(after: Option<&[u8]>) -> Result<Option<[u8; 8]>, StoreError> {
    after.map(<[u8; 8]>::try_from).transpose().map_err(|_| StoreError::foreign_cursor())
}
