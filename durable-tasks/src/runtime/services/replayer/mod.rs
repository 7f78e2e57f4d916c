//! Claims stored tasks the moment that they are due and the pool has room.

mod plan;
mod window;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use self::plan::Plan;
pub(crate) use self::window::Window;
use super::{EMPTY_CLAIM_PAUSE, POLL, is_open};
use crate::chain::Tier;
use crate::record::{DEAD_LETTER_NOTE, Name};
use crate::registry;
use crate::runtime::claim::Duty;
use crate::runtime::node::Node;
use crate::runtime::pool::{Choice, Claimable, Room, Seat};
use crate::store::{StoreError, Take, Write};

/// After a longer wait for room, another node may have stored something more urgent.
const FRESH_FOR: Duration = Duration::from_millis(20);
/// Until a priority has been seen, a wait must also be this many times as long as a survey takes.
const SURVEYS_WORTH: u32 = 100;
/// A claim that takes longer has moved its starts too close to those that a rate allows next.
const SLOW_CLAIM: Duration = Duration::from_millis(50);
/// Bounds the memory for names that have been warned of.
const MAX_UNKNOWN_NAMES: usize = 1000;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    let mut replayer = Replayer {
        node: &node,
        tier: &tier,
        plan: Plan::default(),
        claimable: Vec::new(),
        last_queue: 0,
        last_call: Instant::now(),
        fresh_for: FRESH_FOR,
        has_seen_a_priority: registry::entries().iter().any(|it| it.options().priority != 0),
        next_survey: Instant::now(),
        unknown_names: HashSet::new(),
    };
    while is_open(&node) {
        let failed = |error: StoreError| tracing::debug!(%error, "replay is put off");
        if tier.health.is_down() || replayer.step().await.map_err(failed).is_err() {
            // Newcomers must not wait behind a backlog that can't be reached.
            node.pool.begin_survey(tier.position);
            node.carry_out(node.pool.set_backlog(tier.position, &[]));
            tokio::time::sleep(POLL).await;
            replayer.next_survey = Instant::now();
        }
    }
}

struct Replayer<'a> {
    node: &'a Arc<Node>,
    tier: &'a Arc<Tier>,
    plan: Plan,
    /// As the pool was last told.
    claimable: Vec<Claimable>,
    last_queue: usize,
    last_call: Instant,
    fresh_for: Duration,
    has_seen_a_priority: bool,
    next_survey: Instant,
    unknown_names: HashSet<Name>,
}

