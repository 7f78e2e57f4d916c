//! Priorities, queues, keys, limits, schedules and control, across real processes.

#![cfg(unix)]

mod control;
mod cron;
mod inside;
mod keys;
mod lending;
mod limits;
mod on_failed;
mod outside;
mod priorities;
mod rehearsal;
mod tasks;
mod tiers;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use durable_tasks::admin::Admin;
use durable_tasks::{Builder, Runtime, Status, Task, TaskHandle, TaskId, TaskRecord};
use support::fleet::{Fleet, Node, NodeSettings};
use support::ledger::Event;
use support::{Backend, until};

use self::tasks::{LEASE, Stage};

/// A node looks at its store twice in this time.
const HEARD_WITHIN: Duration = Duration::from_millis(600);

/// Node processes on one store, and in this process, a node that only submits.
struct Site {
    backend: Backend,
    fleet: Fleet,
    stage: Stage,
    tasks: Runtime,
}

fn workers(workers: usize) -> NodeSettings {
    NodeSettings { workers: Some(workers), lease: Some(LEASE), ..NodeSettings::default() }
}

impl Site {
    async fn new(backend: Backend) -> Self {
        let fleet = Fleet::new(env!("CARGO_BIN_EXE_test-node"), &backend);
        let stage = Stage::beside(&fleet.ledger_path());
        Self { tasks: backend.start_submit_only().await, backend, fleet, stage }
    }

    /// For a node that runs tasks in this process.
    fn builder(&self) -> Builder {
        self.equip(self.backend.builder())
    }

    fn equip(&self, builder: Builder) -> Builder {
        builder.state(self.stage.clone()).only_queues(["default"]).lease(LEASE)
    }

    async fn admin(&self) -> Admin {
        let Backend { url, namespace, .. } = &self.backend;
        Admin::builder().store(url).namespace(namespace).open().await.unwrap()
    }

    async fn nodes(&self, count: usize, settings: &NodeSettings) -> Vec<Node> {
        let mut nodes = Vec::new();
        for _ in 0..count {
            nodes.push(self.fleet.start(settings).await);
        }
        nodes
    }

    fn kill(&self, node: Node) {
        // Frozen, it keeps its tasks, so no other node can start one before the note.
        node.freeze();
        self.stage.ledger.note(Event::Killed(node.id()));
        node.kill();
    }

    /// Kills the node that began the latest run, and starts another.
    async fn replace_the_busy_one(&self, nodes: &mut Vec<Node>, settings: &NodeSettings) {
        let ledger = self.fleet.ledger().0;
        let mut busy = ledger.iter().rev().filter(|(_, event)| matches!(event, Event::Entered(..)));
        let index = busy.find_map(|(process, _)| nodes.iter().position(|it| it.id() == *process));
        self.kill(nodes.remove(index.unwrap()));
        nodes.push(self.fleet.start(settings).await);
    }

    async fn submit<T: Task>(&self, task: T) -> TaskHandle<T::Output> {
        self.tasks.submit(task).await.unwrap()
    }

    async fn submit_all<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Vec<TaskHandle<T::Output>> {
        self.tasks.submit_all(tasks).await.into_iter().map(Result::unwrap).collect()
    }

    async fn record(&self, id: TaskId) -> TaskRecord {
        self.tasks.get(id).await.unwrap().unwrap()
    }

    async fn until_status(&self, id: TaskId, status: Status) {
        until(&format!("the task is {status}"), async || self.record(id).await.status == status)
            .await;
    }

    /// Each run so far, in the order of their starts.
    fn runs(&self) -> Vec<(String, u64, SystemTime)> {
        let run = |(_, event)| {
            if let Event::Entered(key, n, at) = event { Some((key, n, at)) } else { None }
        };
        self.fleet.ledger().0.into_iter().filter_map(run).collect()
    }

    fn numbers(&self) -> Vec<u64> {
        self.runs().into_iter().map(|run| run.1).collect()
    }

    fn numbers_of(&self, key: &str) -> Vec<u64> {
        self.runs().into_iter().filter(|run| run.0 == key).map(|run| run.1).collect()
    }

    async fn until_runs(&self, runs: usize) {
        until(&format!("{runs} runs have begun"), async || self.runs().len() >= runs).await;
    }

    /// The most runs of each key that were under way at once.
    fn most_at_once(&self) -> BTreeMap<String, usize> {
        let (mut running, mut most) = (Vec::new(), BTreeMap::<String, usize>::new());
        let mut killed = Vec::new();
        for (process, event) in self.fleet.ledger().0 {
            match event {
                _ if killed.contains(&process) => {}
                Event::Entered(key, n, _) => {
                    running.push((process, key.clone(), n));
                    let now = running.iter().filter(|run| run.1 == key).count();
                    most.entry(key).and_modify(|most| *most = now.max(*most)).or_insert(now);
                }
                Event::Exited(key, n) => running.retain(|run| *run != (process, key.clone(), n)),
                Event::Killed(dead) => {
                    killed.push(dead);
                    running.retain(|run| run.0 != dead);
                }
                _ => {}
            }
        }
        most
    }

    /// Shows that a node has had the time and the room to start what was due before now.
    async fn let_others_pass(&self) {
        let last = self.submit(tasks::lowly("passing".into(), 999, tasks::Act::Sleep(100))).await;
        last.result().await.unwrap();
    }
}

async fn all_succeed<O: 'static>(handles: &[TaskHandle<O>]) {
    for handle in handles {
        handle.result().await.unwrap();
    }
}
