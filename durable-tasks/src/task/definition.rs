//! All that the runtime needs to know of one task function.

use std::error::Error;
use std::future::Future;
use std::pin::Pin;

use super::codec::{Codec, CodecError};
use super::supplies::{Missing, StateType, Supplies};
use super::{Options, Retry};

/// Of the task type `T` and its function's return type `R`. It has no bounds, so that a type that
/// breaks one is reported only where the definition is built.
pub struct Definition<T, R> {
    pub options: Options,
    pub arguments: Codec<T>,
    pub write_output: fn(R, usize) -> Written,
    /// Gives the output as the function would have returned it.
    pub read_output: fn(&[u8]) -> Result<R, CodecError>,
    pub key: fn(&T) -> Option<String>,
    pub states: fn() -> Vec<StateType>,
    pub takes_context: bool,
    pub bind: fn(T, &Supplies<'_>) -> Result<Body<R>, Missing>,
    /// `None` unless the function returned an error.
    pub on_error: fn(&R) -> Option<Retry>,
    /// Is given the task and its last error.
    pub on_failed: Option<OnFailed<T>>,
}

pub type OnFailed<T> = fn(T, String, &Supplies<'_>) -> Result<Body<Handled>, Missing>;
pub type Handled = Result<(), Box<dyn Error + Send + Sync>>;

/// The function's own error, or else its output as JSON, if that can be stored.
pub type Written = Result<Result<Vec<u8>, CodecError>, Box<dyn Error + Send + Sync>>;

/// A task's function with all its arguments, ready to run.
pub enum Body<R> {
    Async(Pin<Box<dyn Future<Output = R> + Send>>),
    Blocking(Box<dyn FnOnce() -> R + Send>),
}

impl<R: 'static> Body<R> {
    pub fn task_body_must_be_send(future: impl Future<Output = R> + Send + 'static) -> Self {
        Self::Async(Box::pin(future))
    }

    pub fn blocking(function: impl FnOnce() -> R + Send + 'static) -> Self {
        Self::Blocking(Box::new(function))
    }

    pub(crate) fn map<U: 'static>(self, then: impl FnOnce(R) -> U + Send + 'static) -> Body<U> {
        match self {
            Self::Async(future) => Body::Async(Box::pin(async move { then(future.await) })),
            Self::Blocking(function) => Body::blocking(move || then(function())),
        }
    }
}

/// Calls an `on_error` function. A mismatch with its parameter shows on the path that names it.
pub fn apply_on_error<T, E>(returned: &Result<T, E>, on_error: fn(&E) -> Retry) -> Option<Retry> {
    returned.as_ref().err().map(on_error)
}