impl Replayer<'_> {
    async fn step(&mut self) -> Result<(), StoreError> {
        let (pool, tier) = (&self.node.pool, self.tier);
        if tier.has_news.swap(false, Ordering::AcqRel) || Instant::now() >= self.next_survey {
            self.survey().await?;
        }
        let (queues, is_fresh) = (pool.queues.len(), self.last_call.elapsed() < self.fresh_for);
        let next_start = self.plan.wait().map(|wait| Instant::now() + wait);
        self.tell_pool(false);
        let mut has_an_idle_queue = false;
        for queue in (1..=queues).map(|step| (self.last_queue + step) % queues) {
            if self.claimable.iter().all(|it| it.queue != queue) {
                has_an_idle_queue = true;
                continue;
            }
            let mut has_room = false;
            let choose = |room: Room| {
                has_room = true;
                if is_fresh { self.plan.share_out(queue, room) } else { Choice::default() }
            };
            if let Some((seat, takes)) = pool.reserve_for_replay(tier.position, queue, choose) {
                return self.claim(seat, takes).await;
            }
            if has_room && !is_fresh {
                return self.survey().await;
            }
        }

        self.tell_pool(false);
        let wake_at = next_start.map_or(self.next_survey, |at| at.min(self.next_survey));
        tokio::select! {
            () = pool.room_freed[tier.position].notified() => {}
            () = tokio::time::sleep_until(wake_at.into()) => {}
            () = tier.stored_due.notified(), if has_an_idle_queue => self.next_survey = Instant::now(),
            () = tier.changed(), if has_an_idle_queue => self.next_survey = Instant::now(),
        }
        Ok(())
    }

    /// Telling the pool wakes this replayer, so it is told only of changes, or after a call.
    fn tell_pool(&mut self, in_any_case: bool) {
        let claimable = self.plan.claimable(!self.node.pool.read(|books| books.has_a_suspect()));
        if in_any_case || claimable != self.claimable {
            self.node.carry_out(self.node.pool.set_backlog(self.tier.position, &claimable));
            self.claimable = claimable;
        }
    }

    async fn survey(&mut self) -> Result<(), StoreError> {
        let (node, tier) = (self.node, self.tier);
        node.pool.begin_survey(tier.position);
        let asked_at = Instant::now();
        let mut survey = node.survey(tier).await?;
        self.has_seen_a_priority |= survey.lanes.iter().any(|it| it.lane.priority != 0);
        let worth = if self.has_seen_a_priority { 0 } else { SURVEYS_WORTH };
        self.fresh_for = FRESH_FOR.max(asked_at.elapsed() * worth);
        let window = &node.replay_windows[tier.position];
        window.advance(survey.now);
        self.plan.start_over(survey.now);

        let (mut wait, mut has_a_backlog, mut unprepared) = (POLL, false, 0_usize);
        for found in std::mem::take(&mut survey.lanes) {
            match node.duty(tier, &found.lane) {
                Duty::Prepare(_) => {
                    unprepared = unprepared.saturating_add(plan::due_tasks(&found));
                    node.unprepared_seen[tier.position].notify_one();
                }
                Duty::Run { .. } if found.due == 0 => {
                    wait =
                        wait.min(found.first_due.since(survey.now).max(Duration::from_millis(1)));
                }
                Duty::Run { entry, queue } if window.admits(entry.options(), found.first_due) => {
                    let options = entry.options();
                    has_a_backlog |= !options.waits_its_turn();
                    self.plan.add(found, options, queue, node.limiter(options, &survey));
                }
                _ if found.due == 0 => {}
                _ if found.lane.name == DEAD_LETTER_NOTE => node.dead_letters.due.notify_one(),
                _ if node.registry.get(&found.lane.name).is_none() => self.warn_of(found.lane.name),
                _ => {}
            }
        }
        node.pool.unprepared[tier.position].store(unprepared, Ordering::Relaxed);
        if !has_a_backlog {
            window.close();
        }
        self.last_call = Instant::now();
        self.next_survey = self.last_call + wait;
        self.tell_pool(true);
        Ok(())
    }

    fn warn_of(&mut self, unknown: Name) {
        if !self.unknown_names.contains(&unknown) && self.unknown_names.len() < MAX_UNKNOWN_NAMES {
            tracing::warn!(
                task = &*unknown,
                "tasks are due under a name that this program lacks, and will wait for a node that \
                 has it; if it is in another crate, link that with `use that_crate as _;`"
            );
            self.unknown_names.insert(unknown);
        }
    }

    async fn claim(&mut self, seat: Seat, takes: Vec<Take>) -> Result<(), StoreError> {
        self.last_queue = seat.queue;
        let asked_at = Instant::now();
        let haul = self.node.claim(self.tier, seat, &takes).await?;
        if asked_at.elapsed() > SLOW_CLAIM {
            let started = takes.iter().zip(&haul.catches).filter(|(_, catch)| catch.tasks > 0);
            for swap in Vec::from_iter(started.filter_map(|(take, _)| self.plan.restamp(take))) {
                let _ = self.tier.committer.request(Write::Cell(swap), 0).await;
            }
        }
        self.last_call = Instant::now();
        if self.plan.count_down(self.last_queue, &takes, &haul) {
            self.next_survey = self.last_call;
        }
        self.tell_pool(true);
        match haul.tasks() {
            0 => tokio::time::sleep(EMPTY_CLAIM_PAUSE).await,
            tasks => tracing::debug!(tasks, "replaying stored tasks"),
        }
        Ok(())
    }
}
