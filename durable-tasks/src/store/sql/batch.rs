//! The writes of one transaction. Those that concern different tasks share statements.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::row::check_size;
use super::session::Guarded;
use super::slot::LineName;
use super::{Change, Dialect, Failure, NewRow, Result, Session, Value};
use crate::record::{Status, TaskId, Token};
use crate::store::place::Place;
use crate::store::{Insert, Outcome, Set, Slot, SlotChange, SlotRule, Target, Write};

/// Writes that are made kind by kind, each with its place in the batch.
#[derive(Default)]
struct Run<'a> {
    tasks: HashSet<TaskId>,
    latest_step: Option<SlotStep>,
    inserts: Vec<(usize, &'a Insert, NewRow<'a>)>,
    changes: Vec<(usize, Change<'a>)>,
    renewals: Vec<(usize, &'a Target, Duration)>,
    deletes: Vec<(usize, &'a Target)>,
}

/// The order in which a run changes slots. A write that comes out of that order starts a new run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SlotStep {
    Leave,
    Join,
    Insert,
}

impl<D: Dialect> Session<'_, D> {
    pub(super) async fn apply(mut self, writes: &[&Write]) -> Result<Vec<Outcome>> {
        let (scope, now) = (self.scope, self.now);
        let mut outcomes = vec![Outcome::Stale; writes.len()];
        let mut run = Run::default();
        for (index, &write) in writes.iter().enumerate() {
            let (is_alone, step) = match write {
                Write::Insert(it) => {
                    (it.guard.is_some(), it.slot.as_ref().and(Some(SlotStep::Insert)))
                }
                Write::Set(Set { slot: SlotChange::Join(_), .. }) => (false, Some(SlotStep::Join)),
                Write::Set(Set { slot: SlotChange::Leave, .. }) | Write::Delete(_) => {
                    (false, Some(SlotStep::Leave))
                }
                Write::Set(_) | Write::Renew(..) | Write::Heartbeat | Write::Report(..) => {
                    (false, None)
                }
                _ => (true, None),
            };
            let task = write.task().copied();
            if is_alone
                || step.is_some() && step < run.latest_step
                || task.is_some_and(|id| run.tasks.contains(&id))
            {
                self.make(std::mem::take(&mut run), &mut outcomes).await?;
            }
            run.tasks.extend(task);
            run.latest_step = step.or(run.latest_step);

            let outcome = &mut outcomes[index];
            match write {
                Write::Insert(insert) => {
                    let row = NewRow::new(insert, scope, now);
                    match check_size(&row.values, scope) {
                        Err(error) => *outcome = Outcome::Refused(error),
                        Ok(()) if is_alone => *outcome = self.insert_guarded(insert, row).await?,
                        Ok(()) => run.inserts.push((index, insert, row)),
                    }
                }
                Write::Set(set) => {
                    let change = Change::new(set, now);
                    let follow_up_fits = set.follow_up.as_ref().map_or(Ok(()), |follow_up| {
                        check_size(&NewRow::new(follow_up, scope, now).values, scope)
                    });
                    match follow_up_fits.and(check_size(&change.values, scope)) {
                        Err(error) => *outcome = Outcome::Refused(error),
                        Ok(()) => run.changes.push((index, change)),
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
                Write::Report(node, body) => {
                    self.heartbeat().await?;
                    self.report(*node, body.as_deref()).await?;
                    *outcome = Outcome::Done;
                }
            }
        }
        self.make(run, &mut outcomes).await?;
        Ok(outcomes)
    }

    async fn make(&mut self, run: Run<'_>, outcomes: &mut [Outcome]) -> Result<()> {
        self.renew_all(&run.renewals, outcomes).await?;
        self.delete_all(&run.deletes, outcomes).await?;
        self.change_all(run.changes, outcomes).await?;
        self.insert_all(run.inserts, outcomes).await
    }

    async fn insert_all(
        &mut self,
        inserts: Vec<(usize, &Insert, NewRow<'_>)>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        // The others learn of an existing id by being left out.
        let must_know = |insert: &&Insert| D::LOCKS_BEFORE_INSERTING || insert.slot.is_some();
        let ids = inserts.iter().map(|it| it.1).filter(must_know).map(|insert| insert.id);
        let stored = self.lock(&Vec::from_iter(ids)).await?;
        let slots = || inserts.iter().filter_map(|(_, it, _)| Some((it, it.slot.as_ref()?)));
        let names = slots().map(|(insert, slot)| (insert.name.clone(), slot.key.clone().into()));
        let any_unique = slots().any(|(_, slot)| is_unique(slot));
        let mut lines = self.open_lines(names.collect(), any_unique).await?;

        let (mut rows, mut places) = (Vec::new(), HashMap::new());
        for (index, insert, mut row) in inserts {
            let place = match (stored.get(&insert.id), &insert.slot) {
                (Some(stored), _) => Place::Denied(exists(stored)),
                (None, Some(slot)) => {
                    let name = (insert.name.clone(), slot.key.clone().into());
                    lines.join(name, slot.rule, (insert.id, insert.state.status), self.now)
                }
                (None, None) => Place::Holder,
            };
            match place {
                Place::Denied(outcome) => {
                    outcomes[index] = outcome;
                    continue;
                }
                Place::InLine => row.block(),
                Place::Holder => {}
            }
            places.insert(row.id, (index, insert));
            rows.push(row);
        }
        if !rows.is_empty() {
            for (index, _) in
                D::insert(self, &rows).await?.iter().filter_map(|id| places.remove(id))
            {
                outcomes[index] = Outcome::Inserted { row: None };
            }
        }
        let stored = self.look_up(&Vec::from_iter(places.keys().copied()), "").await?;
        for (id, (index, insert)) in places {
            let stored = stored.get(&id).filter(|_| insert.slot.is_none());
            outcomes[index] = exists(stored.ok_or(Failure::Raced)?);
        }
        self.close_lines(lines).await
    }

    async fn change_all(
        &mut self,
        changes: Vec<(usize, Change<'_>)>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let changes = self.change_slots(changes, outcomes).await?;
        if changes.is_empty() {
            return Ok(());
        }
        let places: HashMap<_, _> =
            changes.iter().map(|(at, it)| (it.set.target.id, (*at, it.set))).collect();
        let changes: Vec<_> = changes.into_iter().map(|(_, change)| change).collect();
        let (scope, now, mut follow_ups) = (self.scope, self.now, Vec::new());
        for &(index, set) in D::update(self, &changes).await?.iter().filter_map(|id| places.get(id))
        {
            outcomes[index] = Outcome::Done;
            follow_ups.extend(set.follow_up.as_ref().map(|it| NewRow::new(it, scope, now)));
        }
        if !follow_ups.is_empty() {
            D::insert(self, &follow_ups).await?;
        }
        Ok(())
    }

    /// Returns the changes that are neither stale nor denied their slot.
    async fn change_slots<'a>(
        &mut self,
        mut changes: Vec<(usize, Change<'a>)>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<(usize, Change<'a>)>> {
        let keeps = |set: &Set| matches!(set.slot, SlotChange::Keep);
        let ids = changes.iter().filter(|(_, it)| !keeps(it.set)).map(|(_, it)| it.set.target.id);
        let stored = self.lock(&Vec::from_iter(ids)).await?;
        let task_for = |set: &Set| {
            stored.get(&set.target.id).filter(|it| it.matches(&set.target, set.unless_renewed_past))
        };
        changes.retain(|(_, change)| keeps(change.set) || task_for(change.set).is_some());

        let (mut leavers, mut names, mut any_unique) = (Vec::new(), Vec::new(), false);
        for (_, Change { set, .. }) in &changes {
            match (&set.slot, task_for(set)) {
                (SlotChange::Leave, Some(task)) if task.slot.is_some() => {
                    leavers.push(set.target.id);
                    names.extend(task.line());
                }
                (SlotChange::Join(slot), Some(task)) => {
                    any_unique |= is_unique(slot);
                    names.push(line_to_join(task, slot));
                }
                _ => {}
            }
        }
        let leave = "UPDATE durable_tasks /* by id */ SET slot = NULL, blocked = 0
                     WHERE namespace = ? AND id IN ?";
        self.for_ids(leave, &[], &leavers).await?;

        let mut lines = self.open_lines(names, any_unique).await?;
        changes.retain_mut(|(index, change)| {
            let set = change.set;
            let (SlotChange::Join(slot), Some(task)) = (&set.slot, task_for(set)) else {
                return true;
            };
            let joiner = (set.target.id, set.state.status);
            match lines.join(line_to_join(task, slot), slot.rule, joiner, self.now) {
                Place::Denied(outcome) => {
                    outcomes[*index] = outcome;
                    return false;
                }
                _ if task.slot.is_some() => {}
                place => change.put_in_slot(&slot.key, matches!(place, Place::InLine)),
            }
            true
        });
        self.close_lines(lines).await?;
        Ok(changes)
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
                slots.extend(task.line());
                outcomes[index] = Outcome::Done;
            }
        }
        self.for_ids(D::DELETE, &[], &doomed).await?;
        self.pass_slots_on(slots).await
    }

    async fn insert_guarded(&mut self, insert: &Insert, row: NewRow<'_>) -> Result<Outcome> {
        if let Some(stored) = self.lock(&[insert.id]).await?.get(&insert.id) {
            return Ok(exists(stored));
        }
        let mut outcome = [Outcome::Stale];
        if let Some(guard) = &insert.guard
            && self.cell_matches(guard).await?
        {
            self.insert_all(vec![(0, insert, row)], &mut outcome).await?;
            if matches!(outcome, [Outcome::Inserted { .. }]) && !self.swap_cell(guard).await? {
                return Err(Failure::Raced);
            }
        }
        let [outcome] = outcome;
        Ok(outcome)
    }
}

fn is_unique(slot: &Slot) -> bool {
    matches!(slot.rule, SlotRule::Unique { .. })
}

/// A task that was submitted within a transaction is in its line already.
fn line_to_join(task: &Guarded, slot: &Slot) -> LineName {
    task.line().unwrap_or_else(|| (task.name.clone(), slot.key.clone().into()))
}

fn exists(stored: &Guarded) -> Outcome {
    let token = if stored.status == Status::Running { stored.token } else { Token::NONE };
    Outcome::Exists { token }
}
