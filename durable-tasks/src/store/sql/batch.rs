//! The writes of one transaction. Plain ones that concern different tasks share statements.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::commit::task_of;
use super::row::check_size;
use super::session::Guarded;
use super::slot::Place;
use super::{Change, Dialect, Failure, NewRow, Result, Session, Value};
use crate::record::{Record, Status, TaskId, Token};
use crate::store::{Claim, Insert, Outcome, Prune, Set, SlotChange, Target, Write};

/// Writes that can be made in any order, each with its place in the batch.
#[derive(Default)]
struct Run<'a> {
    tasks: HashSet<TaskId>,
    inserts: Vec<(usize, NewRow<'a>)>,
    changes: Vec<(usize, Change<'a>)>,
    renewals: Vec<(usize, &'a Target, Duration)>,
    deletes: Vec<(usize, &'a Target)>,
}

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn apply(mut self, writes: &[&Write]) -> Result<Vec<Outcome>> {
        let (scope, now) = (self.scope, self.now);
        let mut outcomes = vec![Outcome::Stale; writes.len()];
        let mut run = Run::default();
        for (index, &write) in writes.iter().enumerate() {
            let is_plain = match write {
                Write::Insert(insert) => insert.slot.is_none() && insert.guard.is_none(),
                Write::Set(set) => matches!(set.slot, SlotChange::Keep),
                Write::Renew(..) | Write::Delete(_) | Write::Heartbeat => true,
                _ => false,
            };
            let task = task_of(write);
            if !is_plain || task.is_some_and(|id| run.tasks.contains(&id)) {
                self.make(std::mem::take(&mut run), &mut outcomes).await?;
            }
            run.tasks.extend(task);

            let outcome = &mut outcomes[index];
            match write {
                Write::Insert(insert) => {
                    let row = NewRow::new(insert, false, scope, now);
                    match check_size(&row.values, scope) {
                        Err(error) => *outcome = Outcome::Refused(error),
                        Ok(()) if is_plain => run.inserts.push((index, row)),
                        Ok(()) => *outcome = self.insert_guarded(insert).await?,
                    }
                }
                Write::Set(set) => {
                    let change = Change::new(set, now);
                    match check_size(&change.values, scope) {
                        Err(error) => *outcome = Outcome::Refused(error),
                        Ok(()) if is_plain => run.changes.push((index, change)),
                        Ok(()) => *outcome = self.set_with_slot(change).await?,
                    }
                }
                Write::Renew(target, duration) => run.renewals.push((index, target, *duration)),
                Write::Delete(target) => run.deletes.push((index, target)),
                Write::Cell(swap) if self.swap_cell(swap).await? => *outcome = Outcome::Done,
                Write::Cell(_) => {}
                Write::Claim(claim) => *outcome = Outcome::Claimed(self.claim(claim).await?),
                Write::Prune(prune) => *outcome = Outcome::Pruned(self.prune(prune).await?),
                Write::Heartbeat => {
                    self.heartbeat().await?;
                    *outcome = Outcome::Done;
                }
            }
        }
        self.make(run, &mut outcomes).await?;
        Ok(outcomes)
    }

    async fn make(&mut self, run: Run<'_>, outcomes: &mut [Outcome]) -> Result<()> {
        self.renew_all(&run.renewals, outcomes).await?;
        self.change_all(run.changes, outcomes).await?;
        self.delete_all(&run.deletes, outcomes).await?;
        self.insert_all(run.inserts, outcomes).await
    }

    async fn insert_all(
        &mut self,
        inserts: Vec<(usize, NewRow<'_>)>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let mut places: HashMap<_, _> = inserts.iter().map(|(at, row)| (row.id, *at)).collect();
        let mut rows: Vec<_> = inserts.into_iter().map(|(_, row)| row).collect();
        if D::LOCKS_BEFORE_INSERTING {
            let stored = self.lock(&Vec::from_iter(places.keys().copied())).await?;
            rows.retain(|row| !stored.contains_key(&row.id));
        }
        if !rows.is_empty() {
            for index in D::insert(self, &rows).await?.iter().filter_map(|id| places.remove(id)) {
                outcomes[index] = Outcome::Inserted { row: None };
            }
        }
        let stored = self.look_up(&Vec::from_iter(places.keys().copied()), "").await?;
        for (id, index) in places {
            outcomes[index] = exists(stored.get(&id).ok_or(Failure::Raced)?);
        }
        Ok(())
    }

    async fn change_all(
        &mut self,
        changes: Vec<(usize, Change<'_>)>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let places: HashMap<_, _> =
            changes.iter().map(|(at, it)| (it.set.target.id, *at)).collect();
        let changes: Vec<_> = changes.into_iter().map(|(_, change)| change).collect();
        for &index in D::update(self, &changes).await?.iter().filter_map(|id| places.get(id)) {
            outcomes[index] = Outcome::Done;
        }
        Ok(())
    }

    async fn renew_all(
        &mut self,
        renewals: &[(usize, &Target, Duration)],
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let stored = self.lock(&Vec::from_iter(renewals.iter().map(|it| it.1.id))).await?;
        let mut by_end = BTreeMap::<_, Vec<_>>::new();
        for &(index, target, duration) in renewals {
            let running = Target { status: Status::Running, ..*target };
            if stored.get(&target.id).is_some_and(|it| it.matches(&running, None)) {
                by_end.entry(self.now.plus(duration)).or_default().push(target.id);
                outcomes[index] = Outcome::Done;
            }
        }
        let sql = "UPDATE durable_tasks /* by id */ SET lease_time = ?
                   WHERE namespace = ? AND id IN ?";
        for (end, ids) in by_end {
            self.for_ids(sql, &[Value::time(end)], &ids).await?;
        }
        Ok(())
    }

    async fn delete_all(
        &mut self,
        deletes: &[(usize, &Target)],
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let mut stored = self.lock(&Vec::from_iter(deletes.iter().map(|it| it.1.id))).await?;
        let (mut doomed, mut slots) = (Vec::new(), Vec::new());
        for &(index, target) in deletes {
            if let Some(task) = stored.remove(&target.id).filter(|it| it.matches(target, None)) {
                doomed.push(target.id);
                slots.extend(task.slot.map(|key| (task.name, key)));
                outcomes[index] = Outcome::Done;
            }
        }
        self.for_ids(D::DELETE, &[], &doomed).await?;
        for (name, key) in slots {
            self.pass_slot_on(&name, &key).await?;
        }
        Ok(())
    }

    async fn insert_guarded(&mut self, insert: &Insert) -> Result<Outcome> {
        if let Some(stored) = self.lock(&[insert.id]).await?.get(&insert.id) {
            return Ok(exists(stored));
        }
        if let Some(guard) = &insert.guard
            && !self.cell_matches(guard).await?
        {
            return Ok(Outcome::Stale);
        }
        let place = match &insert.slot {
            Some(slot) => {
                self.join_slot(&insert.name, slot, insert.id, insert.state.status).await?
            }
            None => Place::Holder,
        };
        let blocked = match place {
            Place::Denied(outcome) => return Ok(outcome),
            place => matches!(place, Place::InLine),
        };
        let row = NewRow::new(insert, blocked, self.scope, self.now);
        let mut made = !D::insert(self, &[row]).await?.is_empty();
        if let Some(guard) = &insert.guard {
            made &= self.swap_cell(guard).await?;
        }
        if made { Ok(Outcome::Inserted { row: None }) } else { Err(Failure::Raced) }
    }

    async fn set_with_slot(&mut self, change: Change<'_>) -> Result<Outcome> {
        let Set { target, unless_renewed_past, state, slot, .. } = change.set;
        let stored = self.lock(&[target.id]).await?.remove(&target.id);
        let Some(task) = stored.filter(|it| it.matches(target, *unless_renewed_past)) else {
            return Ok(Outcome::Stale);
        };
        match (slot, &task.slot) {
            (SlotChange::Join(slot), None) => {
                let blocked =
                    match self.join_slot(&task.name, slot, target.id, state.status).await? {
                        Place::Denied(outcome) => return Ok(outcome),
                        place => matches!(place, Place::InLine),
                    };
                self.place(target.id, Some(slot.key.as_bytes()), blocked).await?;
            }
            (SlotChange::Leave, Some(key)) => {
                self.place(target.id, None, false).await?;
                self.pass_slot_on(&task.name, key).await?;
            }
            _ => {}
        }
        D::update(self, &[change]).await?;
        Ok(Outcome::Done)
    }

    async fn claim(&mut self, claim: &Claim) -> Result<Vec<Record>> {
        let (mut claimed, mut bytes_left) = (Vec::new(), claim.max_bytes);
        for takes in claim.takes.chunk_by(|one, next| one.guard.is_none() && next.guard.is_none()) {
            if bytes_left == 0 {
                break;
            }
            if let Some(guard) = takes.first().and_then(|take| take.guard.as_ref())
                && !self.swap_cell(guard).await?
            {
                continue;
            }
            let mut records = D::lease(self, claim, takes, bytes_left).await?;
            records.sort_by_cached_key(|record| {
                (takes.iter().position(|take| take.lane.holds(record)), record.due_at, record.row)
            });
            bytes_left = bytes_left.saturating_sub(records.iter().map(|it| it.payload_len).sum());
            claimed.extend(records);
        }
        Ok(claimed)
    }

    async fn prune(&mut self, prune: &Prune) -> Result<usize> {
        let ([finished, time], [payload, output]) = (D::FINISHED, D::SIZES);
        let sql = format!(
            "SELECT id, {payload} + {output}, task_class, slot FROM durable_tasks /* by finished */
             WHERE namespace = ? AND {finished} AND {time} < ? ORDER BY {time} LIMIT ?
             FOR UPDATE SKIP LOCKED"
        );
        let limit = Value::number(prune.limit);
        let values = [self.namespace(), Value::time(prune.before), limit.clone()];
        let (mut doomed, mut slots, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in self.fetch(&sql, &values).await? {
            doomed.push(row.id(0)?);
            if let Some(key) = row.bytes(3)? {
                slots.push((row.name(2)?, key.to_vec()));
            }
            bytes += row.number::<usize>(1)?;
            if bytes >= prune.max_bytes {
                break;
            }
        }
        self.for_ids(D::DELETE, &[], &doomed).await?;
        for (name, key) in slots {
            self.pass_slot_on(&name, &key).await?;
        }
        let values = [self.namespace(), Value::time(self.now), limit];
        let holds = self.execute(D::PRUNE_HOLDS, &values).await?;
        Ok(doomed.len() + usize::try_from(holds).unwrap_or_default())
    }
}

fn exists(stored: &Guarded) -> Outcome {
    let token = if stored.status == Status::Running { stored.token } else { Token::NONE };
    Outcome::Exists { token }
}
