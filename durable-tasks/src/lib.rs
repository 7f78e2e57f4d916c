//! Background work that may be late, but is never lost.
//!
//! Put [`#[durable_task]`](durable_task) on a function, and [`submit`](Runtime::submit) a call of
//! it. The task runs in a bounded pool, and survives a full pool, a shutdown and a crash.
//!
//! ```standalone_crate
//! use durable_tasks::{Runtime, durable_task};
//!
//! #[durable_task]
//! async fn send_receipt(order_id: u64, email: String) -> anyhow::Result<String> {
//!     Ok(format!("receipt for order {order_id} sent to {email}"))
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     // A real program names a file, "sqlite://tasks.db", or a server, "postgres://localhost/shop".
//!     let tasks = Runtime::open("sqlite::memory:").await?;
//!     let receipt = tasks.submit(send_receipt(42, "kim@example.com".into())).await?;
//!     assert_eq!(receipt.result().await?, "receipt for order 42 sent to kim@example.com");
//!     tasks.shutdown().await?;
//!     Ok(())
//! }
//! ```
//!
//! Once `submit` returns `Ok`, the task runs to success or is kept as [`Status::Failed`]. After a
//! crash it may run a second time, so make its effects idempotent with [`Context::id`].
//!
//! | To | See |
//! |---|---|
//! | Define a task: its retries, priority, limits and schedule | [`durable_task`] |
//! | Choose a store, size the pool, share state | [`Builder`] |
//! | Submit, list, retry, cancel and pause tasks, and shut down | [`Runtime`] |
//! | Do that from a program without the tasks' code | [`admin`] |
//! | Checkpoint a long task, and report its progress | [`Context`] |
//! | Hear of outages and failures | [`alert`] |
//! | Answer liveness and readiness probes | [`Runtime::health`] |
//! | Test tasks, and the code that submits them | [`testing`] |
//! | Write a store or a broker of your own | [`store`], [`broker`] |
//!
//! The Cargo features `sqlite`, `redis`, `postgres` and `mysql` each bring one store; the first two
//! are on by default. `kafka` and `rocketmq` each bring one broker, and `alerts` brings the sinks
//! that send alerts over HTTP. `dashboard` brings the module of that name, `cli` the `durable-tasks`
//! command, and `opentelemetry` stores the submitter's trace context with each task.

#![warn(missing_docs)]
// The RocketMQ client's futures nest too deeply for the default.
#![recursion_limit = "256"]

pub mod admin;
pub mod alert;
pub mod broker;
mod chain;
mod compression;
#[cfg(feature = "dashboard")]
pub mod dashboard;
mod error;
mod flow;
mod lifecycle;
mod meters;
mod record;
mod registry;
mod runtime;
mod scheme;
pub mod store;
mod sync;
mod task;
pub mod testing;
#[cfg(any(feature = "redis", feature = "alerts"))]
mod tls;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

/// Makes a function a task: calling it builds a value for [`Runtime::submit`].
///
/// ```
/// use durable_tasks::{Context, Retry, durable_task};
/// # #[derive(Clone)] struct Mailer;
///
/// #[durable_task(name = "orders.receipt", max_attempts = 5, timeout = "30s")]
/// async fn send_receipt(
///     #[key] order_id: u64,
///     #[serde(default)] copies: u32,
///     #[state] mailer: Mailer,
///     #[context] context: Context,
/// ) -> std::io::Result<()> {
///     // ...
///     Ok(())
/// }
///
/// let task: SendReceiptTask = send_receipt(42, 1);
/// assert_eq!(task.order_id, 42);
/// ```
///
/// The function may be `async` or plain; a plain one runs on a blocking thread. Its arguments are
/// owned serde types. It returns `()` or a `Result<T, E>`, where `T` is a serde type and `E`
/// converts into `Box<dyn Error + Send + Sync>`.
///
/// | On a parameter | Meaning |
/// |---|---|
/// | `#[key]` | The business id, by its `Display`. It is searchable and logged, and is the scope of `unique` and `ordered` |
/// | `#[state]` | Not stored or passed: a clone of the value of that type given to [`Builder::state`] |
/// | `#[context]` | Not stored or passed: the run's [`Context`] |
/// | `#[serde(..)]` | Applies to the argument as to a field of a struct |
///
/// | Option | Default |
/// |---|---|
/// | `name = "orders.receipt"` | The function's name |
/// | `aliases = ["old_name"]`: other names that it may be stored under | None |
/// | `max_attempts = 3` | 30, which spans about four days |
/// | `backoff = "1s..6h"`, or a fixed `"5s"` | `"1s..6h"`, doubling, with jitter |
/// | `timeout = "30s"`, or `"none"` | `"1h"` |
/// | `on_error = path`, a `fn(&E) -> `[`Retry`] | [`Retry::Backoff`] for every error |
/// | `on_failed = path`, a function of the task and its last error, a `String`, for when it fails for good | None |
/// | `priority = 5`: an `i8`, higher first | 0 |
/// | `queue = "video"`: a budget of workers of its own | `"default"` |
/// | `unique`: one unfinished task per key. `unique = "24h"`: and none for that long after one was accepted | No |
/// | `ordered`: the tasks of a key run one at a time, in order. `ordered = "skip_failed"`: and pass a failed one | No |
/// | `concurrency = 4`: the most that run at once on all nodes | No limit |
/// | `rate = "100/s"`, or `"5/10m"`: the most starts on all nodes | No limit |
/// | `cron = "0 3 * * *"`, or six fields with seconds first; `timezone = "Asia/Shanghai"` | None; UTC |
/// | `crate = path`, if this crate goes by another name | `::durable_tasks` |
///
/// A duration is a whole number and one of `ms`, `s`, `m`, `h` and `d`.
pub use durable_tasks_macros::durable_task;

pub use crate::admin::{Stats, TaskFilter, TaskPage, TaskRecord};
pub use crate::alert::{Alert, AlertKind};
pub use crate::error::Error;
pub use crate::record::{ParseStatusError, ParseTaskIdError, Progress, Status, TaskId};
pub use crate::runtime::{
    Builder, CheckpointError, Context, Decision, Durability, Health, Next, Placement, Rejected,
    RunOutcome, Runtime, ShutdownReport, Submit, SubmitError, SubmitErrorKind, TaskError,
    TaskHandle,
};
pub use crate::task::{Retry, Task};
