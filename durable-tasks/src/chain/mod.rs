//! Between the runtime and its stores: which store a write goes to, deadlines, batching, resending.

mod budget;
mod committer;
mod health;
mod lookup;
mod queue;
mod router;
mod sender;
mod tier;
mod unanswered;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

pub(crate) use self::committer::Landed;
pub(crate) use self::lookup::Found;
pub(crate) use self::router::Placed;
use self::router::Router;
pub(crate) use self::tier::Tier;
use crate::store::{Identity, Store, StoreError, StoreErrorKind};

/// The stores of a node, from the first choice to the last resort. There is at least one.
pub(crate) struct Chain {
    pub tiers: Vec<Arc<Tier>>,
    router: Router,
}

impl Chain {
    /// A store that is unavailable is left for later, as long as another opens.
    pub async fn open(
        stores: Vec<(Box<dyn Store>, Identity)>,
        timeout: Duration,
    ) -> Result<Arc<Self>, StoreError> {
        let tier =
            |(position, (store, identity))| Arc::new(Tier::new(position, store, identity, timeout));
        let tiers: Vec<_> = stores.into_iter().enumerate().map(tier).collect();
        let opened = join_all(tiers.iter().map(|tier| tier.open())).await;
        let mut errors: Vec<_> = opened.into_iter().filter_map(Result::err).collect();
        let chain = Self { tiers, router: Router::default() };

        if errors.len() < chain.tiers.len() {
            errors.retain(|error| {
                !matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::Full)
            });
        }
        if errors.is_empty() {
            return Ok(Arc::new(chain));
        }
        chain.close().await;
        Err(together(errors))
    }

    pub fn labels(&self) -> Vec<&str> {
        self.tiers.iter().map(|tier| tier.label()).collect()
    }

    pub fn fallbacks(&self) -> &[Arc<Tier>] {
        self.tiers.get(1..).unwrap_or_default()
    }

    /// The first tier that is up, from this position on.
    pub fn first_up(&self, from: usize) -> Option<&Arc<Tier>> {
        self.tiers.iter().skip(from).find(|tier| !tier.health.is_down())
    }

    /// Goes up with each insert or new state that lands, and not with the upkeep of leases.
    pub fn progress(&self) -> u64 {
        self.tiers.iter().map(|tier| tier.committer.progress()).sum()
    }

    /// What was last wrong with the stores that are down, or else with any.
    pub fn last_error(&self) -> Option<StoreError> {
        let any_is_down = self.tiers.iter().any(|tier| tier.health.is_down());
        let at_fault = self.tiers.iter().filter(|tier| tier.health.is_down() || !any_is_down);
        let errors: Vec<_> = at_fault.filter_map(|tier| tier.health.last_error()).collect();
        (!errors.is_empty()).then(|| together(errors))
    }

    pub async fn close(&self) {
        join_all(self.tiers.iter().map(|tier| tier.close())).await;
    }
}

/// One error that names each store's. It has their kind, if they agree on one.
fn together(errors: Vec<StoreError>) -> StoreError {
    let kind = errors
        .iter()
        .map(StoreError::kind)
        .reduce(|one, other| if one == other { one } else { StoreErrorKind::Unavailable });
    let message = Vec::from_iter(errors.iter().map(ToString::to_string)).join(". Then ");
    StoreError::new(kind.unwrap_or(StoreErrorKind::Unavailable), message)
        .in_doubt(errors.iter().any(StoreError::may_have_landed))
}
