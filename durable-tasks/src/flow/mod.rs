//! The rules by which tasks wait for keys, limits and schedules. Like the lifecycle's, they are pure.

mod cells;
mod limiter;
mod saved;
mod schedule;

use bytes::Bytes;

pub(crate) use self::cells::{Kind, LastTick, Pause, Preparer, Stored};
pub(crate) use self::limiter::Limiter;
pub(crate) use self::saved::Saved;
pub(crate) use self::schedule::Schedule;
use crate::compression;
use crate::record::{KeyRule, State, Status, TaskId};
use crate::store::{Insert, Slot, SlotChange, SlotRule};
use crate::task::Options;

/// The queue of the tasks that name none.
pub(crate) const DEFAULT_QUEUE: &str = "default";

pub(crate) fn first_state(options: &Options, priority: Option<i8>) -> State {
    let priority = priority.unwrap_or(options.priority);
    State { priority, key_rule: options.key_rule, ..State::default() }
}

/// A cron task has no key, and all its runs share one slot.
pub(crate) fn slot(rule: KeyRule, key: Option<&str>) -> Slot {
    let rule = match rule {
        KeyRule::Unique => SlotRule::Unique { hold: None },
        KeyRule::Ordered | KeyRule::OrderedSkipFailed => SlotRule::Ordered,
    };
    Slot { key: key.unwrap_or_default().to_owned(), rule }
}

/// The slot of a task that is being accepted, from which on a timed `unique` holds.
pub(crate) fn first_slot(options: &Options, key: Option<&str>) -> Option<Slot> {
    let mut slot = slot(options.key_rule?, key);
    if let SlotRule::Unique { hold } = &mut slot.rule {
        *hold = options.unique_for;
    }
    Some(slot)
}

/// Whether or not the task was in a slot when it was read: it may have been given one since.
pub(crate) fn slot_change(next: &State) -> SlotChange {
    if KeyRule::keeps_slot(next.key_rule, next.status) {
        SlotChange::Keep
    } else {
        SlotChange::Leave
    }
}

/// The task that calls `on_failed`, if this is a failure for good and there is such a function.
pub(crate) fn follow_up(
    options: &Options,
    next: &State,
    key: Option<&str>,
    payload: &Bytes,
) -> Option<Box<Insert>> {
    let on_failed = options.on_failed.filter(|_| next.status == Status::Failed)?;
    let failure = next.last_error.as_deref().map(str::to_owned);
    let output = Some(Saved { failure, ..Saved::default() }.write());
    Some(Box::new(Insert {
        key: key.map(str::to_owned),
        state: State {
            priority: next.priority,
            output,
            trace: next.trace.clone(),
            ..State::default()
        },
        ..Insert::new(TaskId::new(), on_failed.name, compression::pack(payload))
    }))
}
