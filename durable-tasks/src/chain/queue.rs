//! The writes that wait for the committer, and the order in which they go.

use std::collections::VecDeque;
use std::time::Instant;

use super::committer::Answer;
use super::unanswered::Owed;
use crate::store::{StoreError, Write};

/// Caps each line's share of a batch, so that no commit holds the store for long.
const MAX_WRITES: usize = 1000;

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

#[derive(Default)]
pub(super) struct Queue {
    /// Renewals and heartbeats, which must not wait behind large writes.
    leases: VecDeque<Entry>,
    own: VecDeque<Entry>,
    callers: VecDeque<Entry>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.leases.len() + self.own.len() + self.callers.len()
    }

    pub fn callers(&self) -> usize {
        self.callers.len()
    }

    pub fn has_a_full_batch(&self) -> bool {
        self.callers.len() >= MAX_WRITES
    }

    pub fn push(&mut self, entry: Entry) {
        self.line_for(&entry).push_back(entry);
    }

    /// Returns entries to the front, in the order that they had.
    pub fn put_back(&mut self, entries: Vec<Entry>) {
        for entry in entries.into_iter().rev() {
            self.line_for(&entry).push_front(entry);
        }
    }

    /// Each line gets its own share of every batch, so none starves another.
    pub fn take_batch(&mut self, max_bytes: usize) -> (Vec<Write>, Vec<Ticket>) {
        let lines = [&mut self.leases, &mut self.own, &mut self.callers];
        lines.into_iter().flat_map(|line| line.drain(..share_of(line, max_bytes))).unzip()
    }

    pub fn any(&self, wanted: impl Fn(&Ticket) -> bool) -> bool {
        self.leases.iter().chain(&self.own).chain(&self.callers).any(|(_, ticket)| wanted(ticket))
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut removed = Vec::new();
        for line in [&mut self.leases, &mut self.own, &mut self.callers] {
            if line.iter().any(&doomed) {
                let (gone, kept): (VecDeque<_>, _) = line.drain(..).partition(&doomed);
                removed.extend(gone);
                *line = kept;
            }
        }
        removed
    }

    fn line_for(&mut self, (write, ticket): &Entry) -> &mut VecDeque<Entry> {
        match write {
            Write::Renew(..) | Write::Heartbeat | Write::Report(..) => &mut self.leases,
            _ if ticket.is_a_callers() => &mut self.callers,
            _ => &mut self.own,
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
