//! Between the runtime and its stores and brokers: which a write goes to, deadlines, batching,
//! resending.

mod budget;
mod committer;
mod health;
mod lookup;
mod outlet;
mod queue;
mod rounds;
mod router;
mod sender;
mod tier;
mod unanswered;
mod watermark;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

pub(crate) use self::committer::Landed;
pub(crate) use self::lookup::{Counts, Found, in_groups};
pub(crate) use self::outlet::Outlet;
use self::router::Router;
pub(crate) use self::router::{Order, Placed};
pub(crate) use self::tier::{Backend, Tier};
use crate::error::Error;
use crate::store::{StoreError, StoreErrorKind};

/// The stores and brokers of a node. A node that runs tasks has at least one store.
pub(crate) struct Chain {
    /// From the first choice to the last resort.
    pub tiers: Vec<Arc<Tier>>,
    pub stores: Vec<Arc<Tier>>,
    pub brokers: Vec<Arc<Tier>>,
    router: Router,
}

impl Chain {
    /// A tier that is unavailable is left for later, as long as another opens.
    pub async fn open(backends: Vec<Backend>, timeout: Duration) -> Result<Arc<Self>, StoreError> {
        let (mut tiers, mut stores, mut brokers) = (Vec::new(), Vec::new(), Vec::new());
        for backend in backends {
            let kind = if let Backend::Broker(_) = backend { &mut brokers } else { &mut stores };
            let tier = Arc::new(Tier::new(kind.len(), backend, timeout));
            kind.push(Arc::clone(&tier));
            tiers.push(tier);
        }
        let opened = join_all(tiers.iter().map(|tier| tier.open())).await;
        let mut errors: Vec<_> = opened.into_iter().filter_map(Result::err).collect();
        let chain = Self { router: Router::new(&stores, &brokers), tiers, stores, brokers };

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

    /// The tiers that come before this one.
    pub fn before<'a>(&'a self, tier: &'a Tier) -> impl Iterator<Item = &'a Arc<Tier>> {
        self.tiers.iter().take_while(move |other| !std::ptr::eq(&***other, tier))
    }

    /// The one that judges keys, limits and pauses.
    pub fn first_store(&self) -> Result<&Tier, Error> {
        let none =
            || Error::Invalid("this node has only brokers; add the store of the workers".into());
        self.stores.first().map(|store| &**store).ok_or_else(none)
    }

    pub fn has_a_store_up(&self) -> bool {
        self.stores.iter().any(|store| !store.health.is_down())
    }

    /// Whether it is down while another store is up.
    pub fn can_do_without(&self, store: &Tier) -> bool {
        store.health.is_down() && self.has_a_store_up()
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
