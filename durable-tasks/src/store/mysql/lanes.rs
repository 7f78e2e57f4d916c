//! Surveying lanes, and leasing from them.

use sqlx::MySql;

use crate::record::{Record, Timestamp};
use crate::store::sql::{Dialect, Result, Scope, Session, Value, record, record_columns};
use crate::store::{Claim, Lane, LaneSurvey, Take};

const DUE: &str = include_str!("sql/due.sql");

fn due_values<'a>(
    scope: &'a Scope,
    lane: &'a Lane,
    due_by: Timestamp,
    limit: usize,
) -> [Value<'a>; 6] {
    [
        Value::text(&scope.namespace),
        Value::text(&lane.name),
        Value::number(lane.priority),
        Value::number(lane.crashes),
        Value::time(due_by),
        Value::number(limit),
    ]
}

pub(super) async fn lease(
    session: &mut Session<'_, MySql>,
    claim: &Claim,
    takes: &[Take],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let sql = format!("SELECT id, data_size\n{DUE} FOR UPDATE SKIP LOCKED");
    let (mut ids, mut bytes) = (Vec::new(), 0);
    'takes: for Take { lane, limit, .. } in takes {
        let values = due_values(session.scope, lane, claim.due_by(session.now), *limit);
        for row in session.fetch(&sql, &values).await? {
            ids.push(row.id(0)?);
            bytes += row.number::<usize>(1)?;
            if bytes >= max_bytes {
                break 'takes;
            }
        }
    }

    let mark = "UPDATE durable_tasks /* by id */
        SET status = 'running', update_time = ?, lease_time = ?, lease_token = ?, lease_owner = ?
        WHERE namespace = ? AND id IN ?";
    let lease = [
        Value::time(session.now),
        Value::time(session.now.plus(claim.lease.duration)),
        Value::number(claim.lease.token.0),
        Value::number(session.scope.node.0),
    ];
    session.for_ids(mark, &lease, &ids).await?;
    let read = format!(
        "SELECT {} FROM durable_tasks /* by id */ WHERE namespace = ? AND id IN ?",
        record_columns::<MySql>(true, false)
    );
    session.for_ids(&read, &[], &ids).await?.iter().map(record).collect()
}

pub(super) async fn survey(session: &mut Session<'_, MySql>) -> Result<Vec<LaneSurvey>> {
    let next_lane = format!(
        "SELECT task_class, priority, crash_count, {}\n{}",
        MySql::select_time("next_retry_time"),
        include_str!("sql/next_lane.sql")
    );
    let count_due = format!("SELECT count(*) FROM (SELECT 1\n{DUE}) AS due");
    let mut lanes: Vec<LaneSurvey> = Vec::new();
    loop {
        let (name, priority, crashes) = match lanes.last() {
            Some(LaneSurvey { lane, .. }) => (&*lane.name, lane.priority, i16::from(lane.crashes)),
            None => ("", i8::MIN, -1),
        };
        let (name, priority) = (Value::text(name), Value::number(priority));
        let after = [
            session.namespace(),
            name.clone(),
            name.clone(),
            priority.clone(),
            name,
            priority,
            Value::number(crashes),
        ];
        let Some(row) = session.fetch(&next_lane, &after).await?.pop() else {
            return Ok(lanes);
        };
        let (lane, first_due, mut due) = (row.lane()?, row.time(3)?, 0);
        if first_due <= session.now {
            let values = due_values(session.scope, &lane, session.now, LaneSurvey::MANY);
            due =
                session.fetch(&count_due, &values).await?.pop().map_or(Ok(0), |it| it.number(0))?;
        }
        lanes.push(LaneSurvey { lane, first_due, due });
    }
}
