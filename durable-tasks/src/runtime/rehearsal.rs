//! What a test's runtime has that no other does: it runs tasks only while it is being drained.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use crate::record::{State, Status};
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Rehearsal {
    pub is_draining: AtomicBool,
    pub runs: Mutex<Drained>,
    pub missing_state: Mutex<Option<String>>,
}

/// How the runs of one drain ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// How many succeeded.
    pub succeeded: u64,
    /// How many failed or snoozed, and wait to run again.
    pub retrying: u64,
    /// How many failed for good.
    pub failed: u64,
    /// The name and the error of each failed attempt, as `name: error`.
    pub errors: Vec<String>,
}

impl Rehearsal {
    pub fn note_end(&self, name: &str, before: &State, after: &State, is_delayed: bool) {
        let mut runs = lock(&self.runs);
        match after.status {
            Status::Success => runs.succeeded += 1,
            Status::Failed => runs.failed += 1,
            _ => runs.retrying += u64::from(is_delayed),
        }
        if let Some(error) = after.last_error.as_ref().filter(|_| after.failures > before.failures)
        {
            runs.errors.push(format!("{name}: {error}"));
        }
    }
}
