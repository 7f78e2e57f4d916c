//! Which lanes get the room that there is: by priority, and within one, each name in its turn.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::flow::Limiter;
use crate::lifecycle::SUSPECT_AFTER;
use crate::record::Timestamp;
use crate::runtime::claim::Haul;
use crate::runtime::pool::{Choice, Claimable, Room};
use crate::store::{CellSwap, Lane, LaneSurvey, Take};
use crate::task::Options;

const CLAIM_TASKS: usize = 1000;
/// Stands for a count that the survey stopped short of. It never runs down to zero.
const ENDLESS: usize = 1 << 30;

pub(super) fn due_tasks(found: &LaneSurvey) -> usize {
    if found.due < LaneSurvey::MANY { found.due } else { ENDLESS }
}

#[derive(Default)]
pub(super) struct Plan {
    /// The lanes that had due tasks at the last survey.
    lanes: Vec<Due>,
    limiters: HashMap<&'static str, Limiter>,
    /// The store's time at that survey, and this node's just after it.
    clock: Option<(Timestamp, Instant)>,
    /// When each name last had its turn, by a count of turns.
    served: HashMap<&'static str, u64>,
    turns: u64,
}

struct Due {
    lane: Lane,
    options: &'static Options,
    queue: usize,
    /// How many tasks it should still have.
    left: usize,
    /// Where a long lane began. A task that is put back before that waits for the next survey.
    head: Option<Timestamp>,
}

impl Due {
    fn is_suspect(&self) -> bool {
        self.lane.crashes >= SUSPECT_AFTER
    }
}

impl Plan {
    pub fn start_over(&mut self, store_time: Timestamp) {
        self.lanes.clear();
        self.limiters.clear();
        self.clock = Some((store_time, Instant::now()));
    }

    pub fn add(
        &mut self,
        found: LaneSurvey,
        options: &'static Options,
        queue: usize,
        limiter: Option<Limiter>,
    ) {
        let left = due_tasks(&found);
        // A time before 1970 is read as 1970, so that is no lower bound.
        let head = Some(found.first_due).filter(|&it| left == ENDLESS && it > Timestamp::default());
        self.lanes.push(Due { left, head, lane: found.lane, options, queue });
        self.limiters.extend(limiter.map(|limiter| (options.name, limiter)));
    }

    fn now(&self) -> Timestamp {
        let passed = |at: Instant| Duration::from_millis(at.elapsed().as_millis() as u64);
        self.clock.map(|(time, at)| time.plus(passed(at))).unwrap_or_default()
    }

    /// A node holds one suspect at a time, so that a crash counts against no second one.
    fn available(&self, due: &Due, admits_a_suspect: bool, now: Timestamp) -> usize {
        let allowed = self.limiters.get(due.options.name).map(|limiter| limiter.allowance(now));
        let most = if due.is_suspect() { admits_a_suspect.into() } else { due.left };
        most.min(allowed.unwrap_or(usize::MAX))
    }

    /// In a test's runtime, no task has one.
    fn rate_of(&self, due: &Due) -> Option<&Limiter> {
        due.options.rate.and_then(|_| self.limiters.get(due.options.name))
    }

    pub fn claimable(&self, admits_a_suspect: bool) -> Vec<Claimable> {
        let now = self.now();
        let claimable = |due: &Due| {
            let (queue, priority, has_a_rate) =
                (due.queue, due.lane.priority, self.rate_of(due).is_some());
            let tasks = self.available(due, admits_a_suspect, now);
            (tasks > 0).then_some(Claimable { queue, priority, tasks, has_a_rate })
        };
        self.lanes.iter().filter_map(claimable).collect()
    }

    /// How long it is until a rate lets another task start.
    pub fn wait(&self) -> Option<Duration> {
        let now = self.now();
        self.limiters.values().filter_map(|limiter| limiter.wait(now)).min()
    }

