//! Surveys, queries and counts.

use std::collections::{BTreeMap, HashSet};

use rusqlite::{Connection, OptionalExtension, Params};

use super::error::Result;
use super::presence::Presence;
use super::row::{self, format_time, select_records};
use super::{Scope, cell, list};
use crate::record::{Name, NodeId, Record, Status, TaskId, Timestamp};
use crate::store::{Count, Filter, Lane, LaneSurvey, Page, Query, StoreError, Survey};

pub(super) fn survey(connection: &mut Connection, scope: &Scope) -> Result<Survey> {
    let snapshot = connection.transaction()?;
    let running = count_by_name(&snapshot, scope, Status::Running)?;
    // Read after the snapshot began, so that a task inserted as due now is seen as due.
    let now = scope.clock.now();
    let mut lanes = lanes(&snapshot, scope)?;
    count_due(&snapshot, scope, &mut lanes, now)?;
    Ok(Survey { now, lanes, running, cells: cell::all(&snapshot, scope)? })
}

fn lanes(connection: &Connection, scope: &Scope) -> Result<Vec<LaneSurvey>> {
    let mut next_lane = connection.prepare_cached(include_str!("sql/next_lane.sql"))?;
    let mut lanes = Vec::new();
    // The name stays raw, so that one that isn't UTF-8 can't send the walk in a circle.
    let (mut raw_name, mut priority, mut crashes, mut unprepared) = (Vec::new(), i8::MIN, 0, false);
    loop {
        let from = (&scope.namespace, &raw_name, priority, crashes, unprepared);
        let found = next_lane.query_row(from, |row| {
            let name = row.get_ref(0)?;
            let (priority, crashes, unprepared) = (row.get(1)?, row.get(2)?, row.get(3)?);
            let lane = Lane { name: row::name(name), priority, crashes, unprepared };
            Ok((name.as_bytes()?.to_vec(), lane, row::parse_time(row.get_ref(4)?)))
        });
        let Some((name, lane, first_due)) = found.optional()? else {
            return Ok(lanes);
        };
        (raw_name, priority, unprepared) = (name, lane.priority, lane.unprepared);
        crashes = i16::from(lane.crashes) + 1;
        lanes.push(LaneSurvey { lane, first_due, due: 0 });
    }
}

fn count_due(
    connection: &Connection,
    scope: &Scope,
    lanes: &mut [LaneSurvey],
    now: Timestamp,
) -> Result<()> {
    let sql = concat!("SELECT count(*) FROM (SELECT 1 ", include_str!("sql/due.sql"), "LIMIT ?7)");
    let (mut count, limit) = (connection.prepare_cached(sql)?, LaneSurvey::count_limit(lanes, now));
    for found in lanes {
        let it = row::of_lane(&scope.namespace, &found.lane, now);
        let values = (it.0, it.1, it.2, it.3, it.4, it.5, limit as i64);
        found.set_due(count.query_row(values, |row| row.get::<_, u32>(0))? as usize, limit);
    }
    Ok(())
}

