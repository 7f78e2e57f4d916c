//! The typed side of submitting: the checks, and the futures that a caller awaits.

use std::collections::VecDeque;
use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use super::handle::{Subscription, TaskHandle};
use super::hold::Call;
use super::intake::{Encoded, Receipt};
use super::node::Node;
use super::settings::Durability;
use super::submit_error::{Refusal, SubmitError, SubmitErrorKind};
use super::{Runtime, span};
use crate::flow;
use crate::record::{MAX_KEY_BYTES, State, TaskId, Timestamp, TraceContext, When};
use crate::task::Task;

/// How many tasks of one `submit_all` wait for the store at once: a batch, and the next.
const WINDOW: usize = 2000;

type Submitted<T> = Result<TaskHandle<<T as Task>::Output>, SubmitError<T>>;

/// The future of [`Runtime::submit`], which can be given a time, a priority and an id before it is
/// awaited.
#[must_use = "a task is submitted only when this is awaited or spawned"]
pub struct Submit<T: Task> {
    pub(super) unsent: Option<(Runtime, T)>,
    pub(super) wishes: Wishes,
    sending: Option<Pin<Box<dyn Future<Output = Submitted<T>> + Send>>>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Wishes {
    pub id: Option<TaskId>,
    due: Option<When>,
    priority: Option<i8>,
    trace: Option<TraceContext>,
}

impl Wishes {
    /// A future may be made in a span and spawned, or made outside one and instrumented.
    pub fn as_of_now(&self) -> Self {
        Self { trace: span::current_trace().or_else(|| self.trace.clone()), ..*self }
    }
}

impl<T: Task> Submit<T> {
    pub(super) fn new(runtime: Runtime, task: T) -> Self {
        Self { unsent: Some((runtime, task)), wishes: Wishes::default().as_of_now(), sending: None }
    }

    /// Runs the task no sooner than this long after it is stored, by the store's clock.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.wishes.due = (!delay.is_zero()).then(|| When::delayed(delay));
        self
    }

    /// Runs the task no sooner than this time, by the store's clock.
    pub fn at(mut self, time: SystemTime) -> Self {
        self.wishes.due = Some(When::At(Timestamp::not_before(time)));
        self
    }

    /// Replaces the attribute's `priority` for this task. Higher runs first.
    pub fn priority(mut self, priority: i8) -> Self {
        self.wishes.priority = Some(priority);
        self
    }

    /// Gives the task this id. While the store has a task with the id, this is that task: nothing
    /// is added, and the placement is [`Placement::Duplicate`](crate::Placement::Duplicate).
    pub fn id(mut self, id: TaskId) -> Self {
        self.wishes.id = Some(id);
        self
    }
}

// The task is moved out before anything is pinned.
impl<T: Task> Unpin for Submit<T> {}

impl<T: Task> Future for Submit<T> {
    type Output = Result<TaskHandle<T::Output>, SubmitError<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((runtime, task)) = self.unsent.take() {
            let wishes = self.wishes.as_of_now();
            self.sending =
                Some(Box::pin(async move { send(runtime, task, wishes).await?.wait().await }));
        }
        self.sending.as_mut().map_or(Poll::Pending, |sending| sending.as_mut().poll(context))
    }
}

impl<T: Task> fmt::Debug for Submit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submit").field("task", &T::NAME).finish_non_exhaustive()
    }
}

