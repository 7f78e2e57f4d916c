//! The due tasks of one queue that are in a store, as far as this node knows. Room goes to them
//! before any newcomer of the same or a lower priority.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Backlog {
    /// By priority, and then by tier.
    stored: BTreeMap<(i8, usize), Counts>,
    being_spilled: BTreeMap<i8, usize>,
}

#[derive(Default)]
struct Counts {
    surveyed: usize,
    /// Spills that the survey under way is sure to see.
    being_surveyed: usize,
    spilled: usize,
}

impl Counts {
    fn total(&self) -> usize {
        self.surveyed.saturating_add(self.being_surveyed + self.spilled)
    }
}

impl Backlog {
    pub fn at_or_above(&self, priority: i8) -> usize {
        let stored = self.stored.range((priority, 0)..).map(|(_, counts)| counts.total());
        let spilling = self.being_spilled.range(priority..).map(|(_, tasks)| *tasks);
        stored.chain(spilling).fold(0, usize::saturating_add)
    }

    pub fn in_tier(&self, tier: usize) -> usize {
        let counts = self.stored.iter().filter(|((_, other), _)| *other == tier);
        counts.map(|(_, counts)| counts.total()).fold(0, usize::saturating_add)
    }

    /// The spills that outrank all that the tier's replayer knows of.
    pub fn unseen_and_more_urgent(&self, tier: usize) -> usize {
        let of_tier = self.stored.iter().rev().filter(|((_, other), _)| *other == tier);
        of_tier
            .take_while(|(_, counts)| counts.surveyed == 0)
            .map(|(_, counts)| counts.spilled)
            .sum()
    }

    pub fn any_is_surveyed(&self) -> bool {
        self.stored.values().any(|counts| counts.surveyed > 0)
    }

    pub fn begin_spill(&mut self, priority: i8) {
        *self.being_spilled.entry(priority).or_default() += 1;
    }

    pub fn end_spill(&mut self, priority: i8) {
        self.being_spilled.entry(priority).and_modify(|tasks| *tasks -= 1);
    }

    /// Returns whether the replayer knows of no other task of that priority.
    pub fn add(&mut self, priority: i8, tier: usize, tasks: usize) -> bool {
        let counts = self.stored.entry((priority, tier)).or_default();
        counts.spilled += tasks;
        counts.surveyed == 0
    }

    pub fn remove(&mut self, priority: i8, tier: usize, tasks: usize) {
        if let Some(counts) = self.stored.get_mut(&(priority, tier)) {
            counts.surveyed = counts.surveyed.saturating_sub(tasks);
        }
    }

    pub fn begin_survey(&mut self, tier: usize) {
        for counts in self.of_tier(tier) {
            counts.being_surveyed += std::mem::take(&mut counts.spilled);
        }
    }

    /// Takes priorities, each with a number of tasks.
    pub fn set(&mut self, tier: usize, due: impl Iterator<Item = (i8, usize)>) {
        for counts in self.of_tier(tier) {
            (counts.surveyed, counts.being_surveyed) = (0, 0);
        }
        for (priority, tasks) in due {
            let counts = self.stored.entry((priority, tier)).or_default();
            counts.surveyed = counts.surveyed.saturating_add(tasks);
        }
        self.stored.retain(|_, counts| counts.total() > 0);
    }

    fn of_tier(&mut self, tier: usize) -> impl Iterator<Item = &mut Counts> {
        self.stored.iter_mut().filter(move |((_, other), _)| *other == tier).map(|(_, it)| it)
    }
}
