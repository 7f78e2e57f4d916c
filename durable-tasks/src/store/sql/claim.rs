//! Claims.

use super::{Dialect, Result, Scope, Session, Value, record, record_columns};
use crate::record::{Record, Status, TaskId, Timestamp, Turn};
use crate::store::{Claim, Lane, Lease, Take};

/// The clauses that select the head of a lane, given [`Scope::due_values`].
pub(crate) const DUE: &str = include_str!("due.sql");

impl Scope {
    pub fn due_values<'a>(
        &'a self,
        lane: &'a Lane,
        due_by: Timestamp,
        limit: usize,
    ) -> [Value<'a>; 7] {
        [
            Value::text(&self.namespace),
            Value::number(lane.unprepared),
            Value::text(&lane.name),
            Value::number(lane.priority),
            Value::number(lane.crashes),
            Value::time(due_by),
            Value::number(limit),
        ]
    }
}

pub(crate) fn sort_by_take(records: &mut [Record], takes: &[Take]) {
    records.sort_by_cached_key(|record| {
        (takes.iter().position(|take| take.lane.holds(record)), record.due_at, record.row)
    });
}

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn claim(&mut self, claim: &Claim) -> Result<Vec<Record>> {
        let (mut claimed, mut bytes_left) = (Vec::new(), claim.max_bytes);
        for takes in claim.takes.chunk_by(|one, next| one.is_plain() && next.is_plain()) {
            if bytes_left == 0 {
                break;
            }
            if let Some(guard) = takes.first().and_then(|take| take.guard.as_ref())
                && !self.swap_cell(guard).await?
            {
                continue;
            }
            let mut records = match takes {
                [Take { lane, only: Some(id), .. }] => self.lease_one(claim, lane, *id).await?,
                _ => D::lease(self, claim, takes, bytes_left).await?,
            };
            sort_by_take(&mut records, takes);
            bytes_left = bytes_left.saturating_sub(records.iter().map(Record::size).sum());
            claimed.extend(records);
        }
        Ok(claimed)
    }

    async fn lease_one(&mut self, claim: &Claim, lane: &Lane, id: TaskId) -> Result<Vec<Record>> {
        let due_by = claim.due_by.unwrap_or(self.now);
        match self.records(&[id], false, "FOR UPDATE SKIP LOCKED").await?.pop() {
            Some(it)
                if it.state.status == Status::Pending
                    && it.turn != Turn::InLine
                    && it.due_at <= due_by
                    && lane.holds(&it) =>
            {
                self.lease_locked(&[id], claim.lease).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Leases pending tasks whose rows this transaction has locked.
    pub async fn lease_locked(&mut self, ids: &[TaskId], lease: Lease) -> Result<Vec<Record>> {
        let mark = "UPDATE durable_tasks /* by id */
            SET status = 'running', update_time = ?, lease_time = ?, lease_token = ?, lease_owner = ?
            WHERE namespace = ? AND id IN ?";
        let values = [
            Value::time(self.now),
            Value::time(self.now.plus(lease.duration)),
            Value::number(lease.token.0),
            Value::number(self.scope.node.0),
        ];
        self.for_ids(mark, &values, ids).await?;
        self.records(ids, true, "").await
    }

    async fn records(&mut self, ids: &[TaskId], whole: bool, locking: &str) -> Result<Vec<Record>> {
        let sql = format!(
            "SELECT {} FROM durable_tasks /* by id */ WHERE namespace = ? AND id IN ? {locking}",
            record_columns::<D>(whole, whole)
        );
        self.for_ids(&sql, &[], ids).await?.iter().map(record).collect()
    }
}