pub(super) async fn submit_all<T: Task>(
    runtime: Runtime,
    tasks: Vec<T>,
    wishes: Wishes,
) -> Vec<Submitted<T>> {
    let wishes = wishes.as_of_now();
    let mut results = Vec::with_capacity(tasks.len());
    let mut window = VecDeque::<Result<Underway<T>, SubmitError<T>>>::new();
    let mut tasks = tasks.into_iter();
    // Once the store has failed one, the rest come back at once, not after a deadline per batch.
    let mut outage: Option<Refusal> = None;
    loop {
        while window.len() < WINDOW
            && let Some(task) = tasks.next()
        {
            window.push_back(match &outage {
                None => send(runtime.clone(), task, wishes.clone()).await,
                Some(refusal) => {
                    runtime.node.count_refusal(&T::NAME.into());
                    Err(SubmitError::new(task, TaskId::new(), refusal.clone()))
                }
            });
        }
        let result = match window.pop_front() {
            Some(Ok(underway)) => underway.wait().await,
            Some(Err(refused)) => Err(refused),
            None => return results,
        };
        if let (Err(error), None) = (&result, &outage)
            && error.kind() == SubmitErrorKind::StoreUnavailable
        {
            outage = Some(Refusal::new(error.kind(), error.reason()));
        }
        results.push(result);
    }
}

/// A task that is on its way to the store. The caller's own value is kept for an error.
struct Underway<T> {
    task: T,
    id: TaskId,
    subscription: Subscription,
    receipt: Receipt,
}

impl<T: Task> Underway<T> {
    async fn wait(self) -> Submitted<T> {
        match self.receipt.placement().await {
            Ok((placement, accepted)) => {
                Ok(TaskHandle::new::<T>(self.subscription.after(accepted), placement))
            }
            Err(refusal) => Err(SubmitError::new(self.task, self.id, refusal)),
        }
    }
}

async fn send<T: Task>(
    runtime: Runtime,
    task: T,
    wishes: Wishes,
) -> Result<Underway<T>, SubmitError<T>> {
    // A loop of submits that never wait for the store must let their tasks run before the pool is
    // full. Tokio makes a task yield after 128 units.
    let units = if runtime.node.settings.durability == Durability::OnOverflow { 16 } else { 1 };
    for _ in 0..units {
        tokio::task::coop::consume_budget().await;
    }

    let node = Arc::clone(&runtime.node);
    let id = wishes.id.unwrap_or_default();
    let routed = encode(&node, &task, id, wishes)
        .and_then(|encoded| Ok((node.route(&encoded, &task, &runtime)?, encoded)));
    let (route, encoded) = match routed {
        Ok(routed) => routed,
        Err(refusal) => return Err(SubmitError::new(task, id, refusal)),
    };
    // Before the task can run, so that its result has somewhere to go.
    let subscription = Subscription::new(runtime, id);
    match node.take_in(encoded, route).await {
        Ok(receipt) => Ok(Underway { task, id, subscription, receipt }),
        Err(refusal) => Err(SubmitError::new(task, id, refusal)),
    }
}

pub(super) fn encode<T: Task>(
    node: &Node,
    task: &T,
    id: TaskId,
    wishes: Wishes,
) -> Result<Encoded, Refusal> {
    let definition = T::definition();
    let entry = node.registry.get(T::NAME).ok_or_else(|| {
        let reason = "it wasn't registered when the runtime started; load its library before that";
        Refusal::new(SubmitErrorKind::Invalid, reason)
    })?;
    if wishes.due.is_some() && entry.options().cron.is_some() {
        let reason =
            "a delayed cron task would hold up its ticks; delay another task that submits it";
        return Err(Refusal::new(SubmitErrorKind::Invalid, reason));
    }
    let (payload, decoded) = definition.arguments.round_trip(task, node.settings.max_payload)?;
    let key = (definition.key)(&decoded);
    if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
        let reason =
            format!("its key is over {MAX_KEY_BYTES} bytes; put #[key] on a shorter value");
        return Err(Refusal::new(SubmitErrorKind::TooLarge, reason));
    }
    Ok(Encoded {
        call: Call { id, name: T::NAME.into(), key, payload: payload.into() },
        entry,
        decoded: Box::new(decoded),
        state: State { trace: wishes.trace, ..flow::first_state(entry.options(), wishes.priority) },
        due: wishes.due,
        id_was_given: wishes.id.is_some(),
    })
}
