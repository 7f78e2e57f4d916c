//! A batch of writes, inside a transaction.

use std::time::Duration;

use rusqlite::{CachedStatement, Connection, OptionalExtension, params};

use super::row::{self, format_time, select_records, text_or_blob};
use super::slot::Slots;
use super::{Scope, cell, report};
use crate::record::{KeyRule, Record, State, Status, Timestamp, Token, TraceContext, When};
use crate::store::place::Place;
use crate::store::{
    Claim, Insert, Outcome, Prune, Set, SlotChange, StoreError, Take, Target, Write,
};

pub(super) struct Batch<'a> {
    connection: &'a Connection,
    scope: &'a Scope,
    slots: Slots<'a>,
    now: Timestamp,
    now_text: String,
    /// The latest lease's length and end. The leases of one batch are mostly alike.
    lease_end: (Duration, String),
    insert_plain: CachedStatement<'a>,
    succeed_plain: CachedStatement<'a>,
}

impl<'a> Batch<'a> {
    pub fn new(connection: &'a Connection, scope: &'a Scope) -> rusqlite::Result<Self> {
        let now = scope.clock.now();
        Ok(Self {
            connection,
            scope,
            slots: Slots { connection, namespace: &scope.namespace, now },
            now,
            now_text: format_time(now),
            lease_end: (Duration::ZERO, format_time(now)),
            insert_plain: connection.prepare_cached(include_str!("sql/insert_plain.sql"))?,
            succeed_plain: connection.prepare_cached(include_str!("sql/succeed_plain.sql"))?,
        })
    }

    pub fn apply_all(mut self, writes: &[Write]) -> rusqlite::Result<Vec<Outcome>> {
        writes.iter().map(|write| self.apply(write)).collect()
    }

    fn apply(&mut self, write: &Write) -> rusqlite::Result<Outcome> {
        match write {
            Write::Insert(insert) => self.insert(insert),
            Write::Set(set) => self.set(set),
            Write::Renew(target, duration) => self.renew(target, *duration),
            Write::Delete(target) => self.delete(target),
            Write::Cell(swap) => cell::swap(self.connection, self.scope, swap).map(done_or_stale),
            Write::Claim(claim) => self.claim(claim),
            Write::Prune(prune) => self.prune(prune),
            Write::Heartbeat => self
                .statement("UPDATE durable_tasks_format SET heartbeats = heartbeats + 1")?
                .execute([])
                .map(|_| Outcome::Done),
            Write::Report(node, body) => {
                report::write(
                    self.connection,
                    self.scope,
                    (*node, body.as_deref()),
                    &self.now_text,
                )?;
                self.apply(&Write::Heartbeat)
            }
        }
    }