    pub fn share_out(&mut self, queue: usize, room: Room) -> Choice {
        let now = self.now();
        let turn = |due: &Due| self.served.get(due.options.name).copied();
        let mut wanting: Vec<_> = (self.lanes.iter().filter(|due| due.queue == queue))
            .map(|due| (due, self.available(due, room.admits_a_suspect, now)))
            .filter(|&(due, tasks)| tasks > 0 && (room.seats > 0 || self.rate_of(due).is_some()))
            .collect();
        let rank = |due: &Due| Reverse((due.is_suspect(), due.lane.priority));
        wanting.sort_by_key(|(due, _)| {
            (rank(due), due.is_suspect().then_some(due.lane.crashes), turn(due))
        });

        // One take has the suspect, and one has a name's cell.
        let suspects = wanting.iter().take_while(|(due, _)| due.is_suspect()).count();
        wanting.drain(suspects.min(1)..suspects);
        let mut limited = Vec::new();
        wanting.retain(|(due, _)| {
            let is_first = !limited.contains(&due.options.name);
            limited.extend(due.options.is_limited().then_some(due.options.name));
            is_first
        });

        let (mut seats, mut workers) = (room.seats.min(CLAIM_TASKS), room.free_workers);
        let (mut soon_free, mut chosen, mut with_a_rate) = (room.soon_free, Vec::new(), 0);
        for equals in wanting.chunk_by(|one, next| rank(one.0) == rank(next.0)) {
            let mut limits = vec![0; equals.len()];
            // First an equal share each, and then what some had no use for.
            for is_fair in [true, false] {
                for (index, &(due, tasks)) in equals.iter().enumerate() {
                    let share = if is_fair { seats.div_ceil(equals.len() - index) } else { seats };
                    let wanted = tasks - limits[index];
                    let more = match self.rate_of(due) {
                        Some(limiter) => {
                            // A start that is missed is lost, which only a high rate can afford.
                            let at_risk = if limiter.has_a_burst() { soon_free } else { 0 };
                            let more =
                                wanted.min(share.max(1)).min(workers.saturating_add(at_risk));
                            soon_free -= more.saturating_sub(workers);
                            with_a_rate += more;
                            more
                        }
                        _ => wanted.min(share),
                    };
                    limits[index] += more;
                    (seats, workers) = (seats.saturating_sub(more), workers.saturating_sub(more));
                }
            }
            chosen.extend(equals.iter().zip(limits).filter(|it| it.1 > 0).map(|(it, n)| (it.0, n)));
        }

        let take = |(due, limit): (&Due, usize)| {
            let guard = self.limiters.get_mut(due.options.name).map(|it| it.take(limit, now));
            Take { guard, due_from: due.head, ..Take::new(due.lane.clone(), limit) }
        };
        Choice { takes: chosen.into_iter().map(take).collect(), with_a_rate }
    }

    /// For a claim that took long: dates its starts from now.
    pub fn restamp(&mut self, take: &Take) -> Option<CellSwap> {
        let (now, due) = (self.now(), self.lanes.iter().find(|due| due.lane == take.lane)?);
        self.limiters.get_mut(due.options.name)?.restamp(now)
    }

    /// Returns whether the next claim needs a new survey.
    pub fn count_down(&mut self, queue: usize, takes: &[Take], haul: &Haul) -> bool {
        let (mut lost_a_race, mut highest_emptied) = (false, None);
        for (take, &got) in takes.iter().zip(&haul.tasks) {
            let Some(due) = self.lanes.iter_mut().find(|due| due.lane == take.lane) else {
                continue;
            };
            let ran_out = got < take.limit && !haul.was_cut_short;
            due.left = if ran_out { 0 } else { due.left.saturating_sub(got) };
            lost_a_race |= take.guard.is_some() && got < take.limit;
            highest_emptied = highest_emptied.max((due.left == 0).then_some(due.lane.priority));
            if got > 0 {
                self.turns += 1;
                self.served.insert(due.options.name, self.turns);
            }
        }
        self.lanes.retain(|due| due.left > 0);
        // More may have come since the survey, and must not be passed over for a lower priority.
        let has_a_match = |priority| {
            let plain =
                self.lanes.iter().filter(|due| due.queue == queue && !due.options.is_limited());
            plain.map(|due| due.lane.priority).max() >= Some(priority)
        };
        lost_a_race || highest_emptied.is_some_and(|priority| !has_a_match(priority))
    }
}
