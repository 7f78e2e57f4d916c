//! Holds a campaign's history to the promises.

use std::collections::BTreeMap;

use durable_tasks::{Status, TaskId};

use crate::director::Remains;
use crate::history::{History, Run, Task};
use crate::journal::{
    CONCURRENCY, DELAY, End, Fault, Kind, LEASE, OWN_ERROR, STARTS_PER_SECOND, Time,
};

/// The promise is 15 s for a lease of 10 s.
pub const RECOVERY: Time = LEASE + 5000;
/// The promise is 1 s to be claimable, and then a worker has to come free. No lease ends so soon.
const RECOVERY_ON_SQLITE: Time = 2200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NothingIsLost,
    RefusedTasksDontRun,
    OnlyAFaultReruns,
    DelaysHold,
    Order,
    Uniqueness,
    Limits,
    Recovery,
}

pub struct Checker<'a> {
    pub history: &'a History,
    pub remains: &'a Remains,
    pub is_a_chain: bool,
    pub is_on_sqlite: bool,
}

#[derive(Default)]
pub struct Verdict {
    pub objections: BTreeMap<Rule, Vec<String>>,
    pub recoveries_timed: usize,
    pub twins_excused: usize,
}

impl Verdict {
    fn object(&mut self, rule: Rule, id: TaskId, why: String) {
        self.objections.entry(rule).or_default().push(format!("{id}: {why}"));
    }
}

