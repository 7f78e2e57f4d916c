//! Slots. The rows that name a slot are its line, and the one that isn't `blocked` holds it.
//! SQLite has one writer at a time, so a line needs no lock of its own.

use rusqlite::{Connection, OptionalExtension, Result};

use super::row::{self, format_time};
use crate::record::{Name, Status, TaskId, Timestamp};
use crate::store::place::Place;
use crate::store::{Outcome, Slot, SlotRule};

pub(super) struct Slots<'a> {
    pub connection: &'a Connection,
    pub namespace: &'a str,
    pub now: Timestamp,
}

impl Slots<'_> {
    /// Finds the task's place and starts its hold. The caller writes the place in the task's row.
    pub fn join(&self, name: &str, slot: &Slot, id: TaskId, status: Status) -> Result<Place> {
        let holder = self.holder(name, &slot.key)?;
        let held_by = match slot.rule {
            SlotRule::Unique { .. } => self.held_by(name, &slot.key)?,
            SlotRule::Ordered => None,
        };
        let (place, hold) = slot.rule.place((id, status), holder, held_by);
        if let Some(hold) = hold {
            let end = format_time(self.now.plus(hold));
            self.connection
                .prepare_cached(
                    "REPLACE INTO durable_tasks_holds (namespace, task_class, slot, id, end_time)
                     VALUES (?1, ?2, ?3, ?4, ?5)",
                )?
                .execute((self.namespace, name, &slot.key, id.to_string(), end))?;
        }
        Ok(place)
    }

    /// Puts a stored task in a slot, unless it is in one. Returns the denial, if it is denied.
    pub fn enter(
        &self,
        row: i64,
        slot: &Slot,
        id: TaskId,
        status: Status,
    ) -> Result<Option<Outcome>> {
        let (name, key) = self.slot_of(row)?;
        if let Some(key) = key {
            return self.holder(&name, &key).map(|_| None);
        }
        match self.join(&name, slot, id, status)? {
            Place::Denied(outcome) => return Ok(Some(outcome)),
            Place::Holder => self.place(row, Some(&slot.key), false)?,
            Place::InLine => self.place(row, Some(&slot.key), true)?,
        }
        Ok(None)
    }

    pub fn leave(&self, row: i64) -> Result<()> {
        let (name, Some(key)) = self.slot_of(row)? else {
            return Ok(());
        };
        self.place(row, None, false)?;
        self.holder(&name, &key).map(drop)
    }

    pub fn prune_holds(&self, limit: usize) -> Result<usize> {
        let mut prune = self.connection.prepare_cached(include_str!("sql/prune_holds.sql"))?;
        prune.execute((self.namespace, format_time(self.now), row::count(limit)))
    }

    fn slot_of(&self, row: i64) -> Result<(Name, Option<String>)> {
        self.connection
            .prepare_cached("SELECT task_class, slot FROM durable_tasks WHERE seq = ?1")?
            .query_row([row], |row| Ok((row::name(row.get_ref(0)?), row.get(1)?)))
    }

    fn place(&self, row: i64, key: Option<&str>, blocked: bool) -> Result<()> {
        self.connection
            .prepare_cached("UPDATE durable_tasks SET slot = ?2, blocked = ?3 WHERE seq = ?1")?
            .execute((row, key, blocked))
            .map(drop)
    }

    /// A line that has no holder, as after a leave or a `DELETE` by hand, gets its first as one.
    fn holder(&self, name: &str, key: &str) -> Result<Option<TaskId>> {
        let first = self
            .connection
            .prepare_cached(include_str!("sql/first_in_slot.sql"))?
            .query_row((self.namespace, name, key), |row| {
                let id = row::parse_id(row.get_ref(1)?).unwrap_or(row::UNREADABLE_ID);
                Ok((row.get(0)?, id, row.get(2)?))
            })
            .optional()?;
        if let Some((row, _, true)) = first {
            self.place(row, Some(key), false)?;
        }
        Ok(first.map(|(_, id, _)| id))
    }

    fn held_by(&self, name: &str, key: &str) -> Result<Option<TaskId>> {
        self.connection
            .prepare_cached(
                "SELECT id FROM durable_tasks_holds
                 WHERE namespace = ?1 AND task_class = ?2 AND slot = ?3 AND end_time > ?4",
            )?
            .query_row((self.namespace, name, key, format_time(self.now)), |row| {
                Ok(row::parse_id(row.get_ref(0)?))
            })
            .optional()
            .map(Option::flatten)
    }
}
