//! Slots. The tasks that name a slot are its line, and the one that isn't `blocked` holds it.
//!
//! A line is changed under the lock on its row in the slots table. That row outlives the
//! transaction only if it records a hold.

use super::{Dialect, Result, Session, Value};
use crate::record::{Status, TaskId};
use crate::store::{Outcome, Slot, SlotRule};

const OF_SLOT: &str = "namespace = ? AND task_class = ? AND slot = ?";

pub(super) enum Place {
    Holder,
    InLine,
    Denied(Outcome),
}

type SlotName<'a> = [Value<'a>; 3];

impl<'a, D: Dialect> Session<'a, D> {
    /// Finds the task's place and starts its hold. The caller writes the place in the task's row.
    pub(super) async fn join_slot(
        &mut self,
        name: &str,
        slot: &Slot,
        id: TaskId,
        status: Status,
    ) -> Result<Place> {
        let which = self.lock_slot(name, slot.key.as_bytes()).await?;
        let place = match (slot.rule, self.first_in(&which).await?) {
            (SlotRule::Ordered, None) => Place::Holder,
            (SlotRule::Ordered, _) if status == Status::Running => Place::Denied(Outcome::Busy),
            (SlotRule::Ordered, _) => Place::InLine,
            (SlotRule::Unique { .. }, Some((holder, _))) => {
                Place::Denied(Outcome::Duplicate(holder))
            }
            (SlotRule::Unique { hold }, None) => match (self.held_by(&which).await?, hold) {
                (Some(other), _) if other != id => Place::Denied(Outcome::Duplicate(other)),
                (None, Some(hold)) => {
                    let sql = format!(
                        "UPDATE durable_tasks_slots SET id = ?, end_time = ? WHERE {OF_SLOT}"
                    );
                    let hold = [Value::Id(id), Value::time(self.now.plus(hold))];
                    self.execute(&sql, &[&hold[..], &which].concat()).await?;
                    Place::Holder
                }
                _ => Place::Holder,
            },
        };
        self.remove_unless_held(&which).await?;
        Ok(place)
    }

    /// Gives a slot that a task has left to the next in line, unless it has a holder.
    pub(super) async fn pass_slot_on(&mut self, name: &str, key: &[u8]) -> Result<()> {
        let which = self.lock_slot(name, key).await?;
        if let Some((next, true)) = self.first_in(&which).await? {
            self.place(next, Some(key), false).await?;
        }
        self.remove_unless_held(&which).await
    }

    pub(super) async fn place(
        &mut self,
        id: TaskId,
        key: Option<&[u8]>,
        blocked: bool,
    ) -> Result<()> {
        let sql = "UPDATE durable_tasks /* by id */ SET slot = ?, blocked = ?
                   WHERE namespace = ? AND id IN ?";
        self.for_ids(sql, &[Value::Bytes(key), Value::number(blocked)], &[id]).await.map(drop)
    }

    /// A real write that waits for no other node: the lock on a slot of this node's own.
    pub(super) async fn heartbeat(&mut self) -> Result<()> {
        // It changes no task, but waits for any lock on their table, as a renewal would.
        D::script(self.connection, "DELETE FROM durable_tasks WHERE 1 = 0").await?;
        let key = self.scope.node.0.to_be_bytes();
        let which = self.lock_slot("", &key).await?;
        self.remove_unless_held(&which).await
    }

    async fn lock_slot<'b>(&mut self, name: &'b str, key: &'b [u8]) -> Result<SlotName<'b>>
    where
        'a: 'b,
    {
        let sql = format!(
            "INSERT INTO durable_tasks_slots (namespace, task_class, slot) VALUES (?, ?, ?) {}",
            D::OR_LOCK_SLOT
        );
        let which = [self.namespace(), Value::text(name), Value::Bytes(Some(key))];
        self.execute(&sql, &which).await?;
        Ok(which)
    }

    async fn remove_unless_held(&mut self, which: &SlotName<'_>) -> Result<()> {
        let sql = format!("DELETE FROM durable_tasks_slots WHERE {OF_SLOT} AND id IS NULL");
        self.execute(&sql, which).await.map(drop)
    }

    /// The holder, or if there is none, the next in line; and whether it is blocked.
    async fn first_in(&mut self, which: &SlotName<'_>) -> Result<Option<(TaskId, bool)>> {
        let sql = format!(
            "SELECT id, blocked FROM durable_tasks /* by slot */ WHERE {OF_SLOT}
             ORDER BY blocked, seq LIMIT 1"
        );
        let first = self.fetch(&sql, which).await?.pop();
        first.map(|row| Ok((row.id(0)?, row.number::<i64>(1)? != 0))).transpose()
    }

    async fn held_by(&mut self, which: &SlotName<'_>) -> Result<Option<TaskId>> {
        let sql = format!("SELECT id FROM durable_tasks_slots WHERE {OF_SLOT} AND end_time > ?");
        let values = [&which[..], &[Value::time(self.now)]].concat();
        self.fetch(&sql, &values).await?.pop().map(|row| row.id(0)).transpose()
    }
}
