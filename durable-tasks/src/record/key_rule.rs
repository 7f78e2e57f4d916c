use super::Status;

/// What the tasks of one name and key owe each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyRule {
    /// Only one is unfinished at a time.
    Unique,
    /// They run one at a time, in order, and wait behind one that has failed.
    Ordered,
    /// The same, but they pass one that has failed.
    OrderedSkipFailed,
}

impl KeyRule {
    /// The word that stands for it in a store.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Unique => "unique",
            Self::Ordered => "ordered",
            Self::OrderedSkipFailed => "skip_failed",
        }
    }

    /// The rule that this word stands for.
    #[must_use]
    pub fn from_word(word: &str) -> Option<Self> {
        let all = [Self::Unique, Self::Ordered, Self::OrderedSkipFailed];
        all.into_iter().find(|rule| rule.as_str() == word)
    }

    /// Whether a task with this status still keeps others of its key out.
    pub(crate) fn keeps_slot(rule: Option<Self>, status: Status) -> bool {
        match status {
            Status::Pending | Status::Running => true,
            Status::Failed => rule == Some(Self::Ordered),
            Status::Success | Status::Cancelled => false,
        }
    }
}

/// A task's place in a [`Slot`](crate::store::Slot).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Turn {
    /// It is in none.
    #[default]
    NoSlot,
    /// It holds the slot.
    Holder,
    /// It waits for the slot.
    InLine,
}

impl Turn {
    /// From what a store keeps.
    #[must_use]
    pub fn new(in_slot: bool, blocked: bool) -> Self {
        match (in_slot, blocked) {
            (false, _) => Self::NoSlot,
            (true, false) => Self::Holder,
            (true, true) => Self::InLine,
        }
    }
}