    fn statement(&self, sql: &str) -> rusqlite::Result<CachedStatement<'a>> {
        self.connection.prepare_cached(sql)
    }

    fn time_of(&self, when: When) -> String {
        format_time(self.scope.clock.resolve(when, self.now))
    }

    fn start_lease(&mut self, duration: Duration) {
        if self.lease_end.0 != duration {
            self.lease_end = (duration, format_time(self.now.plus(duration)));
        }
    }

    fn insert(&mut self, insert: &Insert) -> rusqlite::Result<Outcome> {
        let Insert { name, state, .. } = insert;
        let id = insert.id.to_string();

        // A plain insert, the usual case, learns of an existing id by being ignored.
        if (insert.slot.is_some() || insert.guard.is_some())
            && let Some(exists) = self.existing(&id)?
        {
            return Ok(exists);
        }
        if let Some(guard) = &insert.guard
            && !cell::matches(self.connection, self.scope, guard)?
        {
            return Ok(Outcome::Stale);
        }
        let blocked = match &insert.slot {
            Some(slot) => match self.slots.join(name, slot, insert.id, state.status)? {
                Place::Holder => false,
                Place::InLine => true,
                Place::Denied(outcome) => return Ok(outcome),
            },
            None => false,
        };

        if self.insert_row(insert, &id, blocked)? == 0 {
            return Ok(self.existing(&id)?.unwrap_or_else(|| {
                Outcome::Refused(StoreError::misconfigured(
                    "a constraint or trigger that was added to durable_tasks refused the row; \
                     remove it",
                ))
            }));
        }
        let row = Some(self.connection.last_insert_rowid());
        if let Some(guard) = &insert.guard {
            cell::swap(self.connection, self.scope, guard)?;
        }
        Ok(Outcome::Inserted { row })
    }

    fn insert_row(&mut self, insert: &Insert, id: &str, blocked: bool) -> rusqlite::Result<usize> {
        let Insert { name, state, lease, .. } = insert;
        if let Some(lease) = lease {
            self.start_lease(lease.duration);
        }
        let later = (insert.due != When::NOW).then(|| self.time_of(insert.due));
        let due = later.as_ref().unwrap_or(&self.now_text);
        let (lease_end, owner) = lease.map(|_| (&self.lease_end.1, self.scope.node.0)).unzip();
        let token = lease.map_or(Token::NONE, |lease| lease.token).0;
        if insert.is_plain() && is_plain(state) && state.trace.is_none() {
            return self.insert_plain.execute(params![
                self.scope.namespace,
                id,
                name,
                insert.key,
                state.status.as_str(),
                self.now_text,
                due,
                lease_end,
                token,
                owner,
                text_or_blob(&insert.payload),
            ]);
        }
        let history = insert.history.map(|(created, updated)| [created, updated].map(format_time));
        let [created, updated] = history.as_ref().map_or([&self.now_text; 2], <[_; 2]>::each_ref);
        self.statement(include_str!("sql/insert.sql"))?.execute(params![
            self.scope.namespace,
            id,
            name,
            insert.key,
            state.status.as_str(),
            state.priority,
            state.failures,
            state.crashes,
            created,
            due,
            lease_end,
            token,
            owner,
            insert.slot.as_ref().map(|slot| &slot.key),
            blocked,
            state.last_error,
            state.output.as_deref().map(text_or_blob),
            text_or_blob(&insert.payload),
            updated,
            state.unprepared,
            state.key_rule.map(KeyRule::as_str),
            state.progress.map(|progress| progress.to_string()),
            state.trace.as_ref().map(TraceContext::as_str),
        ])
    }

    fn existing(&self, id: &str) -> rusqlite::Result<Option<Outcome>> {
        self.statement(
            "SELECT iif(status = 'running', lease_token, 0) FROM durable_tasks
             WHERE id = ?1 AND namespace = ?2",
        )?
        .query_row((id, &self.scope.namespace), |row| {
            Ok(Outcome::Exists { token: Token(row.get(0)?) })
        })
        .optional()
    }

    /// SQLite reuses the highest row number after a delete. A claim's token tells the new row from
    /// the old; a task that was never claimed has none, and is looked up by id.
    fn row_of(&self, target: &Target) -> rusqlite::Result<Option<i64>> {
        if target.row.is_some() && target.token != Token::NONE {
            return Ok(target.row);
        }
        self.statement("SELECT seq FROM durable_tasks WHERE id = ?1 AND namespace = ?2")?
            .query_row((target.id.to_string(), &self.scope.namespace), |row| row.get(0))
            .optional()
    }

    /// The row of `target`, if it is still as expected.
    fn matching_row(
        &self,
        target: &Target,
        lease_bound: Option<&str>,
    ) -> rusqlite::Result<Option<i64>> {
        self.statement(
            "SELECT seq FROM durable_tasks WHERE seq = ?1 AND status = ?2 AND lease_token = ?3
             AND (?4 IS NULL OR ifnull(lease_time, '') <= ?4)",
        )?
        .query_row(
            (self.row_of(target)?, target.status.as_str(), target.token.0, lease_bound),
            |row| row.get(0),
        )
        .optional()
    }

    fn set(&mut self, set: &Set) -> rusqlite::Result<Outcome> {
        let Set { target, state, .. } = set;
        if set.is_a_plain_success() && is_plain(state) {
            let output = state.output.as_deref().map(text_or_blob);
            let values = (self.row_of(target)?, target.token.0, output, &self.now_text);
            if self.succeed_plain.execute(values)? > 0 {
                return Ok(Outcome::Done);
            }
        }
        let lease_bound = set.unless_renewed_past.map(format_time);
        if !matches!(set.slot, SlotChange::Keep) {
            let Some(row) = self.matching_row(target, lease_bound.as_deref())? else {
                return Ok(Outcome::Stale);
            };
            if let SlotChange::Join(slot) = &set.slot {
                if let Some(denial) = self.slots.enter(row, slot, target.id, state.status)? {
                    return Ok(denial);
                }
            } else {
                self.slots.leave(row)?;
            }
        }
        let (row, due) = (self.row_of(target)?, set.due.map(|due| self.time_of(due)));
        let changed = self.statement(include_str!("sql/set.sql"))?.execute(params![
            row,
            target.status.as_str(),
            target.token.0,
            lease_bound,
            state.status.as_str(),
            state.priority,
            state.failures,
            state.crashes,
            state.last_error,
            state.output.as_deref().map(text_or_blob),
            self.now_text,
            due,
            state.unprepared,
            state.key_rule.map(KeyRule::as_str),
            state.progress.map(|progress| progress.to_string()),
            set.token.map(|token| token.0),
        ])?;
        if changed == 0 {
            return Ok(Outcome::Stale);
        }
        // Apart, because SQLite rewrites the index of every column that a statement assigns.
        if let Some(key) = &set.key {
            self.statement("UPDATE durable_tasks SET task_key = ?2 WHERE seq = ?1")?
                .execute((row, key))?;
        }
        if let Some(follow_up) = &set.follow_up {
            self.insert(follow_up)?;
        }
        Ok(Outcome::Done)
    }

    fn renew(&mut self, target: &Target, duration: Duration) -> rusqlite::Result<Outcome> {
        self.start_lease(duration);
        let values = (self.row_of(target)?, target.token.0, &self.lease_end.1);
        Ok(done_or_stale(self.statement(include_str!("sql/renew.sql"))?.execute(values)? > 0))
    }

    fn delete(&self, target: &Target) -> rusqlite::Result<Outcome> {
        let Some(row) = self.matching_row(target, None)? else {
            return Ok(Outcome::Stale);
        };
        self.slots.leave(row)?;
        self.statement(DELETE)?.execute([row])?;
        Ok(Outcome::Done)
    }

    fn claim(&mut self, claim: &Claim) -> rusqlite::Result<Outcome> {
        self.start_lease(claim.lease.duration);
        let mut records = Vec::new();
        let mut bytes_left = claim.max_bytes;
        for take in &claim.takes {
            if bytes_left == 0 {
                break;
            }
            if let Some(guard) = &take.guard
                && !cell::swap(self.connection, self.scope, guard)?
            {
                continue;
            }
            self.take(take, claim, &mut bytes_left, &mut records)?;
        }
        Ok(Outcome::Claimed(records))
    }

    fn take(
        &self,
        Take { lane, limit, only, .. }: &Take,
        claim: &Claim,
        bytes_left: &mut usize,
        records: &mut Vec<Record>,
    ) -> rusqlite::Result<()> {
        // Read to the end first: a query's rows are undefined once its table changes under it.
        let mut found = Vec::new();
        let mut due = self.statement(match only {
            None => select_records!("output, task_data", include_str!("sql/due.sql")),
            Some(_) => select_records!("output, task_data", include_str!("sql/due_by_id.sql")),
        })?;
        let it = row::of_lane(&self.scope.namespace, lane, claim.due_by.unwrap_or(self.now));
        let rows = match only {
            None => due.query(it)?,
            Some(id) => due.query((it.0, it.1, it.2, it.3, it.4, it.5, id.to_string()))?,
        };
        for next in rows.mapped(row::decode).take(*limit) {
            let (record, damage) = next?;
            *bytes_left = bytes_left.saturating_sub(record.size());
            found.push((record, damage));
            if *bytes_left == 0 {
                break;
            }
        }

        let (node, lease, mut rows) = (self.scope.node, claim.lease, Vec::new());
        for (mut record, damage) in found {
            if let Some(damage) = damage {
                self.set_aside(&record, damage)?;
                continue;
            }
            rows.extend(record.row);
            record.state.status = Status::Running;
            record.token = lease.token;
            record.owner = Some(node);
            record.updated_at = self.now;
            record.lease_until = self.now.plus(lease.duration);
            records.push(record);
        }
        let rows = serde_json::Value::from(rows).to_string();
        let values = (rows, &self.now_text, &self.lease_end.1, lease.token.0, node.0);
        self.statement(include_str!("sql/lease.sql"))?.execute(values).map(drop)
    }

    fn set_aside(&self, record: &Record, damage: &str) -> rusqlite::Result<()> {
        let reason = format!("the stored record is corrupt: {damage}; repair it, then retry it");
        tracing::error!(task = ?record.name, seq = record.row, "{reason}");
        self.statement(include_str!("sql/set_aside.sql"))?
            .execute((record.row, &self.now_text, reason))
            .map(drop)
    }

    fn prune(&self, prune: &Prune) -> rusqlite::Result<Outcome> {
        let mut old = self.statement(concat!(
            "SELECT seq, slot IS NOT NULL, octet_length(task_data) + ifnull(octet_length(output), 0) ",
            include_str!("sql/finished.sql"),
            "AND update_time < ?2 ORDER BY update_time",
        ))?;
        let rows = old.query_map((&self.scope.namespace, format_time(prune.before)), |row| {
            <(i64, bool, u32)>::try_from(row)
        })?;
        let mut doomed = Vec::new();
        let mut bytes = 0;
        for next in rows.take(prune.limit) {
            let (row, in_slot, size) = next?;
            doomed.push((row, in_slot));
            bytes += size as usize;
            if bytes >= prune.max_bytes {
                break;
            }
        }

        let mut delete = self.statement(DELETE)?;
        for &(row, in_slot) in &doomed {
            if in_slot {
                self.slots.leave(row)?;
            }
            delete.execute([row])?;
        }
        Ok(Outcome::Pruned(doomed.len() + self.slots.prune_holds(prune.limit)?))
    }
}

const DELETE: &str = "DELETE FROM durable_tasks WHERE seq = ?1";

/// Whether all but its status, its output and its trace is as the columns have it by default.
fn is_plain(state: &State) -> bool {
    state.is_fresh() && state.priority == 0
}

fn done_or_stale(done: bool) -> Outcome {
    if done { Outcome::Done } else { Outcome::Stale }
}
