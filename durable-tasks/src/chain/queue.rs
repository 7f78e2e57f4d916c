//! The writes that wait for the committer, and the order in which they go.

use std::collections::VecDeque;
use std::time::Instant;

use super::committer::Answer;
use super::unanswered::Owed;
use crate::store::{StoreError, Write};

/// Caps each line's share of a batch, so that no commit holds the store for long.
pub(super) const MAX_WRITES: usize = 1000;

/// Who waits for a write, which decides how long it is tried.
#[derive(Clone, Copy)]
pub(super) enum Waiter {
    /// It is sent until it lands.
    Nobody,
    /// The node's own writes are bounded by the pool, and go before the callers'.
    Service { since: Instant },
    /// One that has a fallback doesn't wait for a tier that is known to be down.
    Caller { since: Instant, has_a_fallback: bool },
}

/// What the committer keeps beside a write.
pub(super) struct Ticket {
    /// How many bytes the store must move for it.
    pub weight: usize,
    pub waiter: Waiter,
    /// Whether an earlier sending may have landed.
    pub in_doubt: bool,
    /// `None` once it has been answered.
    pub reply: Option<Box<dyn FnOnce(Answer) + Send>>,
    pub owed: Option<Owed>,
}

impl Ticket {
    pub fn waiting_since(&self) -> Option<Instant> {
        match self.waiter {
            Waiter::Nobody => None,
            Waiter::Service { since } | Waiter::Caller { since, .. } => Some(since),
        }
    }

    pub fn is_a_callers(&self) -> bool {
        matches!(self.waiter, Waiter::Caller { .. })
    }

    pub fn answer(&mut self, answer: Answer) {
        if let Some(reply) = self.reply.take() {
            reply(answer);
        }
        // After the reply, which may send the write on to another tier.
        self.owed = None;
    }

    pub fn fail(&mut self, error: &StoreError) {
        self.answer(Err(error.clone().in_doubt(self.in_doubt)));
    }
}

pub(super) type Entry = (Write, Ticket);

/// Which writes one sender takes. Only those of one line keep their order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Track {
    Everything,
    /// Claims and the callers' inserts without a slot, which are what workers wait for.
    Intake,
    Upkeep,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Renewals and heartbeats, which must not wait behind large writes.
    leases: VecDeque<Entry>,
    own: VecDeque<Entry>,
    claims: VecDeque<Entry>,
    /// They go with the node's own writes, so as to neither overtake one that frees their slot, nor
    /// contend with it for a lock.
    callers_with_a_slot: VecDeque<Entry>,
    callers: VecDeque<Entry>,
}

impl Queue {
    pub fn callers(&self, track: Track) -> usize {
        match track {
            Track::Everything => self.callers.len() + self.callers_with_a_slot.len(),
            Track::Intake => self.callers.len(),
            Track::Upkeep => self.callers_with_a_slot.len(),
        }
    }

    /// Returns whether its line was empty.
    pub fn push(&mut self, entry: Entry) -> bool {
        let line = self.line_for(&entry);
        line.push_back(entry);
        line.len() == 1
    }

    /// Returns entries to the front, in the order that they had.
    pub fn put_back(&mut self, entries: Vec<Entry>) {
        for entry in entries.into_iter().rev() {
            self.line_for(&entry).push_front(entry);
        }
    }

    /// Each line gets its own share of every batch, so none starves another.
    pub fn take_batch(&mut self, track: Track, max_bytes: usize) -> (Vec<Write>, Vec<Ticket>) {
        let most = self.lines(track).map(|line| line.len().min(MAX_WRITES)).sum();
        let mut batch = (Vec::with_capacity(most), Vec::with_capacity(most));
        self.lines(track).for_each(|line| batch.extend(line.drain(..share_of(line, max_bytes))));
        batch
    }

    pub fn any(&mut self, track: Track, wanted: impl Fn(&Ticket) -> bool) -> bool {
        self.lines(track).any(|line| line.iter().any(|(_, ticket)| wanted(ticket)))
    }

    pub fn remove_if(&mut self, track: Track, doomed: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut removed = Vec::new();
        for line in self.lines(track) {
            if line.iter().any(&doomed) {
                let (gone, kept): (VecDeque<_>, _) = line.drain(..).partition(&doomed);
                removed.extend(gone);
                *line = kept;
            }
        }
        removed
    }

    fn lines(&mut self, track: Track) -> impl Iterator<Item = &mut VecDeque<Entry>> {
        let lines = [
            (Track::Upkeep, &mut self.leases),
            (Track::Upkeep, &mut self.own),
            (Track::Intake, &mut self.claims),
            (Track::Upkeep, &mut self.callers_with_a_slot),
            (Track::Intake, &mut self.callers),
        ];
        let is_taken = move |of: Track| track == of || track == Track::Everything;
        lines.into_iter().filter_map(move |(of, line)| is_taken(of).then_some(line))
    }

    fn line_for(&mut self, (write, ticket): &Entry) -> &mut VecDeque<Entry> {
        match write {
            Write::Renew(..) | Write::Heartbeat | Write::Report(..) => &mut self.leases,
            Write::Claim(_) => &mut self.claims,
            _ if !ticket.is_a_callers() => &mut self.own,
            Write::Insert(insert) if insert.slot.is_some() => &mut self.callers_with_a_slot,
            _ => &mut self.callers,
        }
    }
}

fn share_of(line: &VecDeque<Entry>, max_bytes: usize) -> usize {
    let mut bytes = 0;
    let fits = |(_, ticket): &&Entry| {
        let room_left = bytes < max_bytes;
        bytes += ticket.weight;
        room_left
    };
    line.iter().take(MAX_WRITES).take_while(fits).count()
}
