//! Slots. The tasks that name a slot are its line, and the one that isn't `blocked` holds it.
//!
//! A line is changed under the lock on its row in the slots table. That row outlives the
//! transaction only if it records a hold. The lines of a batch share their statements.

use std::collections::BTreeMap;

use super::{Dialect, Result, Session, Value};
use crate::record::{Name, Status, TaskId, Timestamp};
use crate::store::SlotRule;
use crate::store::place::Place;

const LINES_AT_ONCE: usize = 64;

/// A task name, and a key.
pub(super) type LineName = (Name, Vec<u8>);

#[derive(Default)]
struct Line {
    holder: Option<TaskId>,
    held_by: Option<TaskId>,
    new_hold_until: Option<Timestamp>,
}

/// Sorted, so that transactions lock them in one order.
pub(super) struct Lines(BTreeMap<LineName, Line>);

impl Lines {
    fn of(names: impl IntoIterator<Item = LineName>) -> Self {
        Self(names.into_iter().map(|name| (name, Line::default())).collect())
    }

    /// Finds the task's place and starts its hold. The caller writes the place in the task's row.
    pub fn join(
        &mut self,
        name: LineName,
        rule: SlotRule,
        (id, status): (TaskId, Status),
        now: Timestamp,
    ) -> Place {
        let line = self.0.entry(name).or_default();
        let (place, hold) = rule.place((id, status), line.holder, line.held_by);
        if let Some(hold) = hold {
            (line.held_by, line.new_hold_until) = (Some(id), Some(now.plus(hold)));
        }
        if let Place::Holder = place {
            line.holder = Some(id);
        }
        place
    }

    /// Keys of one name, in lengths that are powers of two: MySQL prepares each length anew.
    fn groups(&self, wanted: impl Fn(&Line) -> bool) -> Vec<(Name, Vec<Vec<u8>>)> {
        let names = Vec::from_iter(self.0.iter().filter(|it| wanted(it.1)).map(|it| it.0));
        let mut groups = Vec::new();
        for mut rest in names.chunk_by(|one, next| one.0 == next.0) {
            while let Some((name, _)) = rest.first() {
                let (now, later) = rest.split_at(1 << rest.len().min(LINES_AT_ONCE).ilog2());
                groups.push((name.clone(), now.iter().map(|(_, key)| key.clone()).collect()));
                rest = later;
            }
        }
        groups
    }
}

impl<'a, D: Dialect> Session<'a, D> {
    /// Locks lines, and gives each that lacks a holder its first task as one.
    pub(super) async fn open_lines(&mut self, names: Vec<LineName>, holds: bool) -> Result<Lines> {
        let mut lines = Lines::of(names);
        self.lock_lines(&lines).await?;
        let next_up = self.read_lines(&mut lines, holds).await?;
        let sql =
            "UPDATE durable_tasks /* by id */ SET blocked = 0 WHERE namespace = ? AND id IN ?";
        self.for_ids(sql, &[], &next_up).await?;
        Ok(lines)
    }

    /// Removes their rows, but for those that record a hold.
    pub(super) async fn close_lines(&mut self, lines: Lines) -> Result<()> {
        for (is_replaced, condition) in [(false, "AND id IS NULL"), (true, "")] {
            for (name, keys) in lines.groups(|line| line.new_hold_until.is_some() == is_replaced) {
                let (which, values) = self.rows_of(&name, &keys);
                self.execute(&format!("{} WHERE {which} {condition}", D::DELETE_SLOTS), &values)
                    .await?;
            }
        }
        for (name, keys) in lines.groups(|line| line.new_hold_until.is_some()) {
            let sql = format!(
                "INSERT INTO durable_tasks_slots (namespace, task_class, slot, id, end_time) VALUES {}",
                repeat("(?, ?, ?, ?, ?)", ", ", keys.len())
            );
            let mut values = Vec::new();
            for key in &keys {
                if let Some(&Line { held_by: Some(id), new_hold_until, .. }) =
                    lines.0.get(&(name.clone(), key.clone()))
                {
                    values.extend(self.row_of(&name, key));
                    values.extend([Value::Id(id), Value::Time(new_hold_until)]);
                }
            }
            self.execute(&sql, &values).await?;
        }
        Ok(())
    }

