//! The runtime: its public handle here, and behind it the pool and the services.

mod builder;
pub(crate) mod checkpoint;
mod claim;
mod context;
mod control;
mod events;
mod handle;
mod health;
mod hold;
mod idle;
mod intake;
mod middleware;
mod node;
pub(crate) mod on_failed;
mod pauses;
mod pool;
mod rehearsal;
mod rejection;
mod results;
mod run;
mod services;
mod settings;
mod settle;
mod span;
mod stop;
mod submit;
mod submit_error;
#[cfg(feature = "sqlite")]
pub(crate) mod test;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod within;

use std::fmt;
use std::future::Future;
use std::sync::{Arc, Weak};

pub use self::builder::Builder;
pub use self::checkpoint::CheckpointError;
pub use self::context::Context;
use self::handle::Subscription;
pub use self::handle::{Placement, TaskError, TaskHandle};
pub use self::health::Health;
use self::hold::Hold;
pub use self::middleware::{Next, RunOutcome};
use self::node::Node;
pub use self::rejection::{Decision, Rejected};
pub use self::services::shutdown::ShutdownReport;
pub use self::settings::Durability;
pub use self::submit::Submit;
pub use self::submit_error::{SubmitError, SubmitErrorKind};
use crate::error::Error;
use crate::record::TaskId;
use crate::task::Task;

/// A node: a pool of workers on a chain of stores. Clones are cheap, and are all the same node.
///
/// End it with [`shutdown`](Self::shutdown). If every clone and every [`TaskHandle`] is dropped
/// first, it shuts down in the background, but nothing makes the process wait for that.
#[derive(Clone)]
#[must_use = "a runtime shuts down when its last handle is dropped"]
pub struct Runtime {
    node: Arc<Node>,
    ownership: Option<Arc<Ownership>>,
    /// The run whose context it came from.
    run: Option<Weak<Hold>>,
}

/// Shared by the application's handles. The services and the running tasks have none.
struct Ownership(Arc<Node>);

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.begin_shutdown("every handle to the runtime was dropped");
    }
}

impl Runtime {
    fn owning(node: Arc<Node>) -> Self {
        Self { ownership: Some(Arc::new(Ownership(Arc::clone(&node)))), node, run: None }
    }

    /// Whether a running task is using this handle: its context's, or any other from its own body.
    fn is_used_by_a_task(&self) -> bool {
        self.ownership.is_none() || run::current().is_some()
    }

    fn of_run(node: &Arc<Node>, hold: &Arc<Hold>) -> Self {
        Self { node: Arc::clone(node), ownership: None, run: Some(Arc::downgrade(hold)) }
    }

    fn run(&self) -> Option<Arc<Hold>> {
        self.run.as_ref()?.upgrade()
    }

    /// Starts a runtime with the default settings: `Runtime::builder().store(url).start()`.
    ///
    /// # Errors
    ///
    /// As for [`Builder::start`], whose cancel safety it also has.
    pub async fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().store(url).start().await
    }

    /// Begins to set a runtime up.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Submits a task. Once the future gives `Ok`, the task will run to success or be kept as
    /// failed. If it gives an error, the task is in it.
    ///
    /// The future is `Send + 'static`, and does nothing until it is polled. It waits at most
    /// `store_timeout` for each silent store.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the task is either accepted in full, and runs, or was never
    /// stored. To try again without knowing which, give both tries the same [`Submit::id`].
    pub fn submit<T: Task>(&self, task: T) -> Submit<T> {
        Submit::new(self.clone(), task)
    }

    /// Submits many tasks, written in batches, and gives a result for each, in order.
    ///
    /// It isn't one transaction: some may be accepted and others not. Once the store has proved
    /// unavailable, the tasks that are left are handed back untried.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, some of the first tasks may have been accepted, each in full.
    pub fn submit_all<T: Task, I: IntoIterator<Item = T>>(
        &self,
        tasks: I,
    ) -> impl Future<Output = Vec<Result<TaskHandle<T::Output>, SubmitError<T>>>>
    + Send
    + 'static
    + use<T, I> {
        submit::submit_all(
            self.clone(),
            tasks.into_iter().collect(),
            submit::Wishes::default().as_of_now(),
        )
    }

    /// Waits for the result of the task with this id, as [`TaskHandle::result`] does, on any node
    /// and after a restart.
    ///
    /// # Errors
    ///
    /// If the task failed for good, and if the id is unknown or its record was pruned. Under
    /// [`Durability::OnOverflow`], a task that succeeded from memory leaves no record. With a broker
    /// in the chain, an id is unknown only once the messages that were there have been drained.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn result<T: Task>(&self, id: TaskId) -> Result<T::Output, TaskError> {
        TaskHandle::new::<T>(Subscription::new(self.clone(), id), Placement::Stored).result().await
    }

    /// Waits until this node holds nothing, and no task that it could run is due or leased
    /// elsewhere. Tasks that aren't due yet, such as those in a backoff, don't count. Nor do those
    /// that are paused, stand in line behind such a task or a failed one, or wait for the replay
    /// schedule.
    ///
    /// It looks at every store and broker that answers, and waits while no store does. A task that
    /// awaits it waits for itself.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn idle(&self) {
        self.node.idle().await;
    }

    /// Stops the node without losing a task.
    ///
    /// Waiting tasks go back to the store. Running ones may finish until `shutdown_timeout`; the
    /// rest are then stopped and given back without spending an attempt. Meanwhile `submit` still
    /// works, and stores its task. What time is left goes to emptying the fallback stores.
    /// Afterwards the stores are closed, and calls give an error.
    ///
    /// Any clone may call it, any number of times. A task that awaits it waits for itself.
    ///
    /// # Errors
    ///
    /// [`Error::ShutdownIncomplete`], if a store that gave this node a lease is out of reach until
    /// the timeout has passed.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the shutdown goes ahead even if it is dropped.
    pub async fn shutdown(&self) -> Result<ShutdownReport, Error> {
        self.node.begin_shutdown("shutdown was called");
        self.node.shutdown.next_outcome().await
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("stores", &self.node.chain.labels())
            .field("namespace", &self.node.settings.namespace)
            .finish_non_exhaustive()
    }
}
