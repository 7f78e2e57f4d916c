//! The jobs of one queue that wait for a worker: by priority, and then in their order of arrival.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;

use crate::runtime::hold::{Hold, Job};

#[derive(Default)]
pub(super) struct Waiting {
    by_rank: BTreeMap<i16, VecDeque<Job>>,
    pub jobs: usize,
    pub bytes: usize,
}

/// A start under a `rate` is counted when it is claimed, so it must follow at once.
pub(super) const FIRST: i16 = i16::MAX;

pub(super) fn rank(hold: &Hold) -> i16 {
    if hold.entry.options().rate.is_some() { FIRST } else { hold.state.priority.into() }
}

impl Waiting {
    pub fn push(&mut self, job: Job) {
        self.jobs += 1;
        self.bytes += job.hold.size();
        job.hold.is_queued.store(true, Ordering::Relaxed);
        self.by_rank.entry(rank(&job.hold)).or_default().push_back(job);
    }

    pub fn top_rank(&self) -> Option<i16> {
        self.by_rank.iter().rev().find(|(_, line)| !line.is_empty()).map(|(&rank, _)| rank)
    }

    pub fn pop(&mut self) -> Option<Job> {
        let job = self.by_rank.values_mut().rev().find_map(VecDeque::pop_front);
        job.inspect(|job| self.note_gone(job))
    }

    pub fn remove(&mut self, hold: &Hold) -> Option<Job> {
        let line = self.by_rank.get_mut(&rank(hold))?;
        let job = line.remove(line.iter().rposition(|job| std::ptr::eq(&*job.hold, hold))?);
        job.inspect(|job| self.note_gone(job))
    }

    /// The one that has waited longest of each priority.
    pub fn firsts(&self) -> impl Iterator<Item = &Job> {
        self.by_rank.values().filter_map(VecDeque::front)
    }

    pub fn extract(&mut self, goes: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut all_gone = Vec::new();
        for line in self.by_rank.values_mut() {
            let (gone, kept): (VecDeque<_>, _) = line.drain(..).partition(&goes);
            *line = kept;
            all_gone.extend(gone);
        }
        all_gone.iter().for_each(|job| self.note_gone(job));
        all_gone
    }

    fn note_gone(&mut self, job: &Job) {
        self.jobs -= 1;
        self.bytes -= job.hold.size();
        job.hold.is_queued.store(false, Ordering::Relaxed);
    }
}
