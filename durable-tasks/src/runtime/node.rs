//! What the handles, the workers and the services of one runtime share.

use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::builder::{Blueprint, Choice};
use super::events::Events;
use super::health::Pulse;
use super::hold::Job;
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
use crate::broker::Role;
use crate::chain::{Backend, Chain, Outlet};
use crate::error::Error;
use crate::record::{NodeId, Token};
use crate::registry::Registry;
use crate::store::{Identity, Lease};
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
    /// See [`Node::launch_soon`].
    pub to_launch: Mutex<Vec<Job>>,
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
    /// Opens the chain. It must be called on the services thread.
    pub(super) async fn open(blueprint: Blueprint) -> Result<Arc<Self>, Error> {
        let Blueprint { tiers, sinks, settings, registry, states, on_rejected, host, .. } =
            blueprint;
        let Blueprint { queues, timetable, replay_schedule, middleware, rehearsal, .. } = blueprint;
        let (id, namespace) = (NodeId::random(), || settings.namespace.clone());
        let backend = |(position, choice)| match choice {
            Choice::Store(store) => {
                // No DBA can apply the SQL to a file that each node makes for itself.
                let may_migrate = settings.migrate || position > 0 && store.is_local();
                Backend::Store(
                    store,
                    Identity { namespace: namespace(), node: id, may_migrate, is_a_visitor: false },
                )
            }
            Choice::Broker(broker) => {
                let role = Role { namespace: namespace(), receives: !settings.submit_only };
                Backend::Broker(Outlet::new(broker, role))
            }
        };
        let backends = tiers.into_iter().enumerate().map(backend).collect();
        let chain = Chain::open(backends, settings.store_timeout).await?;
        Ok(Arc::new(Self {
            id,
            registry,
            states,
            on_rejected,
            host,
            services: Handle::current(),
            middleware,
            timetable,
            replay_windows: chain
                .stores
                .iter()
                .map(|_| Window::new(replay_schedule.clone()))
                .collect(),
            unprepared_seen: chain.stores.iter().map(|_| Notify::new()).collect(),
            rehearsal,
            pauses: Pauses::default(),
            pool: Pool::new(&queues, &settings, chain.stores.len()),
            chain,
            to_launch: Mutex::default(),
            results: Results::default(),
            outboxes: sinks.into_iter().map(Outbox::new).map(Arc::new).collect(),
            tally: Tally::default(),
            events: Events::new(&settings.namespace),
            pulse: Pulse::new(),
            dead_letters: Arc::default(),
            last_rejection: Mutex::default(),
            shutdown: Shutdown::default(),
            settings,
        }))
    }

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
