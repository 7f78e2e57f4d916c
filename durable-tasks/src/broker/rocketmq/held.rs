//! What this node knows of a queue that it has. It does no I/O.

use std::collections::VecDeque;

use rocketmq_model::common::message::message_ext::MessageExt;
use rocketmq_model::result::{PullOutcome, PullStatus};

use crate::broker::Delivery;

/// A queue is pulled again until this much of it waits.
const AHEAD_MESSAGES: usize = 256;
const AHEAD_BYTES: usize = 256 << 10;
/// With the next, how finely and how far a queue can be read again after it has lost its end.
const MARK_EVERY_MILLIS: i64 = 1000;
const MARKS: usize = 120;

/// Its offsets are each that of a next message.
#[derive(Default)]
pub(super) struct Held {
    /// Pulled and not yet acknowledged, each with the offset after it.
    pub messages: VecDeque<(i64, Delivery)>,
    /// How many of them have been given out.
    pub given: usize,
    pulled_to: i64,
    /// Some of the messages that were pulled, ending with the last: their offsets, and when the
    /// broker stored them.
    marks: VecDeque<(i64, i64)>,
    /// The broker may have restarted, or been replaced by a slave, and have lost its newest messages.
    /// It gives their offsets to new ones, which would be skipped.
    is_in_doubt: bool,
    pub acknowledged: i64,
    pub commit: Commit,
    /// The last request for it failed.
    pub is_failing: bool,
    /// It is another member's now, and goes once nothing of it is given out.
    pub is_leaving: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Commit {
    #[default]
    Done,
    /// Unless the broker's offset is higher: it takes any, even from a member that has lost the queue.
    Owed,
    /// The broker's offset is past messages that it has lost.
    OwedEvenIfLower,
}

impl Held {
    pub fn start_at(&mut self, offset: i64) {
        (self.pulled_to, self.acknowledged) = (offset, offset);
    }

    /// Where to pull from, if more is wanted.
    pub fn next_pull(&self) -> Option<i64> {
        let waiting = self.messages.iter().skip(self.given).map(|(_, it)| it.body.len());
        let has_enough = waiting.len() >= AHEAD_MESSAGES || waiting.sum::<usize>() >= AHEAD_BYTES;
        match self.marks.back() {
            _ if self.is_leaving => None,
            Some(&(offset, _)) if self.is_in_doubt => Some(offset),
            _ => (!has_enough).then_some(self.pulled_to),
        }
    }

    /// Whether the next pull only looks for a message that was pulled before.
    pub fn is_being_checked(&self) -> bool {
        self.is_in_doubt && !self.marks.is_empty()
    }

    /// None until a check is over: the offset may by now be that of another message.
    pub fn due_commit(&self) -> Commit {
        if self.is_being_checked() { Commit::Done } else { self.commit }
    }

    pub fn acknowledge(&mut self) {
        let last = self.messages.drain(..std::mem::take(&mut self.given)).next_back();
        if let Some((next, _)) = last {
            self.acknowledged = next;
            self.owe_a_commit();
        }
    }

    /// A broker that is killed also forgets the last few seconds' commits.
    pub fn note_failure(&mut self) {
        (self.is_failing, self.is_in_doubt) = (true, true);
        self.owe_a_commit();
    }

    fn owe_a_commit(&mut self) {
        if self.commit == Commit::Done {
            self.commit = Commit::Owed;
        }
    }

    /// `place` names the queue.
    pub fn take_in(&mut self, pulled: PullOutcome<MessageExt>, place: &str) {
        let (status, suggested) = (pulled.pull_status(), pulled.next_begin_offset().cast_signed());
        let first_kept = pulled.min_offset().cast_signed();
        let messages = pulled.into_messages().unwrap_or_default();
        self.is_failing = false;
        if self.is_being_checked() {
            return self.check(messages.first(), first_kept, place);
        }
        let from = self.pulled_to;
        self.is_in_doubt = false;
        if status == PullStatus::Found {
            // The client stops at a message that it can't unpack, though `suggested` is past them all.
            messages.into_iter().for_each(|message| self.add(message, place));
            if self.pulled_to == from {
                self.pulled_to += 1;
                let (origin, body) = (
                    format!("{place}, offset {from}"),
                    "the client can't read this message's frame".into(),
                );
                self.messages.push_back((self.pulled_to, Delivery { origin, body }));
            }
        } else if suggested < from && !self.marks.is_empty() {
            self.is_in_doubt = true;
        } else if suggested < from {
            self.rewind(suggested, place);
        } else if suggested > from {
            if status == PullStatus::OffsetIllegal && from > 0 {
                let to = suggested;
                tracing::error!(
                    place,
                    from,
                    to,
                    "the broker has deleted unread messages; raise its retention"
                );
            }
            self.pulled_to = suggested;
            match self.messages.back_mut() {
                Some((next, _)) => *next = suggested,
                None => {
                    self.acknowledged = suggested;
                    self.owe_a_commit();
                }
            }
        }
    }

