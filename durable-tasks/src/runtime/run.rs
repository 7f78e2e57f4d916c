//! One run of one task, on the application's runtime.

use std::any::Any;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tracing::{Instrument, Span};

use super::hold::{Call, Hold, Job};
use super::node::Node;
use super::stop::StopReason;
use super::{Context, middleware, span};
use crate::compression;
use crate::lifecycle::Ending;
use crate::registry::{Runnable, describe_missing, describe_panic};
use crate::sync::lock;
use crate::task::Retry;
use crate::task::codec::CodecError;
use crate::task::definition::Body;
use crate::task::supplies::Supplies;

/// A start that a `rate` allowed longer ago than this would crowd the starts after it.
const RATE_SLACK: Duration = Duration::from_millis(100);
/// How long middleware may go on after the run that it wraps was stopped.
const MIDDLEWARE_GRACE: Duration = Duration::from_millis(250);

tokio::task_local! {
    static CURRENT: Arc<Hold>;
}

/// The task whose body the caller is.
pub(super) fn current() -> Option<Arc<Hold>> {
    CURRENT.try_with(Arc::clone).ok()
}

impl Node {
    /// Starts a job that the pool has given a worker.
    pub fn launch(self: &Arc<Self>, job: Job) {
        self.host.spawn(self.run_of(job));
    }

    /// The same for the services thread, once that has nothing else to do. A commit's callers then
    /// hear first, and its tasks reach the application's runtime together, with one wake-up.
    pub fn launch_soon(self: &Arc<Self>, job: Job) {
        let mut jobs = lock(&self.to_launch);
        jobs.push(job);
        if jobs.len() > 1 {
            return;
        }
        drop(jobs);
        let node = Arc::clone(self);
        self.services.spawn(async move {
            let jobs = std::mem::take(&mut *lock(&node.to_launch));
            let is_alone = jobs.len() == 1;
            let mut runs = Vec::from_iter(jobs.into_iter().map(|job| node.run_of(job)));
            match runs.pop_if(|_| is_alone) {
                Some(run) => node.host.spawn(run),
                None => {
                    node.host.spawn(async { runs.into_iter().map(tokio::spawn).for_each(drop) })
                }
            };
        });
    }

    fn run_of(
        self: &Arc<Self>,
        Job { hold, decoded, since }: Job,
    ) -> impl Future<Output = ()> + use<> {
        let (options, started) = (hold.entry.options(), Instant::now());
        if self.pauses.covers(options) || options.rate.is_some() && started - since > RATE_SLACK {
            hold.stop.raise(StopReason::Withdrawn);
        }
        hold.has_a_worker.store(true, Ordering::Relaxed);
        let run = Run {
            node: Arc::clone(self),
            hold,
            started,
            span: OnceLock::new(),
            ending: Mutex::default(),
        };
        CURRENT.scope(Arc::clone(&run.hold), Arc::new(run).run(decoded, started - since))
    }
}

/// Holds a worker. However it comes to be dropped, the task is settled and the worker passed on.
struct Run {
    node: Arc<Node>,
    hold: Arc<Hold>,
    started: Instant,
    /// Unset if it was stopped before it began.
    span: OnceLock<Span>,
    ending: Mutex<Option<Ending>>,
}

impl Run {
    async fn run(self: Arc<Self>, decoded: Option<Box<dyn Runnable>>, queued: Duration) {
        if self.hold.stop.reason().is_some() {
            return;
        }
        let Call { id, name, key, .. } = &self.hold.call;
        tracing::trace!(task = &**name, %id, key, attempt = self.hold.attempt(), "task started");
        self.node.events.of(name).wait.time(self.hold.waited + queued);

        // The body comes first, so that one that ends at once never sets a timer.
        let running = async {
            match self.node.middleware.is_empty() {
                true => tokio::select! {
                    biased;
                    ending = self.attempt(decoded) => ending,
                    () = stopped(&self.hold) => None,
                },
                false => Box::pin(self.attempt_within_middleware(decoded)).await,
            }
        };
        let ending =
            running.instrument(self.span.get_or_init(|| span::of_run(&self.hold)).clone()).await;
        if ending.is_some() {
            *lock(&self.ending) = ending;
        }
    }

