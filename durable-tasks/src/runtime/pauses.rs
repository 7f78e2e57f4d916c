//! The names that are paused, as this node last saw them in its first store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::node::Node;
use crate::chain::Tier;
use crate::flow::Pause;
use crate::store::{StoreError, Survey};
use crate::sync::lock;
use crate::task::Options;

#[derive(Default)]
pub(crate) struct Pauses {
    any: AtomicBool,
    /// With the time at which the store was asked.
    names: Mutex<(Vec<String>, Option<Instant>)>,
}

impl Pauses {
    pub fn covers(&self, options: &Options) -> bool {
        self.any.load(Ordering::Relaxed) && options.names().any(|name| self.has(name))
    }

    pub fn has(&self, name: &str) -> bool {
        lock(&self.names).0.binary_search_by(|other| other.as_str().cmp(name)).is_ok()
    }

    /// Returns whether anything has changed.
    fn set(&self, names: Vec<String>, asked_at: Instant) -> bool {
        let mut known = lock(&self.names);
        if known.1 > Some(asked_at) {
            return false;
        }
        self.any.store(!names.is_empty(), Ordering::Relaxed);
        let has_changed = known.0 != names;
        *known = (names, Some(asked_at));
        has_changed
    }
}

impl Node {
    /// Surveys a store, and heeds the pauses that it shows.
    pub async fn survey(self: &Arc<Self>, tier: &Tier) -> Result<Survey, StoreError> {
        let asked_at = Instant::now();
        let survey = tier.survey().await?;
        if tier.position == 0 && self.pauses.set(Pause::names(&survey), asked_at) {
            self.carry_out(self.pool.evict(|hold| self.pauses.covers(hold.entry.options())));
            self.chain.stores.iter().for_each(|store| store.ask_for_survey());
        }
        Ok(survey)
    }
}
