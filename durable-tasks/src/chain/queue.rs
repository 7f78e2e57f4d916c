//! The writes that wait for the committer, and the order in which they go.

use std::collections::VecDeque;
use std::time::Instant;

use super::committer::{Answer, Place};
use crate::store::{StoreError, Write};

/// Caps each of a batch's two parts, so that no commit holds the store for long.
const MAX_WRITES: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// What the committer keeps beside a write.
pub(super) struct Ticket {
    /// How many bytes the store must move for it.
    pub weight: usize,
    /// When its caller began to wait. `None` for a write that is sent until it lands.
    pub waiting_since: Option<Instant>,
    /// Whether an earlier sending may have landed.
    pub in_doubt: bool,
    /// Only a caller's write has one. The node's own are bounded by the pool, and go first.
    pub place: Option<Place>,
    /// `None` once it has been answered.
    pub reply: Option<Box<dyn FnOnce(Answer) + Send>>,
}

impl Ticket {
    pub fn answer(&mut self, answer: Answer) {
        self.place = None;
        if let Some(reply) = self.reply.take() {
            reply(answer);
        }
    }

    pub fn fail(&mut self, error: &StoreError) {
        self.answer(Err(error.clone().in_doubt(self.in_doubt)));
    }
}

pub(super) type Entry = (Write, Ticket);

#[derive(Default)]
pub(super) struct Queue {
    own: VecDeque<Entry>,
    callers: VecDeque<Entry>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.own.len() + self.callers.len()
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

    /// Each line gets its own share of every batch, so neither starves the other.
    pub fn take_batch(&mut self) -> (Vec<Write>, Vec<Ticket>) {
        let own = share_of(&self.own);
        let callers = share_of(&self.callers);
        self.own.drain(..own).chain(self.callers.drain(..callers)).unzip()
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&Ticket) -> bool) -> Vec<Ticket> {
        let mut removed = Vec::new();
        for line in [&mut self.own, &mut self.callers] {
            if line.iter().any(|(_, ticket)| doomed(ticket)) {
                let (gone, kept): (VecDeque<_>, _) = line.drain(..).partition(|(_, it)| doomed(it));
                removed.extend(gone.into_iter().map(|(_, ticket)| ticket));
                *line = kept;
            }
        }
        removed
    }

    fn line_for(&mut self, (_, ticket): &Entry) -> &mut VecDeque<Entry> {
        if ticket.place.is_some() { &mut self.callers } else { &mut self.own }
    }
}

fn share_of(line: &VecDeque<Entry>) -> usize {
    let mut bytes = 0;
    let fits = |(_, ticket): &&Entry| {
        let room_left = bytes < MAX_BYTES;
        bytes += ticket.weight;
        room_left
    };
    line.iter().take(MAX_WRITES).take_while(fits).count()
}
