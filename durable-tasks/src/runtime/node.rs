//! What the handles, the workers and the services of one runtime share.

use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::runtime::Handle;

use super::pool::{Moves, Pool};
use super::rejection::RejectionHandler;
use super::results::Results;
use super::services::DeadLetters;
use super::services::shutdown::Shutdown;
use super::settings::Settings;
use crate::alert::{AlertKind, Outbox, Tally};
use crate::chain::Chain;
use crate::error::Error;
use crate::record::{Name, NodeId, Token};
use crate::registry::Registry;
use crate::store::Lease;
use crate::task::supplies::States;

pub(crate) struct Node {
    pub id: NodeId,
    pub settings: Settings,
    pub registry: Registry,
    pub states: States,
    pub on_rejected: Option<RejectionHandler>,
    /// The application's Tokio runtime, where tasks run.
    pub host: Handle,
    /// Our own, on a thread that user code can't block.
    pub services: Handle,
    pub chain: Arc<Chain>,
    pub pool: Arc<Pool>,
    pub results: Results,
    /// One for each sink of alerts.
    pub outboxes: Vec<Arc<Outbox>>,
    pub tally: Tally,
    pub dead_letters: Arc<DeadLetters>,
    pub last_rejection: Mutex<Option<Instant>>,
    pub shutdown: Shutdown,
}

impl Node {
    pub fn new_lease(&self) -> Lease {
        Lease { token: Token::random(), duration: self.settings.lease }
    }

    pub fn count_for_alert(&self, kind: AlertKind, name: &Name) {
        if !self.outboxes.is_empty() {
            self.tally.add(kind, name);
        }
    }

    pub fn carry_out(self: &Arc<Self>, Moves { start, give_back }: Moves) {
        for job in start {
            self.launch(job);
        }
        for job in give_back {
            self.release(job);
        }
    }

    /// Runs `work` on the services thread, to its end even if the caller stops waiting.
    pub async fn on_services<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        if self.shutdown.is_over() {
            return Err(Error::ShutDown);
        }
        self.services.spawn(work(Arc::clone(self))).await.unwrap_or(Err(Error::ShutDown))
    }
}
