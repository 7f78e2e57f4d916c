//! What can be told of a namespace without counting its tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use futures_util::future::{join_all, try_join};

use super::nodes::REPORT_KEPT_FOR;
use super::{NodeInfo, TaskRecord};
use crate::chain::{Chain, Tier};
use crate::flow::{Kind, LastTick, Pause, Schedule};
use crate::record::{DEAD_LETTER_NOTE, Status, Timestamp};
use crate::store::{StoreError, Survey};

/// A schedule that no node has, and whose tick is this late, was removed from the program.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// From [`Admin::overview`](super::Admin::overview).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overview {
    /// The store's time.
    pub now: SystemTime,
    /// For each name that has a due task: how long the first has been due. Tasks that wait in line
    /// for their key don't count.
    pub oldest_due: BTreeMap<String, Duration>,
    /// The names that are paused.
    pub paused: BTreeSet<String>,
    /// The nodes, live ones first.
    pub nodes: Vec<NodeInfo>,
    /// The cron tasks, by name.
    pub schedules: Vec<CronSchedule>,
    /// The stores that didn't answer, while another did. Pauses and schedules are kept in the first,
    /// and so are missing while that is among these.
    pub unreachable: Vec<String>,
}

/// The schedule of a cron task, as the store last had it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CronSchedule {
    /// The task's name.
    pub name: String,
    /// The attribute's `cron`.
    pub schedule: String,
    /// The attribute's `timezone`.
    pub timezone: String,
    /// The first tick that hasn't been submitted. It is in the past while no node runs the task, or
    /// the run before is unfinished.
    pub next_tick: Option<SystemTime>,
}

impl Overview {
    /// Whether some live node runs tasks of this name.
    #[must_use]
    pub fn is_runnable(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.is_live() && node.runs(name))
    }

    /// What a pending task waits for besides its time and a worker, in words that follow "it waits
    /// for".
    #[must_use]
    pub fn holds_up(&self, task: &TaskRecord) -> Option<&'static str> {
        if task.status != Status::Pending {
            None
        } else if task.is_blocked {
            Some("an earlier task of its key")
        } else if self.paused.contains(&task.name) {
            Some("its name to be resumed")
        } else {
            (!self.is_runnable(&task.name)).then_some("a live node that runs tasks of its name")
        }
    }

    pub(super) async fn read(chain: &Chain) -> Result<Self, StoreError> {
        let read = async |store: &Tier| match chain.can_do_without(store) {
            true => Err(store.why_down()),
            false => try_join(store.survey(), store.reports()).await,
        };
        let answers = join_all(chain.stores.iter().map(|store| read(store))).await;
        let (mut surveys, mut reports, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
        let mut error = StoreError::misconfigured("this node has only brokers; add a store");
        for (store, answer) in chain.stores.iter().zip(answers) {
            match answer {
                Ok((survey, more)) => {
                    surveys.push(survey);
                    reports.extend(more);
                }
                Err(why) => {
                    unreachable.push(store.label().to_owned());
                    error = why;
                }
            }
        }
        // Only the first store has cells.
        let first = surveys.first().ok_or(error)?;

        let mut seen = HashSet::new();
        reports.sort_by_key(|report| report.age);
        reports.retain(|report| report.age <= REPORT_KEPT_FOR && seen.insert(report.node));
        let mut nodes = Vec::from_iter(reports.iter().map(NodeInfo::from_report));
        nodes.sort_by_cached_key(|it| (!it.is_live(), it.host.clone(), it.pid, it.id));

        let mut overview = Self {
            now: first.now.into(),
            oldest_due: oldest_due(&surveys),
            paused: Pause::names(first).into_iter().collect(),
            nodes,
            schedules: Vec::new(),
            unreachable,
        };
        let is_current = |it: &CronSchedule| {
            overview.is_runnable(&it.name)
                || it.next_tick.is_some_and(|tick| tick + ABANDONED_AFTER > overview.now)
        };
        let schedules = LastTick::all(first).into_iter().filter_map(CronSchedule::new);
        overview.schedules = schedules.filter(is_current).collect();
        Ok(overview)
    }
}

fn oldest_due(surveys: &[Survey]) -> BTreeMap<String, Duration> {
    let mut by_name = BTreeMap::<_, Duration>::new();
    for Survey { now, lanes, .. } in surveys {
        for it in lanes.iter().filter(|it| it.due > 0 && it.lane.name != DEAD_LETTER_NOTE) {
            let oldest = by_name.entry(it.lane.name.to_string()).or_default();
            *oldest = now.since(it.first_due).max(*oldest);
        }
    }
    by_name
}

impl CronSchedule {
    fn new((name, tick): (String, LastTick)) -> Option<Self> {
        let (schedule, timezone) = tick.schedule_and_zone()?;
        let parsed = Schedule::parse(schedule, timezone).ok();
        let next_tick =
            parsed.and_then(|it| it.after(Timestamp::from_millis(tick.at))).map(Into::into);
        Some(Self { name, schedule: schedule.trim().into(), timezone: timezone.into(), next_tick })
    }
}
