//! The committer's loop: sends each batch, and answers, resends or fails its writes.
//!
//! A deadline counts only the time in which the store has given no answer at all, so a store that
//! is busy slows its callers and a store that is silent fails them. Each track keeps its own, so
//! that a store which answers only the other can't hold a caller forever.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Tier;
use super::committer::{Committer, Landed};
use super::queue::{Entry, Ticket, Track, Waiter};
use super::rounds::Rounds;
use crate::record::Record;
use crate::store::{Outcome, StoreError, StoreErrorKind, Write};
use crate::sync::lock;

const LONGEST_GATHERING: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const RESEND_REFUSED_AFTER: Duration = Duration::from_millis(100);

impl Tier {
    /// The committer's service. It never returns.
    pub async fn commit_forever(&self) {
        let (rounds, answers) = (Rounds::default(), [Mutex::default(), Mutex::default()]);
        let [one, other] = &answers;
        if self.takes_two_commits {
            tokio::join!(
                self.send_forever(Track::Intake, &rounds, [one, other]),
                self.send_forever(Track::Upkeep, &rounds, [other, one]),
            );
        } else {
            self.send_forever(Track::Everything, &rounds, [one, other]).await;
        }
    }

    async fn send_forever(&self, track: Track, rounds: &Rounds, [own, other]: [&Answered; 2]) {
        let mut sender = Sender {
            tier: self,
            committer: &self.committer,
            track,
            rounds,
            answered: own,
            other_answered: other,
            last_ended: Instant::now(),
            last_answer: Instant::now(),
            last_error: None,
            timed_out: false,
            pause: Duration::ZERO,
            refused: Vec::new(),
            refused_at: Instant::now(),
        };
        loop {
            let (writes, tickets) = sender.next_batch().await;
            sender.commit(writes.into(), tickets).await;
        }
    }

    /// A store that is too full for a batch gets it again without its inserts. Otherwise a stream of
    /// submits would keep out the renewals, the ends of runs, and the prunes that make room.
    async fn commit_what_fits(&self, writes: &Arc<[Write]>) -> Result<Vec<Outcome>, StoreError> {
        let full = match self.commit(writes).await {
            Err(error) if error.kind() == StoreErrorKind::Full => error,
            other => return other,
        };
        let rest = Arc::<[_]>::from_iter(writes.iter().filter(|it| !is_insert(it)).cloned());
        if full.may_have_landed() || rest.is_empty() || rest.len() == writes.len() {
            return Err(full);
        }
        let mut of_the_rest = self.commit(&rest).await?.into_iter();
        let outcome = |write| match is_insert(write) {
            true => Some(Outcome::Refused(full.clone())),
            false => of_the_rest.next(),
        };
        Ok(writes.iter().filter_map(outcome).collect())
    }
}

/// From when to when a track's latest answered commit lasted.
type Answered = Mutex<Option<Range<Instant>>>;

struct Sender<'a> {
    tier: &'a Tier,
    committer: &'a Committer,
    track: Track,
    rounds: &'a Rounds,
    answered: &'a Answered,
    other_answered: &'a Answered,
    /// Of this track's latest commit, answered or not.
    last_ended: Instant,
    last_answer: Instant,
    /// Why the latest commit failed, if it did.
    last_error: Option<StoreError>,
    timed_out: bool,
    pause: Duration,
    /// Writes that were refused, as by a full store or for a locked row, and are to be sent again.
    /// They rest here, so that they don't hold up the others.
    refused: Vec<Entry>,
    refused_at: Instant,
}

