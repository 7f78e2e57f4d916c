//! The rule by which a task joins a slot, for the stores that keep slots in tables.

use std::time::Duration;

use super::{Outcome, SlotRule};
use crate::record::{Status, TaskId};

pub(crate) enum Place {
    Holder,
    InLine,
    Denied(Outcome),
}

impl SlotRule {
    /// A task's place, and the length of the hold that it starts, if it does. `holder` is the first in
    /// the line, and `held_by` has a hold that hasn't ended.
    pub(crate) fn place(
        self,
        (id, status): (TaskId, Status),
        holder: Option<TaskId>,
        held_by: Option<TaskId>,
    ) -> (Place, Option<Duration>) {
        let other = |task: Option<TaskId>| task.filter(|&task| task != id);
        match (self, other(holder)) {
            (Self::Ordered, None) => (Place::Holder, None),
            (Self::Ordered, _) if status == Status::Running => (Place::Denied(Outcome::Busy), None),
            (Self::Ordered, _) => (Place::InLine, None),
            (Self::Unique { hold }, holder) => match holder.or(other(held_by)) {
                Some(other) => (Place::Denied(Outcome::Duplicate(other)), None),
                None => (Place::Holder, hold.filter(|_| held_by.is_none())),
            },
        }
    }
}
