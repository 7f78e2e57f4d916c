use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Identifies one task within a namespace. It reads and prints as a UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(Uuid);

impl TaskId {
    /// A fresh id: a version 7 UUID, so ids made later mostly sort later.
    #[must_use]
    pub fn new() -> Self {
        Self(Uuid::now_v7())
    }

    /// The id with these bytes, for example those of a UUID that you already have.
    #[must_use]
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    /// The same id for the same bytes, on every node and in every release: a version 5 UUID.
    pub(crate) fn derived(from: &[u8]) -> Self {
        const OURS: Uuid = Uuid::from_u128(0x6d0c_5f0e_8a1b_4c37_9b52_e4a7_d3f1_08c6);
        Self(Uuid::new_v5(&OURS, from))
    }

    /// The id's bytes.
    #[must_use]
    pub const fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl Default for TaskId {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for TaskId {
    type Err = ParseTaskIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text.trim()).map(Self).map_err(|_| ParseTaskIdError(()))
    }
}

/// The text given for a [`TaskId`] is not a UUID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a task id is a UUID, such as 019b76da-a800-7000-8000-5f1e3c9a0b42")]
pub struct ParseTaskIdError(());

/// Proves which claim a write belongs to. A record keeps its token until the next claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token(pub i64);

impl Token {
    /// The token of a task that was never claimed.
    pub const NONE: Self = Self(0);

    /// A token for a new claim.
    #[must_use]
    pub fn random() -> Self {
        Self(rand::random_range(2..=i64::MAX) & !1)
    }

    /// What replaces a run's token to ask for its cancellation. Its node's next write is stale, and
    /// finds that this one isn't.
    pub(crate) fn cancelling(self) -> Self {
        Self(self.0 | 1)
    }

    pub(crate) fn is_cancelling(self) -> bool {
        self == self.cancelling()
    }

    /// A token for a claim that moves a task to another store, and doesn't run it.
    pub(crate) fn for_forwarding() -> Self {
        Self(-Self::random().0)
    }

    pub(crate) fn is_for_forwarding(self) -> bool {
        self.0 < 0
    }
}

/// Identifies one runtime, from its start to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(pub i64);

impl NodeId {
    /// An id for a runtime that is starting.
    #[must_use]
    pub fn random() -> Self {
        Self(rand::random_range(1..=i64::MAX))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