impl Checker<'_> {
    pub fn check(&self) -> Verdict {
        let mut verdict = Verdict::default();
        self.ends(&mut verdict);
        for (&id, task) in &self.history.tasks {
            if task.was_plainly_refused && !task.runs.is_empty() {
                verdict.object(Rule::RefusedTasksDontRun, id, format!("{:?}", task.runs));
            }
            if let (Some(Kind::Delayed), Some((since, _))) = (task.kind, task.submit)
                && let Some(early) = task.runs.iter().find(|run| run.from < since + DELAY)
            {
                verdict.object(Rule::DelaysHold, id, format!("submitted at {since}: {early:?}"));
            }
            let freed_at = task.runs.iter().map(|run| run.leased_until + LEASE).max();
            if freed_at.is_some() && task.last_duplicate > freed_at {
                verdict.object(
                    Rule::Uniqueness,
                    id,
                    format!("it kept its key until {:?}", task.last_duplicate),
                );
            }
            self.reruns(id, task, &mut verdict);
            self.recovery(id, task, &mut verdict);
        }
        self.keys(&mut verdict);
        self.limits(&mut verdict);
        verdict
    }

    fn ends(&self, verdict: &mut Verdict) {
        if let stuck @ 1.. = self.remains.stuck {
            let why = format!("{stuck} tasks are stuck in a tier");
            verdict.objections.entry(Rule::NothingIsLost).or_default().push(why);
        }
        let records =
            BTreeMap::from_iter(self.remains.records.iter().map(|record| (record.id, record)));
        for (&id, record) in &records {
            let kind = self.history.tasks.get(&id).and_then(|task| task.kind);
            let has_its_own_reason = record.status == Status::Failed
                && (kind, record.last_error.as_deref())
                    == (Some(Kind::FailsAlways), Some(OWN_ERROR));
            if !has_its_own_reason {
                verdict.object(Rule::NothingIsLost, id, format!("it is left as {record:?}"));
            }
        }
        for (id, task) in self.history.tasks.iter().filter(|(_, task)| task.is_promised) {
            if task.first_success().is_none() && !records.contains_key(id) {
                verdict.object(
                    Rule::NothingIsLost,
                    *id,
                    format!("{:?} is gone: {:?}", task.kind, task.runs),
                );
            }
        }
    }

    /// Of the runs that no fault hit, each must be the retry of the one before.
    fn reruns(&self, id: TaskId, task: &Task, verdict: &mut Verdict) {
        for (one, next) in task.sound_runs().zip(task.sound_runs().skip(1)) {
            let is_a_retry =
                one.end == Some(End::Error) && next.attempt > one.attempt && next.from >= one.to;
            // In a chain, a fault can leave a copy in each of two tiers, at any time until both have run.
            let since = task.submit.map_or(0, |(since, _)| since);
            let may_be_a_twin = self.is_a_chain
                && !matches!(task.kind, Some(Kind::Unique(_) | Kind::Ordered(_)))
                && self.history.faults.iter().any(|it| {
                    it.fault != Fault::Shutdown && it.from <= next.from && it.to + LEASE >= since
                });
            verdict.twins_excused += usize::from(!is_a_retry && may_be_a_twin);
            if !is_a_retry && !may_be_a_twin {
                verdict.object(
                    Rule::OnlyAFaultReruns,
                    id,
                    format!("{:?}: {:?}", task.kind, task.runs),
                );
            }
        }
    }

    /// It is timed only if no further fault came in the time allowed, for a task that had been
    /// through no other, and that waits for nothing but a worker.
    fn recovery(&self, id: TaskId, task: &Task, verdict: &mut Verdict) {
        let ([Run { node, end: None, .. }, later @ ..], Some(Kind::Plain | Kind::Slow)) =
            (&task.runs[..], task.kind)
        else {
            return;
        };
        let faults = &self.history.faults;
        let Some(kill) = faults.iter().find(|it| (it.fault, it.node) == (Fault::Kill, Some(*node)))
        else {
            return;
        };
        let deadline = kill.to + if self.is_on_sqlite { RECOVERY_ON_SQLITE } else { RECOVERY };
        if faults.iter().all(|other| other.from <= kill.from || other.from >= deadline) {
            verdict.recoveries_timed += 1;
            if later.first().is_none_or(|run| run.from > deadline) {
                verdict.object(Rule::Recovery, id, format!("{kill:?}, and {:?}", task.runs));
            }
        }
    }

    fn keys(&self, verdict: &mut Verdict) {
        for (kind, tasks) in
            self.history.of_kind(|it| matches!(it, Kind::Unique(_) | Kind::Ordered(_)))
        {
            let rule = if let Kind::Unique(_) = kind { Rule::Uniqueness } else { Rule::Order };
            at_most_at_once(1, &tasks, rule, verdict);

            // Those that were accepted before another's submit began must end first: for a unique
            // task, before it is accepted, and for an ordered one, before it starts.
            let mut accepted =
                Vec::from_iter(tasks.iter().filter_map(|(id, it)| Some((it.submit?, *id, *it))));
            accepted.sort_by_key(|&((_, returned), ..)| returned);
            let mut latest_ends = Vec::<(Time, TaskId)>::new();
            for (_, id, task) in &accepted {
                let end = (task.first_success().unwrap_or(Time::MAX), *id);
                latest_ends.push(latest_ends.last().map_or(end, |&last| end.max(last)));
            }
            for &((since, returned), id, task) in &accepted {
                let earlier = accepted.partition_point(|&((_, other), ..)| other < since);
                let first_start = task.runs.first().map_or(Time::MAX, |run| run.from);
                let turn =
                    if rule == Rule::Order { first_start } else { returned.min(first_start) };
                if let Some((end, other)) =
                    latest_ends[..earlier].last().filter(|(end, _)| *end > turn)
                {
                    verdict.object(
                        rule,
                        id,
                        format!("its turn came at {turn}, and {other} ended at {end}"),
                    );
                }
            }
        }
    }

    fn limits(&self, verdict: &mut Verdict) {
        for tasks in self.history.of_kind(|it| it == Kind::Limited).values() {
            at_most_at_once(CONCURRENCY, tasks, Rule::Limits, verdict);
        }
        for tasks in self.history.of_kind(|it| it == Kind::Rated).values() {
            let starts =
                tasks.iter().flat_map(|(id, task)| task.sound_runs().map(|run| (run.from, *id)));
            let mut starts = Vec::from_iter(starts);
            starts.sort();
            // A start is counted when it is claimed, and a busy machine may write it down later.
            for window in starts.windows(STARTS_PER_SECOND * 3 + 1) {
                let ((first, _), (last, id)) = (window[0], window[window.len() - 1]);
                if last - first < 2500 {
                    verdict.object(
                        Rule::Limits,
                        id,
                        format!("{} starts from {first} to {last}", window.len()),
                    );
                }
            }
        }
    }
}

fn at_most_at_once(most: usize, tasks: &[(TaskId, &Task)], rule: Rule, verdict: &mut Verdict) {
    let mut runs =
        Vec::from_iter(tasks.iter().flat_map(|(id, task)| task.sound_runs().map(|run| (*id, run))));
    runs.sort_by_key(|(_, run)| (run.from, run.to));
    let mut under_way = Vec::<(TaskId, &Run)>::new();
    for (id, run) in runs {
        under_way.retain(|(_, other)| other.to > run.from);
        if under_way.len() >= most {
            verdict.object(rule, id, format!("{run:?} is beside {under_way:?}"));
        }
        under_way.push((id, run));
    }
}
