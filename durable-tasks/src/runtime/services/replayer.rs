//! Claims stored tasks the moment that they are due and the pool has room.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{DEAD_LETTER_NOTE, POLL, is_open};
use crate::chain::Tier;
use crate::lifecycle::SUSPECT_AFTER;
use crate::record::{Name, Record};
use crate::runtime::hold::Job;
use crate::runtime::node::Node;
use crate::runtime::pool::{Books, Seat};
use crate::store::{Claim, Lane, LaneSurvey, Outcome, StoreError, Take, Write};

const CLAIM_TASKS: usize = 1000;
/// After a claim that got nothing, as when other nodes were quicker.
const EMPTY_CLAIM_PAUSE: Duration = Duration::from_millis(5);
/// Bounds the memory for names that have been warned of.
const MAX_UNKNOWN_NAMES: usize = 1000;
/// Stands for a count that the survey stopped short of. It never runs down to zero.
const ENDLESS: usize = 1 << 30;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    let mut replayer = Replayer {
        node: &node,
        tier: &tier,
        due: Vec::new(),
        turn: 0,
        next_survey: Instant::now(),
        unknown_names: HashSet::new(),
    };
    while is_open(&node) {
        let failed = |error: StoreError| tracing::debug!(%error, "replay is put off");
        if tier.health.is_down() || replayer.step().await.map_err(failed).is_err() {
            // Newcomers must not wait behind a backlog that can't be reached.
            replayer.due.clear();
            node.pool.set_backlog(tier.position, 0, node.pool.spills_landed(tier.position));
            tokio::time::sleep(POLL).await;
            replayer.next_survey = Instant::now();
        }
    }
}

struct Replayer<'a> {
    node: &'a Arc<Node>,
    tier: &'a Arc<Tier>,
    /// The lanes that had due tasks at the last survey, with how many each should still have.
    due: Vec<(Lane, usize)>,
    /// Goes round the lanes, so that each is first as often as any other.
    turn: usize,
    next_survey: Instant,
    unknown_names: HashSet<Name>,
}