impl Sender<'_> {
    async fn next_batch(&mut self) -> (Vec<Write>, Vec<Ticket>) {
        loop {
            if self.track == Track::Upkeep {
                self.rounds.turn_for_upkeep().await;
            }
            let resend_at = self.refused_at + RESEND_REFUSED_AFTER;
            let arrival = self.committer.arrived.notified();
            let batch = {
                let mut shared = lock(&self.committer.shared);
                if !self.refused.is_empty() && Instant::now() >= resend_at {
                    shared.queue.put_back(std::mem::take(&mut self.refused));
                }
                // These would overtake a resting write in its line.
                let lines: HashSet<_> = self.refused.iter().filter_map(|it| it.0.line()).collect();
                if !lines.is_empty() {
                    let is_behind =
                        |(write, _): &Entry| write.line().is_some_and(|it| lines.contains(it));
                    let behind = shared.queue.remove_if(self.track, is_behind);
                    self.refused.extend(behind);
                }
                shared.queue.take_batch(self.track, self.tier.budget.bytes())
            };
            if !batch.0.is_empty() {
                return batch;
            }
            self.end_round().await;
            tokio::select! {
                () = arrival => {}
                () = tokio::time::sleep_until(resend_at.into()), if !self.refused.is_empty() => {}
            }
            // While this track was idle, the other has kept in touch.
            if let Some(other) =
                lock(self.other_answered).clone().filter(|it| it.end > self.last_ended)
            {
                (self.last_answer, self.last_error, self.timed_out) = (other.end, None, false);
            }
        }
    }

    async fn end_round(&mut self) {
        if self.track == Track::Intake {
            self.rounds.end().await;
        }
    }

    async fn commit(&mut self, writes: Arc<[Write]>, mut tickets: Vec<Ticket>) {
        let sent_at = Instant::now();
        let tick = (self.tier.timeout / 20).clamp(Duration::from_millis(1), LONGEST_PAUSE / 4);
        let weight: usize = tickets.iter().map(|ticket| ticket.weight).sum();
        // A large write that must land could otherwise time out forever, and keep all others out.
        let timeout = self.tier.budget.time_for(if self.timed_out { weight } else { 0 });
        let committing = self.tier.commit_what_fits(&writes);
        let mut sending = Box::pin(self.tier.call_within(timeout.saturating_mul(2), committing));
        let mut started = sent_at;
        let result = loop {
            let answer = tokio::time::timeout(
                tick.min(timeout.saturating_sub(started.elapsed())),
                &mut sending,
            )
            .await;
            // It may have had to wait for the other track's commit, if that came first.
            if let Some(other) =
                lock(self.other_answered).clone().filter(|it| it.contains(&sent_at))
            {
                (started, self.last_answer) = (other.end, other.end);
            }
            match answer {
                Ok(result) => break result,
                Err(_) if started.elapsed() < timeout => {
                    self.fail_overdue(Duration::ZERO, &mut tickets)
                }
                Err(_) => {
                    break Err(StoreError::silent(timeout)
                        .in_doubt(true)
                        .of_store(self.tier.label()));
                }
            }
        };
        drop(sending);

        self.last_ended = Instant::now();
        let took = self.last_ended - started;
        if result.is_ok() {
            *lock(self.answered) = Some(sent_at..self.last_ended);
        }
        self.end_round().await;
        self.timed_out = result.is_err() && took >= self.tier.timeout;
        match &result {
            Ok(outcomes) => self.tier.budget.note(weight + claimed_bytes(outcomes), took),
            Err(_) if self.timed_out => {
                self.tier.budget.note(weight + claimable_bytes(&writes), took)
            }
            Err(_) => {}
        }
        // A store with no room for new tasks may still renew leases, and so show which nodes are dead.
        let is_full = result.as_ref().is_err_and(|error| error.kind() == StoreErrorKind::Full);
        if !(is_full && writes.iter().all(is_insert)) {
            self.tier.health.note_write(result.as_ref().err());
        }
        match result {
            Ok(outcomes) => {
                self.deliver(&writes, tickets, outcomes, self.last_ended - sent_at).await
            }
            Err(error) => self.resend(&writes, tickets, error, took).await,
        }
    }

    async fn deliver(
        &mut self,
        writes: &[Write],
        mut tickets: Vec<Ticket>,
        mut outcomes: Vec<Outcome>,
        took: Duration,
    ) {
        (self.last_answer, self.last_error, self.pause) = (Instant::now(), None, Duration::ZERO);
        self.tier.commit_time.time(took);
        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Inserted { .. })) {
            self.tier.health.note_insert();
        }
        let released = tickets.iter().filter(|ticket| ticket.is_a_callers()).count();
        let lands = |(write, outcome): &(&Write, &Outcome)| {
            matches!(write, Write::Insert(_) | Write::Set(_))
                && !matches!(outcome, Outcome::Refused(_))
        };
        let expected = {
            let mut shared = lock(&self.committer.shared);
            shared.task_writes_landed += writes.iter().zip(&outcomes).filter(lands).count() as u64;
            released + shared.queue.callers(self.track)
        };

        // The callers come last in a batch. Told first, they get on while the rest is dealt with.
        let first_caller = tickets.len() - released;
        let callers = (writes[first_caller..].iter())
            .zip(tickets.split_off(first_caller))
            .zip(outcomes.split_off(first_caller));
        for ((write, mut ticket), outcome) in
            callers.chain(writes.iter().zip(tickets).zip(outcomes))
        {
            let Outcome::Refused(error) = outcome else {
                ticket.answer(Ok(Landed { outcome, resent: ticket.in_doubt }));
                continue;
            };
            ticket.in_doubt |= error.may_have_landed();
            let error = error.of_store(self.tier.label());
            if error.kind() == StoreErrorKind::Full {
                self.tier.health.note_full(&error);
            }
            if !self.may_yet_land(write, &ticket, &error) {
                ticket.fail(&error);
            } else {
                if self.refused.is_empty() {
                    self.refused_at = Instant::now();
                }
                self.refused.push((write.clone(), ticket));
            }
        }

        let callers = if released > 0 && expected > 1 { expected } else { 0 };
        if callers == 0 && self.track == Track::Upkeep {
            return;
        }
        if callers > 0 && self.track == Track::Intake {
            self.rounds.begin();
        }
        self.committer.gather(self.track, callers, (took / 2).min(LONGEST_GATHERING)).await;
    }

    fn may_yet_land(&self, write: &Write, ticket: &Ticket, refusal: &StoreError) -> bool {
        match (refusal.kind(), ticket.waiting_since()) {
            (StoreErrorKind::TooLarge, _) => false,
            (_, None) => true,
            // A renewal comes round again, and others wait behind this one.
            (StoreErrorKind::Contended, Some(since)) if !matches!(write, Write::Renew(..)) => {
                since.elapsed() + RESEND_REFUSED_AFTER < self.tier.timeout
            }
            _ => false,
        }
    }

    async fn resend(
        &mut self,
        writes: &[Write],
        tickets: Vec<Ticket>,
        error: StoreError,
        took: Duration,
    ) {
        let may_pass =
            matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::Contended);
        match error.kind() {
            StoreErrorKind::Full => self.tier.health.note_full(&error),
            StoreErrorKind::Misconfigured | StoreErrorKind::Incompatible => {
                self.tier.health.trip(&error);
            }
            _ => {}
        }
        let mut again = Vec::new();
        for (write, mut ticket) in writes.iter().zip(tickets) {
            ticket.in_doubt |= error.may_have_landed();
            // Sent twice, a claim would take other tasks. All other writes can be repeated.
            let repeatable = !(ticket.in_doubt && matches!(write, Write::Claim(_)));
            if ticket.waiting_since().is_some() && !(repeatable && may_pass) {
                ticket.fail(&error);
            } else if ticket.reply.is_some() {
                again.push((write.clone(), ticket));
            }
        }
        lock(&self.committer.shared).queue.put_back(again);

        // A write whose time would run out during the next try fails now, while it is still
        // certain that it hasn't landed.
        let next_try = if error.may_have_landed() { Duration::ZERO } else { took * 2 };
        self.last_error = Some(error);
        self.fail_overdue(self.pause + next_try.min(self.tier.timeout / 4), &mut []);
        tokio::time::sleep(self.pause).await;
        let longest = LONGEST_PAUSE.min(self.tier.timeout / 10);
        self.pause = (self.pause * 2 + Duration::from_millis(5)).min(longest);
    }

    /// Fails each write that has waited on a silent store for the whole timeout, or will have
    /// within `margin`. That opens the breaker, and then those that have a fallback go on to it.
    fn fail_overdue(&self, margin: Duration, being_sent: &mut [Ticket]) {
        let timeout = self.tier.timeout;
        let horizon = Instant::now() + margin;
        if self.last_answer + timeout > horizon {
            return;
        }
        let silent = || StoreError::silent(timeout).of_store(self.tier.label());
        let error = self.last_error.clone().unwrap_or_else(silent);
        let is_late = |ticket: &Ticket| {
            ticket.waiting_since().is_some_and(|since| since + timeout <= horizon)
        };
        if being_sent.iter().any(is_late)
            || lock(&self.committer.shared).queue.any(self.track, is_late)
        {
            self.tier.health.trip(&error);
        }
        let is_down = self.tier.health.is_down();
        let overdue = |ticket: &Ticket| {
            is_late(ticket)
                || is_down && matches!(ticket.waiter, Waiter::Caller { has_a_fallback: true, .. })
        };

        for ticket in being_sent.iter_mut().filter(|ticket| overdue(ticket)) {
            ticket.in_doubt = true;
            ticket.fail(&error);
        }
        let waiting =
            lock(&self.committer.shared).queue.remove_if(self.track, |(_, ticket)| overdue(ticket));
        for (_, mut ticket) in waiting {
            ticket.fail(&error);
        }
    }
}

fn is_insert(write: &Write) -> bool {
    matches!(write, Write::Insert(_))
}

fn claimable_bytes(writes: &[Write]) -> usize {
    writes
        .iter()
        .map(|write| if let Write::Claim(claim) = write { claim.max_bytes } else { 0 })
        .sum()
}

fn claimed_bytes(outcomes: &[Outcome]) -> usize {
    let bytes = |outcome: &Outcome| match outcome {
        Outcome::Claimed(records) => records.iter().map(Record::size).sum(),
        _ => 0,
    };
    outcomes.iter().map(bytes).sum()
}