    async fn attempt_within_middleware(
        self: &Arc<Self>,
        decoded: Option<Box<dyn Runnable>>,
    ) -> Option<Ending> {
        let run = Arc::clone(self);
        let innermost = Box::pin(async move {
            let ending = tokio::select! {
                biased;
                ending = run.attempt(decoded) => ending,
                () = run.hold.stop.raised() => None,
            };
            run.judge(ending).unwrap_or(Ending::Released)
        });
        let wrapped = middleware::wrap(&self.node, &self.hold, innermost);
        let ending = tokio::select! {
            biased;
            ending = AssertUnwindSafe(wrapped).catch_unwind() => ending.unwrap_or_else(panicked),
            () = stopped(&self.hold).then(|()| tokio::time::sleep(MIDDLEWARE_GRACE)) => return None,
        };
        // A plain function that was told to stop may yet succeed.
        (!matches!(ending, Ending::Released)).then_some(ending)
    }

    async fn attempt(self: &Arc<Self>, decoded: Option<Box<dyn Runnable>>) -> Option<Ending> {
        match catch_unwind(AssertUnwindSafe(|| self.bind(decoded))) {
            Ok(Ok(Body::Async(body))) => {
                Some(AssertUnwindSafe(body).catch_unwind().await.unwrap_or_else(panicked))
            }
            Ok(Ok(Body::Blocking(body))) => {
                // The thread takes the worker along, because it may outlive this future.
                let (run, span) = (Arc::clone(self), Span::current());
                let thread = tokio::task::spawn_blocking(move || {
                    let running =
                        || span.in_scope(|| CURRENT.sync_scope(Arc::clone(&run.hold), body));
                    let ending = catch_unwind(AssertUnwindSafe(running)).unwrap_or_else(panicked);
                    lock(&run.ending).get_or_insert(ending);
                });
                let _ = thread.await;
                lock(&self.ending).take()
            }
            Ok(Err(ending)) => Some(ending),
            Err(panic) => Some(panicked(panic)),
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
        let context = || -> Option<Box<dyn Any>> { Some(Box::new(Context::of(node, hold))) };
        let supplies = Supplies { states: &node.states, context: &context };
        task.bind(&supplies, hold.saved.as_deref(), node.settings.max_payload)
            .map_err(|missing| Ending::failed(describe_missing(hold.entry.options(), &missing)))
    }

    /// What counts, given how the body ended, if it did. `None` if it was dropped for no reason.
    fn judge(&self, ending: Option<Ending>) -> Option<Ending> {
        let stop = &self.hold.stop;
        Some(match (stop.reason(), ending) {
            (None, ending) => ending?,
            (Some(StopReason::Timeout), _) => {
                let timeout = self.hold.entry.options().timeout.unwrap_or_default();
                Ending::failed(format!("timed out after {timeout:?}"))
            }
            (Some(_), Some(done @ Ending::Succeeded(_))) if !stop.seen_by_task() => done,
            (Some(_), _) => Ending::Released,
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let ending = lock(&self.ending).take();
        let ending = self.judge(ending).unwrap_or_else(|| {
            // Only a Tokio runtime that is going away drops a task, and it would drop the next too.
            self.node.begin_shutdown("the Tokio runtime is shutting down");
            Ending::Released
        });
        if let Some(span) = self.span.take() {
            span::end(&span, &ending);
            self.node.events.of(&self.hold.call.name).run.time(self.started.elapsed());
        }
        self.node.end_run(Arc::clone(&self.hold), ending, self.started);
    }
}

async fn stopped(hold: &Hold) {
    tokio::select! {
        () = hold.stop.raised() => {}
        () = raise_timeout(hold) => {}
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
