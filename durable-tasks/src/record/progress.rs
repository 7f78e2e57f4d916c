use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a task has got, as it told [`Context::progress`](crate::Context::progress). It displays
/// as `3/10`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The steps that are done.
    pub done: u64,
    /// The steps in all.
    pub total: u64,
}

impl Progress {
    /// Reads what `Display` writes.
    #[must_use]
    pub fn from_text(text: &str) -> Option<Self> {
        let (done, total) = text.split_once('/')?;
        Some(Self { done: done.parse().ok()?, total: total.parse().ok()? })
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.done, self.total)
    }
}