    fn add(&mut self, message: MessageExt, place: &str) {
        let MessageExt { queue_offset: offset, born_timestamp, store_timestamp, .. } = message;
        // The time tells it from one that had its offset before.
        let origin = format!("{place}, offset {offset}, time {born_timestamp}");
        self.pulled_to = offset + 1;
        self.messages.push_back((
            offset + 1,
            Delivery { origin, body: message.message.body().unwrap_or_default() },
        ));

        let mut newest = self.marks.iter().rev().map(|&(_, time)| time);
        if newest
            .next()
            .zip(newest.next())
            .is_some_and(|(last, before)| last - before < MARK_EVERY_MILLIS)
        {
            self.marks.pop_back();
        } else if self.marks.len() == MARKS {
            self.marks.pop_front();
        }
        self.marks.push_back((offset, store_timestamp));
    }

    /// Goes back mark by mark, to the newest that the broker still has.
    fn check(&mut self, found: Option<&MessageExt>, first_kept: i64, place: &str) {
        let Some(&mark @ (offset, _)) = self.marks.back() else { return };
        if offset < first_kept
            || found.is_some_and(|it| (it.queue_offset, it.store_timestamp) == mark)
        {
            self.is_in_doubt = false;
            return;
        }
        self.marks.pop_back();
        self.rewind(self.marks.back().map_or(offset, |&(kept, _)| kept + 1), place);
    }

    /// What has been pulled is still given out: this node may have the only copy.
    fn rewind(&mut self, offset: i64, place: &str) {
        tracing::error!(
            place,
            offset,
            "the broker has lost its newest messages; reading again from here"
        );
        self.messages.iter_mut().for_each(|(next, _)| *next = offset.min(*next));
        (self.pulled_to, self.acknowledged) = (offset, offset.min(self.acknowledged));
        self.commit = Commit::OwedEvenIfLower;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pulls until there is no more, from a queue whose messages were stored at these seconds.
    fn read(held: &mut Held, queue: &[i64]) -> Vec<String> {
        while let Some(from) = held.next_pull().filter(|&from| from < queue.len() as i64) {
            let store_timestamp = queue[from as usize] * 1000;
            let message =
                MessageExt { queue_offset: from, store_timestamp, ..MessageExt::default() };
            assert!(!held.is_being_checked() || held.due_commit() == Commit::Done);
            let (next, end) = (from as u64 + 1, queue.len() as u64);
            held.take_in(PullOutcome::new(PullStatus::Found, next, 0, end, vec![message]), "");
        }
        held.messages.iter().map(|(next, _)| next.to_string()).collect()
    }

    #[test]
    fn a_queue_that_lost_its_end_and_grew_past_it_is_read_again_from_what_survived() {
        let mut held = Held::default();
        held.given = read(&mut held, &[1, 2, 3, 4, 5]).len();
        held.acknowledge();

        held.note_failure();
        assert_eq!(read(&mut held, &[1, 2, 3, 4, 5, 6]), ["6"]);
        assert_eq!((held.acknowledged, held.due_commit()), (5, Commit::Owed));

        // The message that was still waiting is given out too, but moves the offset past nothing.
        held.note_failure();
        assert_eq!(read(&mut held, &[1, 2, 13, 14, 15, 16, 17]), ["2", "3", "4", "5", "6", "7"]);
        assert_eq!((held.acknowledged, held.due_commit()), (2, Commit::OwedEvenIfLower));
    }
}
