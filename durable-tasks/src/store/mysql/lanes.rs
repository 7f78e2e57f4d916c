//! Surveying lanes, and leasing from them.

use sqlx::MySql;

use crate::record::Record;
use crate::store::sql::{DUE, Dialect, Result, Session, Value};
use crate::store::{Claim, LaneSurvey, Take};

pub(super) async fn lease(
    session: &mut Session<'_, MySql>,
    claim: &Claim,
    takes: &[Take],
    max_bytes: usize,
) -> Result<Vec<Record>> {
    let sql = format!("SELECT id, data_size + output_size\n{DUE} FOR UPDATE SKIP LOCKED");
    let (mut ids, mut bytes) = (Vec::new(), 0);
    'takes: for Take { lane, limit, .. } in takes {
        let values = session.scope.due_values(lane, claim.due_by.unwrap_or(session.now), *limit);
        for row in session.fetch(&sql, &values).await? {
            ids.push(row.id(0)?);
            bytes += row.number::<usize>(1)?;
            if bytes >= max_bytes {
                break 'takes;
            }
        }
    }
    session.lease_locked(&ids, claim.lease).await
}

pub(super) async fn survey(session: &mut Session<'_, MySql>) -> Result<Vec<LaneSurvey>> {
    let next_lane = format!(
        "SELECT task_class, priority, crash_count, waits_for, {}\n{}",
        MySql::select_time("next_retry_time"),
        include_str!("sql/next_lane.sql")
    );
    let count_due = format!("SELECT count(*) FROM (SELECT 1\n{DUE}) AS due");
    let mut lanes: Vec<LaneSurvey> = Vec::new();
    loop {
        let (unprepared, name, priority, crashes) = match lanes.last() {
            Some(LaneSurvey { lane, .. }) => {
                (lane.unprepared, &*lane.name, lane.priority, i16::from(lane.crashes))
            }
            None => (false, "", i8::MIN, -1),
        };
        let (name, priority) = (Value::text(name), Value::number(priority));
        let after = [
            session.namespace(),
            Value::number(unprepared),
            Value::number(unprepared),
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
        let (lane, first_due, mut due) = (row.lane()?, row.time(4)?, 0);
        if first_due <= session.now {
            let values = session.scope.due_values(&lane, session.now, LaneSurvey::MANY);
            due =
                session.fetch(&count_due, &values).await?.pop().map_or(Ok(0), |it| it.number(0))?;
        }
        lanes.push(LaneSurvey { lane, first_due, due });
    }
}
