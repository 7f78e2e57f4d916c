//! Which stored tasks are this node's to run, and taking them into the pool.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::hold::Arrival;
use super::node::Node;
use super::pool::Seat;
use super::services::preparer;
use crate::chain::Tier;
use crate::flow::Limiter;
use crate::record::{Record, Timestamp, Turn};
use crate::registry::Entry;
use crate::store::{Claim, Lane, StoreError, Survey, Take};
use crate::task::Options;

/// What a node has to do with the tasks of a lane.
pub(super) enum Duty {
    Run { entry: &'static Entry, queue: usize },
    Prepare(&'static Entry),
    None,
}

/// What came of a claim.
pub(super) struct Haul {
    /// One for each take.
    pub catches: Vec<Catch>,
    /// It reached its limit of bytes, so a take that gave too few may have more.
    pub was_cut_short: bool,
}

pub(super) struct Catch {
    pub tasks: usize,
    pub last_due: Option<Timestamp>,
}

impl Haul {
    pub fn tasks(&self) -> usize {
        self.catches.iter().map(|catch| catch.tasks).sum()
    }
}

impl Node {
    pub(super) fn duty(&self, tier: &Tier, lane: &Lane) -> Duty {
        let Some(entry) = self.registry.get(&lane.name) else { return Duty::None };
        let options = entry.options();
        let is_held =
            self.rehearsal.as_ref().is_some_and(|it| !it.is_draining.load(Ordering::Acquire));
        // Only the first store can judge keys and limits.
        if tier.position > 0 && (options.key_rule.is_some() || options.is_limited()) {
            Duty::None
        } else if lane.unprepared && options.needs_preparing() {
            Duty::Prepare(entry)
        } else if self.pauses.covers(options) || is_held {
            Duty::None
        } else {
            self.pool
                .queue_named(options.queue)
                .map_or(Duty::None, |queue| Duty::Run { entry, queue })
        }
    }

    /// A test's runtime has no limits.
    pub(super) fn limiter(&self, options: &Options, survey: &Survey) -> Option<Limiter> {
        Limiter::read(options, survey).filter(|_| self.rehearsal.is_none())
    }

    pub(super) async fn claim(
        self: &Arc<Self>,
        tier: &Arc<Tier>,
        seat: Seat,
        takes: &[Take],
    ) -> Result<Haul, StoreError> {
        let (asked_at, max_bytes) = (Instant::now(), tier.budget.bytes());
        let claim = Claim { takes: takes.into(), max_bytes, lease: self.new_lease(), due_by: None };
        let mut records = tier.committer.claim(claim).await?;
        let mut rest = &records[..];
        let count = |take: &Take| {
            let tasks = rest.iter().take_while(|record| take.lane.holds(record)).count();
            let last_due = rest[..tasks].last().map(|record| record.due_at);
            rest = &rest[tasks..];
            Catch { tasks, last_due }
        };
        let was_cut_short = records.iter().map(Record::size).sum::<usize>() >= max_bytes;
        let haul = Haul { catches: takes.iter().map(count).collect(), was_cut_short };

        // Stored before its name had the rule, or set to run again by hand.
        let lacks_its_slot = |record: &mut Record| {
            let has_a_rule = |entry: &Entry| entry.options().key_rule.is_some();
            record.turn == Turn::NoSlot && self.registry.get(&record.name).is_some_and(has_a_rule)
        };
        let strays = Vec::from_iter(records.extract_if(.., lacks_its_slot));
        if !strays.is_empty() {
            records.extend(preparer::put_in_slots(self, tier, strays).await);
        }

        let queue = seat.queue;
        let job = |record: Record| {
            let entry = self.registry.get(&record.name)?;
            self.events.of(&record.name).replayed.add(1);
            Some(Arrival::claimed(record, entry, tier, asked_at).into_job(queue, None))
        };
        let jobs = Vec::from_iter(records.into_iter().filter_map(job));
        self.carry_out(seat.fill(jobs));
        Ok(haul)
    }
}
