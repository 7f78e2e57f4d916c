//! The journal, read into tasks, runs and faults.

use std::collections::{BTreeMap, HashMap};

use durable_tasks::TaskId;

use crate::journal::{End, Entry, Event, Fault, Kind, LEASE, Time};

/// How long before its start a run may have been leased, and how long a node takes to get over a fault.
const MARGIN: Time = 1500;

#[derive(Default)]
pub struct History {
    pub tasks: BTreeMap<TaskId, Task>,
    pub faults: Vec<Outage>,
}

#[derive(Default)]
pub struct Task {
    pub kind: Option<Kind>,
    /// When its own submit began, and when that returned `Ok`.
    pub submit: Option<(Time, Time)>,
    /// That, or a duplicate was told that this task stands for it.
    pub is_promised: bool,
    /// When the last submit began that was told so.
    pub last_duplicate: Option<Time>,
    pub was_plainly_refused: bool,
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub node: u32,
    pub attempt: u32,
    pub from: Time,
    pub to: Time,
    /// `None` if its process died.
    pub end: Option<End>,
    pub stored_at: Option<Time>,
    /// When its end was stored, or else by when that should have been.
    pub leased_until: Time,
    /// No fault hit its node during its lease.
    pub is_sound: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Outage {
    pub fault: Fault,
    pub node: Option<u32>,
    pub from: Time,
    pub to: Time,
}

impl Task {
    pub fn first_success(&self) -> Option<Time> {
        self.runs.iter().filter(|run| run.end == Some(End::Success)).map(|run| run.to).min()
    }

    pub fn sound_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_sound)
    }
}

impl History {
    pub fn read(journal: &str) -> Self {
        let (mut history, mut open) = (Self::default(), HashMap::new());
        for Entry { process, at, event } in
            journal.lines().map(|it| serde_json::from_str(it).unwrap())
        {
            match event {
                Event::Accepted { id, kind, since, is_a_duplicate } => {
                    let task = history.tasks.entry(id).or_default();
                    (task.kind, task.is_promised) = (Some(kind), true);
                    task.last_duplicate = task.last_duplicate.max(is_a_duplicate.then_some(since));
                    task.submit = task.submit.or((!is_a_duplicate).then_some((since, at)));
                }
                Event::Refused { id, may_have_landed } => {
                    history.tasks.entry(id).or_default().was_plainly_refused = !may_have_landed;
                }
                Event::Started { id, kind, attempt, run } => {
                    let task = history.tasks.entry(id).or_default();
                    task.kind = Some(kind);
                    open.insert((process, run), (id, task.runs.len()));
                    task.runs.push(Run {
                        node: process,
                        attempt,
                        from: at,
                        to: at,
                        end: None,
                        stored_at: None,
                        leased_until: at,
                        is_sound: false,
                    });
                }
                Event::Ended { run, end } => {
                    let (id, place) = open.remove(&(process, run)).expect("it had started");
                    let run = &mut history.tasks.get_mut(&id).unwrap().runs[place];
                    (run.to, run.end) = (at, Some(end));
                }
                Event::Stored { id } => {
                    let runs = &mut history.tasks.entry(id).or_default().runs;
                    let latest =
                        runs.iter_mut().rfind(|run| run.node == process && run.end.is_some());
                    latest.into_iter().for_each(|run| run.stored_at = run.stored_at.or(Some(at)));
                }
                Event::Fault { fault, node, since } => {
                    history.faults.push(Outage { fault, node, from: since, to: at });
                }
            }
        }
        for run in history.tasks.values_mut().flat_map(|task| &mut task.runs) {
            run.leased_until = run.stored_at.unwrap_or_else(|| due_in_store(run, &history.faults));
            run.is_sound = run.end.is_some() && !history.faults.iter().any(|it| hits(it, run));
        }
        history
    }

    pub fn of_kind(&self, wanted: impl Fn(Kind) -> bool) -> BTreeMap<Kind, Vec<(TaskId, &Task)>> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (&id, task) in &self.tasks {
            if let Some(kind) = task.kind.filter(|&kind| wanted(kind)) {
                by_kind.entry(kind).or_default().push((id, task));
            }
        }
        by_kind
    }
}

/// A fault of the server takes no lease away. But it does hold up the write that ends one, and so does
/// a frozen node that has a lock.
fn due_in_store(run: &Run, faults: &[Outage]) -> Time {
    let holds_up =
        |it: &&Outage| it.node.is_none_or(|hit| hit == run.node) || it.fault == Fault::Freeze;
    let extend =
        |until: Time, it: &Outage| if it.from <= until { until.max(it.to + MARGIN) } else { until };
    faults.iter().filter(holds_up).fold(run.to + LEASE, extend)
}

fn hits(outage: &Outage, run: &Run) -> bool {
    (outage.fault != Fault::Shutdown || run.end == Some(End::Dropped))
        && outage.node == Some(run.node)
        && outage.from <= run.leased_until
        && outage.to + MARGIN >= run.from
}