impl Replayer<'_> {
    async fn step(&mut self) -> Result<(), StoreError> {
        if Instant::now() >= self.next_survey {
            self.survey().await?;
        }
        let wanted = self.claimable();
        let suspect = self.next_suspect();
        let at_once = if suspect.is_some() { 1 } else { wanted.min(CLAIM_TASKS) };
        if let Some(seat) = self.node.pool.reserve_for_replay(self.tier.position, at_once) {
            let takes = match suspect {
                Some(lane) => vec![Take { lane, limit: 1, guard: None }],
                None => self.share_out(seat.tasks()),
            };
            return self.claim(seat, takes).await;
        }

        let tier = self.tier;
        tokio::select! {
            () = self.node.pool.room_freed[tier.position].notified() => {}
            () = tokio::time::sleep_until(self.next_survey.into()) => {}
            () = tier.stored_due.notified(), if wanted == 0 => self.next_survey = Instant::now(),
            () = tier.changed(), if wanted == 0 => self.next_survey = Instant::now(),
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<(), StoreError> {
        let spills_seen = self.node.pool.spills_landed(self.tier.position);
        let survey = self.tier.survey().await?;
        let mut wait = POLL;
        self.due.clear();
        for LaneSurvey { lane, first_due, due } in survey.lanes {
            if lane.name == DEAD_LETTER_NOTE {
                if due > 0 {
                    self.node.dead_letters.due.notify_one();
                }
            } else if self.node.registry.get(&lane.name).is_none() {
                self.warn_of_unknown(lane.name, due);
            } else if due > 0 {
                self.due.push((lane, if due < LaneSurvey::MANY { due } else { ENDLESS }));
            } else if first_due > survey.now {
                wait = wait.min(first_due.since(survey.now));
            }
        }
        self.due.sort();
        self.next_survey = Instant::now() + wait;
        self.node.pool.set_backlog(self.tier.position, self.claimable(), spills_seen);
        Ok(())
    }

    fn warn_of_unknown(&mut self, name: Name, due: usize) {
        let is_new = due > 0 && !self.unknown_names.contains(&name);
        if is_new && self.unknown_names.len() < MAX_UNKNOWN_NAMES {
            tracing::warn!(
                task = &*name,
                "tasks are due under a name that this program lacks, and will wait for a node that \
                 has it; if it is in another crate, link that with `use that_crate as _;`"
            );
            self.unknown_names.insert(name);
        }
    }

    fn ordinary(&self) -> impl Iterator<Item = &(Lane, usize)> + Clone {
        self.due.iter().filter(|(lane, _)| lane.crashes < SUSPECT_AFTER)
    }

    /// A node holds one suspect at a time, so that a crash counts against no second one.
    fn next_suspect(&self) -> Option<Lane> {
        let suspects = self.due.iter().filter(|(lane, _)| lane.crashes >= SUSPECT_AFTER);
        let (lane, _) = suspects.min_by_key(|(lane, _)| lane.crashes)?;
        (!self.node.pool.read(Books::has_a_suspect)).then(|| lane.clone())
    }

    fn claimable(&self) -> usize {
        let suspect = usize::from(self.next_suspect().is_some());
        self.ordinary().fold(suspect, |sum, (_, due)| sum.saturating_add(*due))
    }

    /// Divides the room among the lanes, so that no name starves another.
    fn share_out(&mut self, mut room: usize) -> Vec<Take> {
        let lanes = self.ordinary().count();
        let mut takes = Vec::new();
        let in_turn = self.ordinary().cycle().skip(self.turn % lanes.max(1)).take(lanes);
        for (served, (lane, due)) in in_turn.enumerate() {
            let limit = room.div_ceil(lanes - served).min(*due);
            if limit > 0 {
                room -= limit;
                takes.push(Take { lane: lane.clone(), limit, guard: None });
            }
        }
        // Past all that were served; by one if that was all, as the byte limit favours the first.
        self.turn = self.turn.wrapping_add(if takes.len() < lanes { takes.len() } else { 1 });
        takes
    }

    async fn claim(&mut self, seat: Seat, takes: Vec<Take>) -> Result<(), StoreError> {
        let (node, tier) = (self.node, self.tier);
        let asked_at = Instant::now();
        let max_bytes = tier.budget.bytes();
        let claim = Claim {
            takes: takes.clone(),
            max_bytes,
            lease: node.new_lease(),
            ahead_of_time: false,
        };
        let records = match tier.committer.request(Write::Claim(claim), 0).await?.outcome {
            Outcome::Claimed(records) => records,
            _ => Vec::new(),
        };
        self.count_down(&takes, &records, max_bytes);

        let claimed = records.len();
        let job = |record: Record| {
            let entry = node.registry.get(&record.name)?;
            Some(Job::claimed(record, entry, tier, asked_at))
        };
        let jobs: Vec<_> = records.into_iter().filter_map(job).collect();
        node.carry_out(seat.fill(jobs));

        let left = self.claimable();
        node.pool.set_backlog(tier.position, left, 0);
        if left == 0 {
            self.next_survey = asked_at;
        }
        match claimed {
            0 => tokio::time::sleep(EMPTY_CLAIM_PAUSE).await,
            tasks => tracing::debug!(tasks, "replaying stored tasks"),
        }
        Ok(())
    }

    fn count_down(&mut self, takes: &[Take], records: &[Record], max_bytes: usize) {
        let cut_short = records.iter().map(|it| it.payload_len).sum::<usize>() >= max_bytes;
        let mut rest = records;
        for Take { lane, limit, .. } in takes {
            let got = rest.iter().take_while(|record| lane.holds(record)).count();
            rest = &rest[got..];
            if let Ok(index) = self.due.binary_search_by(|(other, _)| other.cmp(lane)) {
                let due = &mut self.due[index].1;
                *due = if got < *limit && !cut_short { 0 } else { due.saturating_sub(got) };
            }
        }
        self.due.retain(|&(_, due)| due > 0);
    }
}
