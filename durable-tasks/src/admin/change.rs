//! Making a change to one task or to many, while nodes go on changing them too.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::filter::Selection;
use super::{Action, TaskFilter};
use crate::chain::{Chain, Landed, Tier};
use crate::error::Error;
use crate::record::{Record, Status, TaskId, Timestamp, Token, Turn};
use crate::store::{Filter, Outcome, Query};

const BATCH: usize = 500;
const MOST_PASSES: usize = 10;
/// How long a cancel waits for running tasks to stop, and any change for a task that is being moved.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

pub(crate) struct Change<'a> {
    pub chain: &'a Chain,
    pub action: Action,
    /// Is shown each record that was changed, as it was before.
    pub on_change: &'a (dyn Fn(&Tier, &Record) + Sync),
}

enum Step {
    Changed,
    Unneeded,
    /// The record isn't as it was read.
    Raced,
    Refused(Error),
}

/// How far a change of many tasks has got.
struct Sweep {
    changed: u64,
    left: usize,
    stopping: Vec<TaskId>,
}

impl Change<'_> {
    pub async fn make(&self, selection: Selection) -> Result<u64, Error> {
        let mut sweep = Sweep { changed: 0, left: usize::MAX, stopping: Vec::new() };
        match selection {
            Selection::One(id) => self.one(id, &mut sweep).await?,
            Selection::Many(filter) => {
                sweep.left = filter.limit.unwrap_or(usize::MAX);
                for tier in self.chain.in_reading_order() {
                    self.many(tier, &filter, &mut sweep).await?;
                }
            }
        }
        self.until_stopped(sweep.stopping).await;
        Ok(sweep.changed)
    }

    async fn one(&self, id: TaskId, sweep: &mut Sweep) -> Result<(), Error> {
        let started = Instant::now();
        loop {
            let (tier, record) = self.chain.locate(id).await?.ok_or(Error::NotFound(id))?;
            let now = match self.action {
                Action::RunNow => tier.survey().await?.now,
                _ => Timestamp::default(),
            };
            match self.step(&tier, &record, now).await? {
                Step::Raced if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(LOOK_AGAIN_AFTER).await;
                }
                Step::Raced => return Err(busy(id)),
                Step::Refused(error) => return Err(error),
                step => {
                    self.count(&record, &step, sweep);
                    return Ok(());
                }
            }
        }
    }

    async fn many(&self, tier: &Tier, filter: &TaskFilter, sweep: &mut Sweep) -> Result<(), Error> {
        let now = tier.survey().await?.now;
        let began = filter.as_of.map_or(now, |as_of| as_of.min(now));
        let removes = matches!(self.action, Action::Cancel | Action::Delete);
        // Without a status, a task is meant wherever it moves on to.
        let follows_its_task =
            removes && !filter.status.is_some_and(|it| it.has_ended() || filter.as_of.is_some());
        // Otherwise a task that fails again at once would be run again without end.
        let is_meant = |record: &Record| {
            // Each report of progress counts as a change.
            let reports = record.state.status == Status::Running && record.state.progress.is_some();
            // So does being prepared, though it is no new delay.
            let never_ran = self.action == Action::RunNow && record.token == Token::NONE;
            (if follows_its_task || reports || never_ran {
                record.created_at
            } else {
                record.updated_at
            }) <= began
                && filter.matches(record)
                && self.action.statuses().contains(&record.state.status)
        };
        // A task may slip behind a pass by changing its status, so only an idle pass ends it.
        for pass in 0..if removes { MOST_PASSES } else { 1 } {
            // The head of a line goes last, or the next in that line would start before it is reached.
            let (spares_heads, before) = (removes && pass == 0, sweep.changed);
            for source in filter.sources(self.action.statuses()) {
                let mut query = Query::new(source, BATCH);
                while sweep.left > 0 {
                    let mut page = tier.find(query.clone(), 0).await?;
                    page.records
                        .retain(|it| is_meant(it) && !(spares_heads && it.turn == Turn::Holder));
                    self.batch(tier, page.records, now, &is_meant, sweep).await?;
                    query.after = page.next;
                    if query.after.is_none() {
                        break;
                    }
                }
            }
            if !spares_heads && sweep.changed == before {
                break;
            }
        }
        Ok(())
    }

    async fn batch(
        &self,
        tier: &Tier,
        mut records: Vec<Record>,
        now: Timestamp,
        is_meant: &(impl Fn(&Record) -> bool + Sync),
        sweep: &mut Sweep,
    ) -> Result<(), Error> {
        let started = Instant::now();
        while !records.is_empty() && sweep.left > 0 {
            let mut later = records.split_off(records.len().min(sweep.left));
            let steps = join_all(records.iter().map(|record| self.step(tier, record, now))).await;
            let mut raced = Vec::new();
            for (record, step) in records.iter().zip(steps) {
                match step? {
                    Step::Raced if started.elapsed() > PATIENCE => return Err(busy(record.id)),
                    Step::Raced => raced.push(record.id),
                    step => self.count(record, &step, sweep),
                }
            }
            if !raced.is_empty() {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
                let again = tier.find(Query::new(Filter::Ids(raced), BATCH), 0).await?.records;
                later.extend(again.into_iter().filter(is_meant));
            }
            records = later;
        }
        Ok(())
    }

    async fn step(&self, tier: &Tier, record: &Record, now: Timestamp) -> Result<Step, Error> {
        let (action, status) = (self.action, record.state.status);
        if status == Status::Running && record.token.is_for_forwarding() {
            return Ok(Step::Raced);
        }
        if action == Action::Cancel && status == Status::Cancelled {
            return Ok(Step::Unneeded);
        }
        if !action.statuses().contains(&status) {
            return Ok(Step::Refused(action.refusal(record)));
        }
        let Some(write) = action.write(record, now) else { return Ok(Step::Unneeded) };
        let Landed { outcome, resent } = tier.committer.request(write, record.payload_len).await?;
        Ok(match outcome {
            Outcome::Duplicate(other) => Step::Refused(Error::KeyTaken { id: record.id, other }),
            // A cancel can be read again and repeated. For the others, the first sending has landed.
            Outcome::Stale if !resent || action == Action::Cancel => Step::Raced,
            _ => {
                let Record { id, name, key, .. } = record;
                tracing::debug!(task = &**name, %id, key, ?action, "task changed by hand");
                (self.on_change)(tier, record);
                Step::Changed
            }
        })
    }

    fn count(&self, record: &Record, step: &Step, sweep: &mut Sweep) {
        if let Step::Changed = step {
            (sweep.changed, sweep.left) = (sweep.changed + 1, sweep.left - 1);
        }
        if self.action == Action::Cancel && record.state.status == Status::Running {
            sweep.stopping.push(record.id);
        }
    }

    async fn until_stopped(&self, mut ids: Vec<TaskId>) {
        let started = Instant::now();
        while !ids.is_empty() && started.elapsed() < PATIENCE {
            tokio::time::sleep((started.elapsed() / 8).max(Duration::from_millis(2))).await;
            let mut running = Vec::new();
            for ids in ids.chunks(BATCH) {
                let found = self.chain.find(ids, false).await.records.into_values();
                running.extend(
                    found.filter(|it| it.1.state.status == Status::Running).map(|it| it.1.id),
                );
            }
            ids = running;
        }
    }
}

fn busy(id: TaskId) -> Error {
    let rule = "it keeps changing, or is being moved to another store; try again";
    Error::WrongStatus { id, status: Status::Running, rule }
}
