//! Which lanes get the room that there is: by priority, and within one, each name in its turn.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::flow::Limiter;
use crate::lifecycle::SUSPECT_AFTER;
use crate::record::Timestamp;
use crate::runtime::claim::{Catch, Haul};
use crate::runtime::pool::{Choice, Claimable, Room};
use crate::store::{CellSwap, Lane, LaneSurvey, Take};
use crate::task::Options;

const CLAIM_TASKS: usize = 1000;
/// A store pays for each lane of a claim, so a large claim is cut into about this many shares at most.
/// The names that get none are first in the next.
const CLAIM_SHARES: usize = 50;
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
    /// The due time that the claims have come to. A task that is put back before that waits for the
    /// next survey.
    head: Timestamp,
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
        let (left, head) = (due_tasks(&found), found.first_due);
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
            // A name may have several lanes, as after a crash, and its oldest task goes first.
            let age = (due.head, Reverse(due.lane.crashes));
            (rank(due), due.is_suspect().then_some(due.lane.crashes), turn(due), age)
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
        let least_share = seats / CLAIM_SHARES;
        // A rate needs only a free worker. But in a large claim, one task would use up its turn.
        let without_a_seat = usize::from(least_share == 0);
        for equals in wanting.chunk_by(|one, next| rank(one.0) == rank(next.0)) {
            let mut limits = vec![0; equals.len()];
            // First an equal share each, and then what some had no use for.
            for is_fair in [true, false] {
                for (index, &(due, tasks)) in equals.iter().enumerate() {
                    let fair_share = seats.div_ceil(equals.len() - index).max(least_share);
                    let share = if is_fair { fair_share.min(seats) } else { seats };
                    let wanted = tasks - limits[index];
                    let more = match self.rate_of(due) {
                        Some(limiter) => {
                            // A start that is missed is lost, which only a high rate can afford.
                            let at_risk = if limiter.has_a_burst() { soon_free } else { 0 };
                            let startable = workers.saturating_add(at_risk);
                            let more = wanted.min(share.max(without_a_seat)).min(startable);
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
            // A time before 1970 is read as 1970, so that is no lower bound.
            let due_from = Some(due.head).filter(|&it| it > Timestamp::default());
            Take { guard, due_from, ..Take::new(due.lane.clone(), limit) }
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
        for (take, &Catch { tasks: got, last_due }) in takes.iter().zip(&haul.catches) {
            let Some(due) = self.lanes.iter_mut().find(|due| due.lane == take.lane) else {
                continue;
            };
            let ran_out = got < take.limit && !haul.was_cut_short;
            due.left = if ran_out { 0 } else { due.left.saturating_sub(got) };
            due.head = last_due.unwrap_or(due.head);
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

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::lifecycle::tests::options;
    use crate::store::Survey;

    const ROOM: Room =
        Room { seats: 1000, free_workers: 0, soon_free: 1000, admits_a_suspect: true };

    fn add_long(plan: &mut Plan, lane: Lane, first_due: Timestamp, options: Options) {
        let survey = Survey::default();
        let name = lane.name.to_string().leak();
        let options = Box::leak(Box::new(Options { name, ..options }));
        let found = LaneSurvey { lane, first_due, due: LaneSurvey::MANY };
        plan.add(found, options, 0, Limiter::read(options, &survey));
    }

    fn plan_of(names: usize, first_due: Timestamp) -> Plan {
        let mut plan = Plan::default();
        for number in 0..names {
            add_long(&mut plan, Lane::new(format!("name {number}")), first_due, options(1));
        }
        plan
    }

    /// Every take gets all that it asks for.
    fn claim(plan: &mut Plan, last_due: Timestamp) -> Vec<Take> {
        let takes = plan.share_out(0, ROOM).takes;
        let catch = |take: &Take| Catch { tasks: take.limit, last_due: Some(last_due) };
        let haul = Haul { catches: takes.iter().map(catch).collect(), was_cut_short: false };
        assert_eq!(haul.tasks(), ROOM.seats);
        plan.count_down(0, &takes, &haul);
        takes
    }

    #[test]
    fn among_many_names_none_has_a_second_turn_before_all_have_had_one() {
        let mut plan = plan_of(CLAIM_SHARES * 4 - 1, Timestamp::default());
        let rate = Some((1_000_000, Duration::from_secs(1)));
        add_long(
            &mut plan,
            Lane::new("rated"),
            Timestamp::default(),
            Options { rate, ..options(1) },
        );
        for _ in 0..3 {
            let takes = [(); 4].map(|()| claim(&mut plan, Timestamp::default())).concat();
            let lanes: HashSet<_> = takes.iter().map(|take| &take.lane.name).collect();
            assert_eq!([takes.len(), lanes.len()], [CLAIM_SHARES * 4; 2]);
        }
    }

    #[test]
    fn the_one_seat_goes_to_the_lane_with_a_names_oldest_task() {
        for (first_dues, chosen) in [([9, 5], 1), ([5, 9], 0), ([5, 5], 1)] {
            let mut plan = Plan::default();
            for (crashes, first_due) in (0..).zip(first_dues.map(Timestamp::from_millis)) {
                add_long(&mut plan, Lane { crashes, ..Lane::new("a") }, first_due, options(1));
            }
            let takes = plan.share_out(0, Room { seats: 1, ..ROOM }).takes;
            assert_eq!(Vec::from_iter(takes.iter().map(|take| take.lane.crashes)), [chosen]);
        }
    }

    #[test]
    fn a_claim_begins_where_the_last_ended_but_never_at_the_epoch() {
        let at = Timestamp::from_millis;
        let mut plan = plan_of(1, at(0));
        let starts = [0, 7, 9, 9].map(|last_due| claim(&mut plan, at(last_due))[0].due_from);
        assert_eq!(starts, [None, None, Some(at(7)), Some(at(9))]);
    }
}
