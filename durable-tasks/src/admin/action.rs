//! What each change does to a record.

use crate::error::Error;
use crate::record::{Record, Status, Timestamp, Turn, When};
use crate::store::{Set, SlotChange, Write};
use crate::{flow, lifecycle};

/// A change that can be made to stored tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// As by [`Admin::retry`](super::Admin::retry).
    Retry,
    /// As by [`Admin::run_now`](super::Admin::run_now).
    RunNow,
    /// As by [`Admin::cancel`](super::Admin::cancel).
    Cancel,
    /// As by [`Admin::delete`](super::Admin::delete).
    Delete,
}

impl Action {
    /// Whether it can be made to a task with this status.
    #[must_use]
    pub fn applies_to(self, status: Status) -> bool {
        self.statuses().contains(&status)
    }

    /// In the order in which tasks pass through them, so that one that moves on is still found.
    pub(super) fn statuses(self) -> &'static [Status] {
        match self {
            Self::Retry => &[Status::Failed],
            Self::RunNow => &[Status::Pending],
            Self::Cancel => &[Status::Pending, Status::Running, Status::Failed],
            Self::Delete => &[Status::Pending, Status::Failed, Status::Success, Status::Cancelled],
        }
    }

    pub(super) fn refusal(self, record: &Record) -> Error {
        let rule = match self {
            Self::Retry => "only a failed task can be retried",
            Self::RunNow => "only a pending task can be run now",
            Self::Cancel => "only a pending, running or failed task can be cancelled",
            Self::Delete => "cancel it before you delete it",
        };
        Error::WrongStatus { id: record.id, status: record.state.status, rule }
    }

    /// For a task that has one of its statuses. `None` if that is already as it should be.
    pub(super) fn write(self, record: &Record, now: Timestamp) -> Option<Write> {
        let Record { state, token, turn, .. } = record;
        let set = |state| Set::new(record.into(), state);
        // For a task that is in its line, this gives a line whose holder was deleted by hand another.
        let join = || {
            let slot = state.key_rule.map(|rule| flow::slot(rule, record.key.as_deref()));
            slot.filter(|_| *turn != Turn::Holder && !state.unprepared)
                .map_or(SlotChange::Keep, SlotChange::Join)
        };
        Some(Write::Set(match self {
            Self::Delete => return Some(Write::Delete(record.into())),
            Self::Retry => Set {
                due: Some(When::NOW),
                slot: join(),
                ..set(lifecycle::after_manual_retry(state))
            },
            Self::RunNow if record.due_at <= now && *turn != Turn::InLine => return None,
            Self::RunNow => Set {
                due: Some(When::At(record.due_at.min(now))),
                slot: join(),
                ..set(state.clone())
            },
            Self::Cancel if state.status == Status::Running && token.is_cancelling() => {
                return None;
            }
            // It keeps its key and its place under a limit until its node has stopped it.
            Self::Cancel if state.status == Status::Running => {
                Set { token: Some(token.cancelling()), ..set(state.clone()) }
            }
            Self::Cancel => {
                let state = lifecycle::after_cancel(state);
                Set { slot: flow::slot_change(&state), ..set(state) }
            }
        }))
    }
}