/// For a status whose index is in order of name.
fn count_by_name(
    connection: &Connection,
    scope: &Scope,
    status: Status,
) -> Result<Vec<(Name, u64)>> {
    // Grouping in the order of the index needs no sort.
    let groups =
        if status == Status::Pending { "blocked, unprepared, task_class" } else { "task_class" };
    let mut statement = connection.prepare_cached(&format!(
        "SELECT task_class, count(*) FROM durable_tasks INDEXED BY durable_tasks_{status}
         WHERE status = '{status}' AND namespace = ?1 GROUP BY {groups}"
    ))?;
    let counts = statement.query_map([&scope.namespace], |row| {
        Ok((row::name(row.get_ref(0)?), row.get::<_, i64>(1)?.unsigned_abs()))
    })?;
    Ok(counts.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn counts(connection: &mut Connection, scope: &Scope) -> Result<Vec<Count>> {
    let snapshot = connection.transaction()?;
    let mut tally = BTreeMap::<(Name, Status), u64>::new();
    for status in [Status::Pending, Status::Running] {
        for (name, tasks) in count_by_name(&snapshot, scope, status)? {
            *tally.entry((name, status)).or_default() += tasks;
        }
    }
    // These indexes are in order of time, and tallying here is faster than SQLite's sort.
    let mut ended = snapshot.prepare_cached(concat!(
        "SELECT task_class, 'failed' FROM durable_tasks INDEXED BY durable_tasks_failed
         WHERE status = 'failed' AND namespace = ?1
         UNION ALL SELECT task_class, status ",
        include_str!("sql/finished.sql")
    ))?;
    let mut rows = ended.query([&scope.namespace])?;
    while let Some(row) = rows.next()? {
        *tally.entry((row::name(row.get_ref(0)?), row::status(row.get_ref(1)?))).or_default() += 1;
    }
    Ok(tally.into_iter().map(|((name, status), tasks)| Count { name, status, tasks }).collect())
}

pub(super) fn finish_time(
    connection: &Connection,
    scope: &Scope,
    nth: u64,
) -> Result<Option<Timestamp>> {
    let mut statement = connection.prepare_cached(concat!(
        "SELECT update_time ",
        include_str!("sql/finished.sql"),
        "ORDER BY update_time DESC LIMIT 1 OFFSET ?2 - 1",
    ))?;
    let values = (&scope.namespace, row::count(nth));
    Ok(statement.query_row(values, |row| Ok(row::parse_time(row.get_ref(0)?))).optional()?)
}

/// Selects records in the namespace `?1`, with the parts that [`wanted`] gives as `?2`.
macro_rules! find {
    ($clauses:literal) => {
        select_records!(
            "iif(?2 & 2, output, NULL), iif(?2 & 1, task_data, NULL)",
            concat!("FROM durable_tasks ", $clauses)
        )
    };
}

pub(super) fn wanted(query: &Query) -> u8 {
    u8::from(query.payloads) | u8::from(query.outputs) << 1
}

pub(super) fn find(connection: &mut Connection, scope: &Scope, query: &Query) -> Result<Page> {
    let (limit, wanted) = (query.limit, wanted(query));
    let after = || match query.after.as_deref() {
        None => Ok(i64::MIN),
        Some(cursor) => {
            cursor.try_into().map(i64::from_be_bytes).map_err(|_| StoreError::foreign_cursor())
        }
    };
    let namespace = &scope.namespace;
    let records = match &query.filter {
        Filter::Ids(ids) => return by_ids(connection, scope, ids, wanted).map(last_page),
        Filter::Abandoned { or_expired } => {
            return abandoned(connection, scope, query, *or_expired).map(last_page);
        }
        Filter::Lane(lane) => {
            let sql = select_records!(
                "iif(?7 & 2, output, NULL), iif(?7 & 1, task_data, NULL)",
                include_str!("sql/due.sql")
            );
            let it = row::of_lane(namespace, lane, Timestamp::MAX);
            let values = (it.0, it.1, it.2, it.3, it.4, it.5, wanted);
            return select(connection, sql, values, limit).map(last_page);
        }
        Filter::Key(key) => select(
            connection,
            find!("WHERE namespace = ?1 AND task_key = ?3 AND seq > ?4 ORDER BY seq"),
            (namespace, wanted, key, after()?),
            limit,
        )?,
        Filter::Status(status, name) => {
            return list::page(connection, scope, query, (*status, name.as_deref()));
        }
    };
    let last_row = records.last().filter(|_| records.len() == limit).and_then(|last| last.row);
    Ok(Page { records, next: last_row.map(|row| row.to_be_bytes().to_vec().into()) })
}

fn last_page(records: Vec<Record>) -> Page {
    Page { records, next: None }
}

fn select(
    connection: &Connection,
    sql: &str,
    values: impl Params,
    limit: usize,
) -> Result<Vec<Record>> {
    let mut statement = connection.prepare_cached(sql)?;
    let records = statement.query_map(values, |row| Ok(row::decode(row)?.0))?;
    Ok(records.take(limit).collect::<rusqlite::Result<_>>()?)
}

fn by_ids(
    connection: &mut Connection,
    scope: &Scope,
    ids: &[TaskId],
    wanted: u8,
) -> Result<Vec<Record>> {
    let snapshot = connection.transaction()?;
    let mut records = Vec::new();
    for id in ids {
        let values = (&scope.namespace, wanted, id.to_string());
        records.extend(select(&snapshot, find!("WHERE namespace = ?1 AND id = ?3"), values, 1)?);
    }
    Ok(records)
}

fn abandoned(
    connection: &Connection,
    scope: &Scope,
    query: &Query,
    or_expired: bool,
) -> Result<Vec<Record>> {
    let mut dead = scope.presence.as_ref().map(Presence::dead_nodes).unwrap_or_default();
    forget_nodes_without_leases(connection, scope, &mut dead)?;
    let dead = serde_json::Value::from_iter(dead.iter().map(|node| node.0)).to_string();
    let expired_at = or_expired.then(|| format_time(scope.clock.now()));
    select(
        connection,
        find!(
            "INDEXED BY durable_tasks_running WHERE status = 'running' AND namespace = ?1
             AND (ifnull(lease_time, '') <= ?3 OR lease_owner IN (SELECT value FROM json_each(?4)))"
        ),
        (&scope.namespace, wanted(query), expired_at, dead),
        query.limit,
    )
}

/// Removes the files of those of the `dead` that hold nothing in any namespace.
pub(super) fn forget_nodes_without_leases(
    connection: &Connection,
    scope: &Scope,
    dead: &mut HashSet<NodeId>,
) -> Result<()> {
    let Some(presence) = scope.presence.as_ref().filter(|_| !dead.is_empty()) else {
        return Ok(());
    };
    let owners: HashSet<NodeId> = connection
        .prepare_cached(
            "SELECT DISTINCT lease_owner FROM durable_tasks INDEXED BY durable_tasks_running
             WHERE status = 'running' AND lease_owner IS NOT NULL",
        )?
        .query_map([], |row| row.get(0).map(NodeId))?
        .collect::<rusqlite::Result<_>>()?;
    dead.extract_if(|node| !owners.contains(node)).for_each(|node| presence.forget(node));
    Ok(())
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::super::Clock;
    use super::*;

    #[test]
    fn the_walk_from_lane_to_lane_steps_over_no_task() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(include_str!("sql/migration_1.sql")).unwrap();
        let fill = "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT 8000)
            INSERT INTO durable_tasks (task_data, task_class, priority, unprepared)
            SELECT '{}', 'name ' || (n & 1), n & 2, n & 4 > 0 FROM numbers";
        connection.execute_batch(fill).unwrap();
        let (namespace, clock) = ("default".to_owned(), Clock::default());
        let scope = Scope { namespace, node: NodeId(1), format: 1, presence: None, clock };

        assert_eq!(lanes(&connection, &scope).unwrap().len(), 8);
        let walk = connection.prepare_cached(include_str!("sql/next_lane.sql")).unwrap();
        assert!((1..1000).contains(&walk.get_status(StatementStatus::VmStep)));
    }
}
