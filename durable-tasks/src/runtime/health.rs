//! Liveness and readiness.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Runtime;
use super::node::Node;
use crate::admin::TierHealth;
use crate::sync::lock;

/// The services are stalled once they have stood still for a lease, or for this if it is longer.
const SHORTEST_STALL: Duration = Duration::from_secs(5);

/// How a node is doing, from [`Runtime::health`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The runtime's own services are running. If not, restart the process. No outage of a store
    /// makes it false.
    pub live: bool,
    /// It is live, no shutdown has begun, and some store or broker takes new tasks.
    pub ready: bool,
    /// Each store and broker, in the order of the chain.
    pub tiers: Vec<TierHealth>,
}

/// The sign of life of the services thread.
pub(crate) struct Pulse {
    last_beat: Mutex<Instant>,
    has_lost_a_service: AtomicBool,
}

impl Pulse {
    pub const PERIOD: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { last_beat: Instant::now().into(), has_lost_a_service: false.into() }
    }

    pub fn beat(&self) {
        *lock(&self.last_beat) = Instant::now();
    }

    pub fn note_lost_service(&self) {
        self.has_lost_a_service.store(true, Ordering::Relaxed);
    }
}

impl Runtime {
    /// What a liveness or readiness probe should answer. It asks no store, and so never waits.
    ///
    /// A node writes to each tier every 2 s, so even an idle one knows of an outage within that time
    /// and a `store_timeout`.
    #[must_use]
    pub fn health(&self) -> Health {
        let Node { pulse, settings, shutdown, .. } = &*self.node;
        let live = lock(&pulse.last_beat).elapsed() < settings.lease.max(SHORTEST_STALL)
            && !pulse.has_lost_a_service.load(Ordering::Relaxed)
            && !shutdown.is_over();
        let tiers = self.node.tier_health();
        let ready = live && !shutdown.has_begun() && tiers.iter().any(|it| it.up && !it.full);
        Health { live, ready, tiers }
    }
}

impl Node {
    pub fn tier_health(&self) -> Vec<TierHealth> {
        self.chain.tiers.iter().map(|tier| TierHealth::of(tier)).collect()
    }
}
