//! Testing tasks: [`run`] runs one body by itself, and `Runtime::test` gives a whole runtime that
//! needs no server.

mod sink;

use std::any::Any;
use std::fmt;
use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::registry::describe_missing;
use crate::runtime::checkpoint;
#[cfg(feature = "sqlite")]
pub use crate::runtime::test::{Drained, TestRuntime};
use crate::task::definition::Body;
use crate::task::supplies::{States, Supplies};
use crate::{CheckpointError, Context, Runtime, Task, TaskId};

/// Runs a task's function once, and gives what it returns.
///
/// ```standalone_crate
/// use durable_tasks::{Context, durable_task, testing};
///
/// #[durable_task]
/// async fn greet(name: String, #[state] greeting: String, #[context] context: Context) -> Result<String, String> {
///     Ok(format!("{greeting}, {name} ({})", context.attempt()))
/// }
///
/// # #[tokio::main] async fn main() {
/// let returned = testing::run(greet("Kim".into())).state("Hello".to_owned()).attempt(3).await;
/// assert_eq!(returned, Ok("Hello, Kim (3)".to_owned()));
/// # }
/// ```
///
/// The arguments go through JSON as they do in `submit`. The task's `timeout`, `on_error` and
/// retries don't apply.
///
/// # Panics
///
/// To fail the test, awaiting it panics if the task does, if `submit` would refuse an argument, or
/// if a `#[state]` value is missing.
pub fn run<T: Task>(task: T) -> Run<T> {
    Run {
        task,
        states: States::default(),
        id: TaskId::new(),
        attempt: 1,
        runtime: None,
        saved: None,
        scheduled_at: None,
    }
}

/// A run that [`run`] has prepared. Await it.
#[must_use = "the task runs only when this is awaited"]
pub struct Run<T> {
    task: T,
    states: States,
    id: TaskId,
    attempt: u32,
    runtime: Option<Runtime>,
    saved: Option<Result<Bytes, CheckpointError>>,
    scheduled_at: Option<SystemTime>,
}

impl<T: Task> Run<T> {
    /// A value for the task's `#[state]` parameter of this type.
    pub fn state<S: Clone + Send + Sync + 'static>(mut self, value: S) -> Self {
        self.states.insert(value);
        self
    }

    /// What [`Context::attempt`] gives. 1 by default.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    /// What [`Context::id`] gives. A fresh id by default.
    pub fn id(mut self, id: TaskId) -> Self {
        self.id = id;
        self
    }

    /// What [`Context::restored`] gives. By default there is no checkpoint.
    pub fn restored<C: Serialize + DeserializeOwned>(mut self, checkpoint: &C) -> Self {
        self.saved = Some(checkpoint::encode(checkpoint, usize::MAX));
        self
    }

    /// What [`Context::scheduled_at`] gives. `None` by default.
    pub fn scheduled_at(mut self, tick: SystemTime) -> Self {
        self.scheduled_at = Some(tick);
        self
    }

    /// What [`Context::runtime`] gives. By default that is a runtime which accepts follow-up tasks
    /// and neither keeps nor runs them.
    pub fn runtime(mut self, runtime: &Runtime) -> Self {
        self.runtime = Some(runtime.clone());
        self
    }

    async fn bind(self) -> Result<Body<T::Return>, String> {
        let Self { task, states, id, attempt, runtime, saved, scheduled_at } = self;
        let saved = saved.transpose().map_err(|error| error.to_string())?;
        let definition = T::definition();
        let (_, task) = definition
            .arguments
            .round_trip(&task, usize::MAX)
            .map_err(|error| error.to_string())?;
        let runtime = match runtime {
            None if definition.takes_context => {
                let sink = Runtime::builder().custom_store(sink::Sink).submit_only();
                Some(sink.start().await.map_err(|error| error.to_string())?)
            }
            runtime => runtime,
        };
        let context = || -> Option<Box<dyn Any>> {
            let (runtime, saved) = (runtime.clone()?, saved.clone());
            Some(Box::new(Context {
                id,
                attempt,
                stop: Arc::default(),
                runtime,
                saved,
                scheduled_at,
            }))
        };
        (definition.bind)(task, &Supplies { states: &states, context: &context })
            .map_err(|missing| describe_missing(&definition.options, &missing))
    }
}

impl<T: Task<Return: Send>> IntoFuture for Run<T> {
    type Output = T::Return;
    type IntoFuture = Pin<Box<dyn Future<Output = T::Return> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let body = self.bind().await;
            match body.unwrap_or_else(|problem| panic!("can't run `{}`: {problem}", T::NAME)) {
                Body::Async(future) => future.await,
                Body::Blocking(function) => tokio::task::spawn_blocking(function)
                    .await
                    .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
            }
        })
    }
}

impl<T: Task> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("task", &T::NAME).finish_non_exhaustive()
    }
}
