//! Removing finished tasks.

use super::{Dialect, Result, Session, Value};
use crate::store::Prune;
use crate::sync::lock;

impl<D: Dialect> Session<'_, D> {
    /// Goes on from where the last prune reached its limit, since the index keeps the entries of
    /// removed rows for a while. After one that didn't reach it, the next begins at the oldest again.
    pub(super) async fn prune(&mut self, prune: &Prune) -> Result<usize> {
        let ([finished, time], [payload, output]) = (D::FINISHED, D::SIZES);
        let from = lock(&self.scope.pruned_to).take();
        let sql = format!(
            "SELECT id, {payload} + {output}, task_class, slot, {}
             FROM durable_tasks /* by finished */
             WHERE namespace = ? AND {finished} AND {time} < ? {}
             ORDER BY {time} LIMIT ? FOR UPDATE SKIP LOCKED",
            D::select_time(time),
            from.map(|_| format!("AND {time} >= ?")).unwrap_or_default()
        );
        let limit = Value::number(prune.limit);
        let mut values = vec![self.namespace(), Value::time(prune.before)];
        values.extend(from.map(Value::time).into_iter().chain([limit.clone()]));
        let (mut doomed, mut slots, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in self.fetch(&sql, &values).await? {
            doomed.push(row.id(0)?);
            if let Some(key) = row.bytes(3)? {
                slots.push((row.name(2)?, key.to_vec()));
            }
            bytes += row.number::<usize>(1)?;
            if bytes >= prune.max_bytes || doomed.len() == prune.limit {
                *lock(&self.scope.pruned_to) = Some(row.time(4)?);
                break;
            }
        }
        self.for_ids(D::DELETE, &[], &doomed).await?;
        self.pass_slots_on(slots).await?;
        let values = [self.namespace(), Value::time(self.now), limit];
        let holds = self.execute(D::PRUNE_HOLDS, &values).await?;
        Ok(doomed.len() + usize::try_from(holds).unwrap_or_default())
    }
}