    /// Gives slots that tasks have left to the next in line, unless they have a holder.
    pub(super) async fn pass_slots_on(&mut self, names: Vec<LineName>) -> Result<()> {
        let lines = self.open_lines(names, false).await?;
        self.close_lines(lines).await
    }

    /// The task that a newcomer to a unique slot would be a duplicate of. It takes no lock.
    pub(super) async fn peek_at_unique(&mut self, name: LineName) -> Result<Option<TaskId>> {
        let mut lines = Lines::of([name]);
        self.read_lines(&mut lines, true).await?;
        Ok(lines.0.into_values().find_map(|line| line.holder.or(line.held_by)))
    }

    /// A real write that waits for no other node: the lock on a slot of this node's own.
    pub(super) async fn heartbeat(&mut self) -> Result<()> {
        // It changes no task, but waits for any lock on their table, as a renewal would.
        D::script(self.connection, "DELETE FROM durable_tasks WHERE 1 = 0").await?;
        let own = Lines::of([("".into(), self.scope.node.0.to_be_bytes().into())]);
        self.lock_lines(&own).await?;
        self.close_lines(own).await
    }

    async fn lock_lines(&mut self, lines: &Lines) -> Result<()> {
        for (name, keys) in lines.groups(|_| true) {
            let sql = format!(
                "INSERT INTO durable_tasks_slots (namespace, task_class, slot) VALUES {} {}",
                repeat("(?, ?, ?)", ", ", keys.len()),
                D::OR_LOCK_SLOT
            );
            let values = Vec::from_iter(keys.iter().flat_map(|key| self.row_of(&name, key)));
            self.execute(&sql, &values).await?;
        }
        Ok(())
    }

    /// Takes the first of each line for its holder, and returns those that are still blocked.
    async fn read_lines(&mut self, lines: &mut Lines, holds: bool) -> Result<Vec<TaskId>> {
        // One seek each. As a join, a server might sort the whole of a long line.
        let first = "(SELECT slot, id, blocked FROM durable_tasks /* by slot */
            WHERE namespace = ? AND task_class = ? AND slot = ? ORDER BY blocked, seq LIMIT 1)";
        let mut blocked = Vec::new();
        for (name, keys) in lines.groups(|_| true) {
            let line_name = |key: Option<&[u8]>| (name.clone(), key.unwrap_or_default().to_vec());
            let values = Vec::from_iter(keys.iter().flat_map(|key| self.row_of(&name, key)));
            for row in self.fetch(&repeat(first, " UNION ALL ", keys.len()), &values).await? {
                lines.0.entry(line_name(row.bytes(0)?)).or_default().holder = Some(row.id(1)?);
                if row.flag(2)? {
                    blocked.push(row.id(1)?);
                }
            }
            if !holds {
                continue;
            }
            let (which, values) = self.rows_of(&name, &keys);
            let end = D::select_time("end_time");
            let sql = format!("SELECT slot, id, {end} FROM durable_tasks_slots WHERE {which}");
            for row in self.fetch(&sql, &values).await? {
                if row.time(2)? > self.now {
                    lines.0.entry(line_name(row.bytes(0)?)).or_default().held_by = Some(row.id(1)?);
                }
            }
        }
        Ok(blocked)
    }

    fn row_of<'b>(&self, name: &'b str, key: &'b [u8]) -> [Value<'b>; 3]
    where
        'a: 'b,
    {
        [self.namespace(), Value::text(name), Value::Bytes(Some(key))]
    }

    /// A condition, and its values.
    fn rows_of<'b>(&self, name: &'b str, keys: &'b [Vec<u8>]) -> (String, Vec<Value<'b>>)
    where
        'a: 'b,
    {
        let mut values = vec![self.namespace(), Value::text(name)];
        values.extend(keys.iter().map(|key| Value::Bytes(Some(key))));
        let keys = repeat("?", ", ", keys.len());
        (format!("namespace = ? AND task_class = ? AND slot IN ({keys})"), values)
    }
}

fn repeat(item: &str, separator: &str, times: usize) -> String {
    vec![item; times].join(separator)
}
