//! What real processes accepted and ran, kept outside the store in a file that outlives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use durable_tasks::TaskId;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Ready,
    Accepted(TaskId),
    Refused {
        id: TaskId,
        may_have_landed: bool,
        message: String,
    },
    Started(TaskId),
    Ended(TaskId),
    /// A run of a task with this key and number has begun, at this time.
    Entered(String, u64, SystemTime),
    /// It has ended, or has been dropped.
    Exited(String, u64),
    /// The process with this id does nothing more.
    Killed(u32),
    /// A command has been carried out. With it comes the process's peak memory, in bytes.
    Done(u64),
}

/// One process's pen.
#[derive(Clone)]
pub struct LedgerWriter {
    file: Arc<File>,
}

impl LedgerWriter {
    pub fn open(path: &Path) -> Self {
        Self { file: Arc::new(File::options().create(true).append(true).open(path).unwrap()) }
    }

    /// One write in append mode, so that lines of several processes don't mix.
    pub fn note(&self, event: Event) {
        let line = format!("\n{}", serde_json::to_string(&(std::process::id(), event)).unwrap());
        (&*self.file).write_all(line.as_bytes()).unwrap();
    }
}

/// Every event so far, with the id of its process.
pub struct Ledger(pub Vec<(u32, Event)>);

impl Ledger {
    /// A line that is still being written, or that a kill cut short, hasn't happened.
    pub fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        Self(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.0.iter().map(|(_, event)| event)
    }

    pub fn accepted(&self) -> BTreeSet<TaskId> {
        let id = |event: &Event| if let Event::Accepted(id) = event { Some(*id) } else { None };
        self.events().filter_map(id).collect()
    }

    pub fn ended(&self) -> BTreeSet<TaskId> {
        let id = |event: &Event| if let Event::Ended(id) = event { Some(*id) } else { None };
        self.events().filter_map(id).collect()
    }

    /// For each task, the processes that started it, in order.
    pub fn starts(&self) -> BTreeMap<TaskId, Vec<u32>> {
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        for (process, event) in &self.0 {
            if let Event::Started(id) = event {
                starts.entry(*id).or_default().push(*process);
            }
        }
        starts
    }

    pub fn runs(&self) -> usize {
        self.starts().values().map(Vec::len).sum()
    }

    #[track_caller]
    pub fn assert_every_accepted_task_ended(&self) {
        let (accepted, ended) = (self.accepted(), self.ended());
        assert!(!accepted.is_empty(), "nothing was accepted");
        assert_eq!(accepted.difference(&ended).collect::<Vec<_>>(), [] as [&TaskId; 0], "lost");
    }

    /// A task may start again only if the process that last started it was one of `faulty`.
    #[track_caller]
    pub fn assert_reruns_follow_only(&self, faulty: &[u32]) {
        for (id, processes) in self.starts() {
            let earlier = &processes[..processes.len() - 1];
            assert!(earlier.iter().all(|it| faulty.contains(it)), "{id} ran in {processes:?}");
        }
    }
}
