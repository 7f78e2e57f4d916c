//! Submits the tasks that have a schedule. No node leads: a tick's insert is guarded by the cell that
//! records the last tick, so of all the nodes that see it due, one makes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{POLL, open_after};
use crate::chain::Tier;
use crate::flow::{self, LastTick, Schedule, Stored};
use crate::record::{KeyRule, Status, TaskId, Timestamp, When};
use crate::runtime::node::Node;
use crate::store::{Filter, Insert, Outcome, Query, Set, StoreError, Survey, Write};
use crate::task::Options;

/// The store's clock may be set, so a far tick isn't slept for in one piece.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(crate) struct Recurring {
    options: &'static Options,
    schedule: Schedule,
    text: String,
    /// Once, so that nodes with different schedules don't keep starting each other's afresh.
    has_met_its_cell: AtomicBool,
}

impl Recurring {
    pub fn of(options: &'static Options) -> Option<Result<Self, String>> {
        let (text, zone) = options.cron?;
        Some(Schedule::parse(text, zone).map(|schedule| Self {
            options,
            schedule,
            text: LastTick::name_schedule(text, zone),
            has_met_its_cell: AtomicBool::new(false),
        }))
    }
}

/// A tick's payload.
#[derive(Serialize, Deserialize)]
struct Tick {
    scheduled_at: String,
}

pub(in crate::runtime) fn tick_in(payload: &[u8]) -> Option<SystemTime> {
    let Tick { scheduled_at } = serde_json::from_slice(payload).ok()?;
    scheduled_at.parse::<jiff::Timestamp>().ok()?.try_into().ok()
}

/// What a pass does when more than one tick has gone by.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Missed {
    BecomeOne,
    #[cfg(feature = "sqlite")]
    RunInTurn,
}

pub(in crate::runtime) struct Passed {
    pub has_fired: bool,
    wait: Duration,
}

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    loop {
        let passed = pass(&node, &tier, Missed::BecomeOne).await;
        let passed = passed.inspect_err(|error| tracing::debug!(%error, "cron ticks are put off"));
        if !open_after(&node, passed.map_or(POLL, |it| it.wait)).await {
            return;
        }
    }
}

pub(in crate::runtime) async fn pass(
    node: &Node,
    tier: &Tier,
    missed: Missed,
) -> Result<Passed, StoreError> {
    let survey = tier.survey().await?;
    let surveyed_at = std::time::Instant::now();
    let attend = |task| attend(node, tier, task, &survey, missed);
    let mut passed = Passed { has_fired: false, wait: LONGEST_SLEEP };
    for one in futures_util::future::join_all(node.timetable.iter().map(attend)).await {
        let Passed { has_fired, wait } = one.unwrap_or(Passed { has_fired: false, wait: POLL });
        passed = Passed { has_fired: passed.has_fired || has_fired, wait: passed.wait.min(wait) };
    }
    if passed.has_fired {
        tier.ask_for_survey();
    }
    Ok(Passed { wait: passed.wait.saturating_sub(surveyed_at.elapsed()), ..passed })
}

/// `None` if it must be tried again soon.
async fn attend(
    node: &Node,
    tier: &Tier,
    task: &Recurring,
    survey: &Survey,
    missed: Missed,
) -> Option<Passed> {
    let (Recurring { options, schedule, text, has_met_its_cell }, now) = (task, survey.now);
    let mut cell = Stored::<LastTick>::of_task(survey, options);
    let up_to = |time: Timestamp| LastTick { schedule: text.clone(), at: time.as_millis() };
    let wait = schedule.after(now).map_or(LONGEST_SLEEP, |next| next.since(now));

    // A schedule that is new has missed nothing.
    let is_new = !has_met_its_cell.load(Ordering::Relaxed) && cell.value.schedule != *text;
    if is_new || cell.value.schedule.is_empty() {
        let start = Write::Cell(cell.swap(up_to(now)));
        let Outcome::Done = tier.committer.request(start, 0).await.ok()?.outcome else {
            return None;
        };
    }
    has_met_its_cell.store(true, Ordering::Relaxed);

    let last = Timestamp::from_millis(cell.value.at);
    let tick = match missed {
        Missed::BecomeOne => schedule.latest(last, now),
        #[cfg(feature = "sqlite")]
        Missed::RunInTurn => schedule.after(last).filter(|&tick| tick <= now),
    };
    let Some(tick) = tick else { return Some(Passed { has_fired: false, wait }) };
    let scheduled_at = jiff::Timestamp::try_from(SystemTime::from(tick)).ok()?.to_string();
    let insert = Insert {
        state: flow::first_state(options, None),
        // While a run is unfinished this is a duplicate, and leaves the cell as it is.
        slot: Some(flow::slot(KeyRule::Unique, None)),
        guard: Some(cell.swap(up_to(tick))),
        ..Insert::new(TaskId::new(), options.name, serde_json::to_vec(&Tick { scheduled_at }).ok()?)
    };
    let outcome = tier.committer.request(Write::Insert(insert), 0).await.ok()?.outcome;
    if let Outcome::Duplicate(unfinished) = outcome {
        end_backoff(tier, unfinished, schedule.latest(last, now)?).await;
    }
    let has_fired = matches!(outcome, Outcome::Inserted { .. } | Outcome::Exists { .. });
    node.events.of(options.name).submitted.add(has_fired.into());
    has_fired.then_some(Passed { has_fired, wait })
}

/// A run that failed before this tick is retried at it, so that a long backoff can't stop the task.
async fn end_backoff(tier: &Tier, id: TaskId, tick: Timestamp) -> Option<()> {
    let record = tier.find(Query::new(Filter::Ids(vec![id]), 1), 0).await.ok()?.records.pop()?;
    if record.state.status == Status::Pending && record.updated_at < tick && record.due_at > tick {
        let set = Set { due: Some(When::At(tick)), ..Set::new((&record).into(), record.state) };
        tier.committer.request(Write::Set(set), 0).await.ok()?;
        tier.ask_for_survey();
    }
    Some(())
}
