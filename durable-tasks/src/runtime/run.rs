//! One run of one task, on the application's runtime.

use std::any::Any;
use std::future::{Future, pending};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;

use super::hold::{Call, Hold, Job};
use super::node::Node;
use super::stop::StopReason;
use super::{Context, Runtime};
use crate::compression;
use crate::lifecycle::Ending;
use crate::registry::{Runnable, describe_missing, describe_panic};
use crate::task::Retry;
use crate::task::codec::CodecError;
use crate::task::definition::Body;
use crate::task::supplies::Supplies;

tokio::task_local! {
    static ON_A_WORKER: ();
}

/// Whether the caller is the body of a task.
pub(super) fn on_a_worker() -> bool {
    ON_A_WORKER.try_with(|()| ()).is_ok()
}

impl Node {
    /// Starts a job that the pool has given a worker.
    pub fn launch(self: &Arc<Self>, Job { hold, decoded, .. }: Job) {
        let run = Run { node: Arc::clone(self), hold, started: Instant::now(), ending: None };
        self.host.spawn(run.run(decoded));
    }
}

/// Holds a worker. However it comes to be dropped, the task is settled and the worker passed on.
struct Run {
    node: Arc<Node>,
    hold: Arc<Hold>,
    started: Instant,
    ending: Option<Ending>,
}

impl Run {
    async fn run(self, decoded: Option<Box<dyn Runnable>>) {
        if self.hold.stop.reason().is_some() {
            return self.end(Ending::Released);
        }
        let Call { id, name, key, .. } = &self.hold.call;
        tracing::trace!(task = &**name, %id, key, attempt = self.hold.attempt(), "task started");

        match catch_unwind(AssertUnwindSafe(|| self.bind(decoded))) {
            Ok(Ok(Body::Async(body))) => {
                let running = ON_A_WORKER.scope((), until_stopped(&self.hold, body));
                let ending = AssertUnwindSafe(running).catch_unwind().await;
                self.end(ending.unwrap_or_else(panicked));
            }
            Ok(Ok(Body::Blocking(body))) => {
                let hold = Arc::clone(&self.hold);
                // The thread takes the worker along, because it may outlive this future.
                let thread = tokio::task::spawn_blocking(move || {
                    let running = || ON_A_WORKER.sync_scope((), body);
                    self.end(catch_unwind(AssertUnwindSafe(running)).unwrap_or_else(panicked));
                });
                tokio::select! {
                    _ = thread => {}
                    () = raise_timeout(&hold) => {}
                }
            }
            Ok(Err(ending)) => self.end(ending),
            Err(panic) => self.end(panicked(panic)),
        }
    }

    fn bind(&self, decoded: Option<Box<dyn Runnable>>) -> Result<Body<Ending>, Ending> {
        let Self { node, hold, .. } = self;
        let task = match decoded {
            Some(task) => task,
            None => compression::unpack(&hold.call.payload, node.settings.max_payload)
                .and_then(|json| hold.entry.decode(&json))
                .map_err(undecodable)?,
        };
        let context = || -> Option<Box<dyn Any>> {
            Some(Box::new(Context {
                id: hold.call.id,
                attempt: hold.attempt(),
                stop: Arc::clone(&hold.stop),
                runtime: Runtime::borrowed(Arc::clone(node)),
            }))
        };
        task.bind(&Supplies { states: &node.states, context: &context }, node.settings.max_payload)
            .map_err(|missing| Ending::failed(describe_missing(hold.entry.options(), &missing)))
    }

    fn end(mut self, ending: Ending) {
        let stop = &self.hold.stop;
        self.ending = Some(match (stop.reason(), ending) {
            (None, ending) => ending,
            (Some(StopReason::Timeout), _) => {
                let timeout = self.hold.entry.options().timeout.unwrap_or_default();
                Ending::failed(format!("timed out after {timeout:?}"))
            }
            (Some(_), done @ Ending::Succeeded(_)) if !stop.seen_by_task() => done,
            (Some(_), _) => Ending::Released,
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let ending = self.ending.take().unwrap_or_else(|| {
            // Only a Tokio runtime that is going away drops a task, and it would drop the next too.
            self.node.begin_shutdown("the Tokio runtime is shutting down");
            Ending::Released
        });
        self.node.end_run(Arc::clone(&self.hold), ending, self.started);
    }
}

async fn until_stopped(hold: &Hold, body: Pin<Box<dyn Future<Output = Ending> + Send>>) -> Ending {
    let stopped = async {
        tokio::select! {
            () = hold.stop.raised() => {}
            () = raise_timeout(hold) => {}
        }
    };
    // The body comes first, so that one that ends at once never sets a timer.
    tokio::select! {
        biased;
        ending = body => ending,
        () = stopped => Ending::Released,
    }
}

async fn raise_timeout(hold: &Hold) {
    match hold.entry.options().timeout {
        Some(timeout) => tokio::time::sleep(timeout).await,
        None => pending().await,
    }
    hold.stop.raise(StopReason::Timeout);
}

/// A newer node may be able to read JSON that this one can't, but none can read what isn't JSON.
fn undecodable(error: CodecError) -> Ending {
    let retry = if let CodecError::Malformed(_) = error { Retry::Never } else { Retry::Backoff };
    Ending::Failed { reason: error.to_string(), retry }
}

fn panicked(panic: Box<dyn Any + Send>) -> Ending {
    Ending::failed(describe_panic(&*panic))
}
