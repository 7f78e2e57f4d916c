//! What the handles, the workers and the services of one runtime share.

use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::events::Events;
use super::health::Pulse;
use super::middleware::Middleware;
use super::pauses::Pauses;
use super::pool::{Moves, Pool};
use super::rehearsal::Rehearsal;
use super::rejection::RejectionHandler;
use super::results::Results;
use super::services::DeadLetters;
use super::services::Window;
use super::services::cron::Recurring;
use super::services::shutdown::Shutdown;
use super::settings::Settings;
use crate::alert::{Outbox, Tally};
use crate::chain::Chain;
use crate::error::Error;
use crate::record::{NodeId, Token};
use crate::registry::Registry;
use crate::store::Lease;
use crate::task::supplies::States;

pub(crate) struct Node {
    pub id: NodeId,
    pub settings: Settings,
    pub registry: Registry,
    pub states: States,
    pub on_rejected: Option<RejectionHandler>,
    pub middleware: Vec<Middleware>,
    /// The cron tasks of the queues that it runs.
    pub timetable: Vec<Recurring>,
    /// One for each store.
    pub replay_windows: Vec<Window>,
    /// For each store's preparer.
    pub unprepared_seen: Vec<Notify>,
    /// Set for `Runtime::test`.
    pub rehearsal: Option<Rehearsal>,
    pub pauses: Pauses,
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
    pub events: Events,
    pub pulse: Pulse,
    pub dead_letters: Arc<DeadLetters>,
    pub last_rejection: Mutex<Option<Instant>>,
    pub shutdown: Shutdown,
}

impl Node {
    pub fn new_lease(&self) -> Lease {
        Lease { token: Token::random(), duration: self.settings.lease }
    }

    /// Runs `work` on the services thread, and blocks this one. `None` once the services have ended.
    pub fn block_on_services<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (done, result) = std::sync::mpsc::channel();
        self.services.spawn(async move { done.send(work.await).ok() });
        result.recv().ok()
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
