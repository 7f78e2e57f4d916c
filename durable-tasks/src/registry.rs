//! From a name to a task that can run. Types are erased here, once; all above is not generic.

use std::any::Any;
use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::flow::Saved;
use crate::lifecycle::Ending;
use crate::task::codec::CodecError;
use crate::task::definition::Body;
use crate::task::supplies::{Missing, StateType, States, Supplies};
use crate::task::{Options, Retry, Task};

/// What each `#[durable_task]` registers at link time.
#[doc(hidden)]
pub struct Entry {
    options: fn() -> &'static Options,
    states: fn() -> Vec<StateType>,
    decode: fn(&[u8]) -> Decoded,
}

type Decoded = Result<Box<dyn Runnable>, CodecError>;

inventory::collect!(&'static Entry);

impl Entry {
    #[must_use]
    pub const fn of<T: Task>() -> Self {
        Self {
            options: || &T::definition().options,
            states: || (T::definition().states)(),
            decode: |json| Ok(Box::new(T::definition().arguments.decode(json)?)),
        }
    }

    /// The task that calls `T`'s `on_failed` function. It has `T`'s own payload.
    #[must_use]
    pub const fn after_failure_of<T: Task>() -> Self {
        Self {
            options: || T::definition().options.on_failed.unwrap_or(&T::definition().options),
            states: Vec::new,
            decode: |json| Ok(Box::new(AfterFailure(T::definition().arguments.decode(json)?))),
        }
    }

    /// What a run would lack.
    pub(crate) fn missing_state(&self, states: &States) -> Option<String> {
        let missing = states.first_missing(&(self.states)())?;
        Some(describe_missing(self.options(), &Missing(missing)))
    }

    pub(crate) fn options(&self) -> &'static Options {
        (self.options)()
    }

    pub(crate) fn decode(&self, json: &[u8]) -> Decoded {
        (self.decode)(json)
    }
}

/// A task of any type.
pub(crate) trait Runnable: Send {
    fn key(&self) -> Option<String>;

    fn bind(
        self: Box<Self>,
        supplies: &Supplies<'_>,
        saved: Option<&[u8]>,
        max_output: usize,
    ) -> Result<Body<Ending>, Missing>;
}

impl<T: Task> Runnable for T {
    fn key(&self) -> Option<String> {
        (T::definition().key)(self)
    }

    fn bind(
        self: Box<Self>,
        supplies: &Supplies<'_>,
        _: Option<&[u8]>,
        max_output: usize,
    ) -> Result<Body<Ending>, Missing> {
        let body = (T::definition().bind)(*self, supplies)?;
        Ok(body.map(move |returned| conclude::<T>(returned, max_output)))
    }
}

struct AfterFailure<T>(T);

impl<T: Task> Runnable for AfterFailure<T> {
    fn key(&self) -> Option<String> {
        self.0.key()
    }

    fn bind(
        self: Box<Self>,
        supplies: &Supplies<'_>,
        saved: Option<&[u8]>,
        _: usize,
    ) -> Result<Body<Ending>, Missing> {
        let on_failed = T::definition().on_failed.ok_or(Missing("on_failed"))?;
        let body = on_failed(self.0, Saved::read(saved).failure.unwrap_or_default(), supplies)?;
        Ok(body.map(|handled| match handled {
            Ok(()) => Ending::Succeeded(None),
            Err(error) => Ending::failed(with_causes(&*error)),
        }))
    }
}

fn conclude<T: Task>(returned: T::Return, max_output: usize) -> Ending {
    let definition = T::definition();
    let retry = catch_unwind(AssertUnwindSafe(|| (definition.on_error)(&returned)))
        .inspect_err(|_| tracing::error!(task = T::NAME, "on_error panicked; using the backoff"))
        .unwrap_or_default()
        .unwrap_or_default();
    match (definition.write_output)(returned, max_output) {
        Ok(Ok(json)) => Ending::Succeeded((json != b"null").then(|| json.into())),
        Ok(Err(error)) => Ending::Failed { reason: error.to_string(), retry: Retry::Never },
        Err(error) => Ending::Failed { reason: with_causes(&*error), retry },
    }
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    // Bounded, because an error may be its own source.
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(32) {
        let _ = write!(text, ": {cause}");
    }
    text
}

pub(crate) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    match message.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("panicked: {message}"),
        None => "panicked".to_owned(),
    }
}

/// Every task in the program, by its name and by each alias.
pub(crate) struct Registry(HashMap<&'static str, &'static Entry>);

impl Registry {
    /// The error lists each name that two tasks claim.
    pub fn collect() -> Result<Self, String> {
        let mut by_name = HashMap::new();
        let mut problems = Vec::new();
        for entry in entries() {
            let options = entry.options();
            for name in options.names() {
                if let Some(other) = by_name.insert(name, entry) {
                    let other = other.options();
                    problems.push(format!(
                        "the tasks at {}:{} and {}:{} are both named `{name}`; \
                         give one of them another `name` or alias",
                        other.file, other.line, options.file, options.line
                    ));
                }
            }
        }
        all_clear(&problems).map(|()| Self(by_name))
    }

    /// The error lists each task that the node `runs`, and that would lack a `#[state]` value.
    pub fn check_states(states: &States, runs: impl Fn(&Options) -> bool) -> Result<(), String> {
        let run_here = entries().into_iter().filter(|entry| runs(entry.options()));
        all_clear(&run_here.filter_map(|entry| entry.missing_state(states)).collect::<Vec<_>>())
    }

    pub fn get(&self, name: &str) -> Option<&'static Entry> {
        self.0.get(name).copied()
    }
}

pub(crate) fn describe_missing(options: &Options, Missing(state): &Missing) -> String {
    let Options { name, file, line, .. } = options;
    format!(
        "the task `{name}` at {file}:{line} needs a #[state] value of type `{state}`; \
         pass one to .state(..)"
    )
}

/// In source order, because the order of linking would make messages vary.
pub(crate) fn entries() -> Vec<&'static Entry> {
    let mut entries: Vec<_> = inventory::iter::<&Entry>.into_iter().copied().collect();
    entries.sort_by_key(|entry| (entry.options().file, entry.options().line));
    entries
}

fn all_clear(problems: &[String]) -> Result<(), String> {
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
}
