//! The forms that an `on_failed` function may have.

use std::error::Error;
use std::future::Future;

use super::Context;
use crate::task::Task;
use crate::task::definition::{Body, Handled};
use crate::task::supplies::{Missing, Supplies};

/// Implemented by what an `on_failed` function returns. `Form` keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "an `on_failed` function can't return `{Self}`",
    label = "must give `()` or `Result<(), E>`, and if it is `async`, be `Send`",
    note = "write `async fn(task: TheTask, error: String)`, a plain `fn`, or a `#[durable_task]` with those two arguments"
)]
pub trait Reaction<Form>: Sized {
    fn body(
        call: impl FnOnce() -> Self + Send + 'static,
        supplies: &Supplies<'_>,
    ) -> Result<Body<Handled>, Missing>;
}

pub trait Plain {
    fn handled(self) -> Handled;
}

impl Plain for () {
    fn handled(self) -> Handled {
        Ok(())
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> Plain for Result<(), E> {
    fn handled(self) -> Handled {
        self.map_err(Into::into)
    }
}

pub enum AsPlain {}
pub enum AsFuture {}
pub enum AsTask {}

impl<R: Plain> Reaction<AsPlain> for R {
    fn body(
        call: impl FnOnce() -> R + Send + 'static,
        _: &Supplies<'_>,
    ) -> Result<Body<Handled>, Missing> {
        Ok(Body::blocking(|| call().handled()))
    }
}

impl<F: Future<Output: Plain> + Send + 'static> Reaction<AsFuture> for F {
    fn body(
        call: impl FnOnce() -> F + Send + 'static,
        _: &Supplies<'_>,
    ) -> Result<Body<Handled>, Missing> {
        Ok(Body::Async(Box::pin(async { call().await.handled() })))
    }
}

impl<H: Task> Reaction<AsTask> for H {
    fn body(
        call: impl FnOnce() -> H + Send + 'static,
        supplies: &Supplies<'_>,
    ) -> Result<Body<Handled>, Missing> {
        let context: Context = supplies.context()?;
        // The same id each time, so that a rerun submits no second one.
        let id = crate::TaskId::derived(context.id().as_bytes());
        Ok(Body::Async(Box::pin(async move {
            context.runtime().submit(call()).id(id).await?;
            Ok(())
        })))
    }
}

/// Calls an `on_failed` function. A mismatch shows on the path that names it.
pub fn apply_on_failed<T: Send + 'static, R: Reaction<Form> + 'static, Form>(
    (task, error, supplies): (T, String, &Supplies<'_>),
    on_failed: fn(T, String) -> R,
) -> Result<Body<Handled>, Missing> {
    R::body(move || on_failed(task, error), supplies)
}
