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
    let (mut lanes, now) = (walk(session).await?, session.now);
    let sql = format!("SELECT count(*) FROM (SELECT 1\n{DUE}) AS due");
    let limit = LaneSurvey::count_limit(&lanes, now);
    for found in lanes.iter_mut().filter(|it| it.first_due <= now) {
        let values = session.scope.due_values(&found.lane, now, limit);
        let counted = session.fetch(&sql, &values).await?.pop().map_or(Ok(0), |it| it.number(0))?;
        found.set_due(counted, limit);
    }
    Ok(lanes)
}

async fn walk(session: &mut Session<'_, MySql>) -> Result<Vec<LaneSurvey>> {
    let next_lane = format!(
        "SELECT task_class, priority, crash_count, waits_for, {}\n{}",
        MySql::select_time("next_retry_time"),
        include_str!("sql/next_lane.sql")
    );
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
        lanes.push(LaneSurvey { lane: row.lane()?, first_due: row.time(4)?, due: 0 });
    }
}
