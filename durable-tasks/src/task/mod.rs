//! What `#[durable_task]` implements, and what its generated code calls.

#[doc(hidden)]
pub(crate) mod bounds;
#[doc(hidden)]
pub(crate) mod codec;
#[doc(hidden)]
pub(crate) mod definition;
pub(crate) mod fidelity;
#[doc(hidden)]
pub(crate) mod supplies;

use std::time::Duration;

use self::bounds::Shape;
use self::definition::Definition;
use crate::record::KeyRule;

/// A call of a [`#[durable_task]`](crate::durable_task) function that hasn't run yet.
///
/// Only the attribute implements this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a task",
    label = "not a task",
    note = "put `#[durable_task]` on the function, and pass its call without `.await`: `submit(send_receipt(42))`"
)]
pub trait Task: Send + Sized + 'static {
    /// The name that the task is stored and replayed under.
    const NAME: &'static str;

    /// What the task gives when it succeeds: the `T` of its `Result<T, E>`, or `()`.
    type Output: Send + 'static;

    /// The function's own return type, which [`testing::run`](crate::testing::run) gives.
    type Return: Shape<Output = Self::Output>;

    #[doc(hidden)]
    fn definition() -> &'static Definition<Self, Self::Return>;
}

/// What to do after a task returns an error. An `on_error` function gives it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Retry {
    /// Spend an attempt, and try again after the task's `backoff`.
    #[default]
    Backoff,
    /// Spend an attempt, and try again after this long.
    After(Duration),
    /// Try again after this long, without spending an attempt.
    Snooze(Duration),
    /// Fail for good now.
    Never,
}

/// The attribute's options, and where it was written.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct Options {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub max_attempts: u32,
    /// The first wait, and the longest.
    pub backoff: (Duration, Duration),
    pub timeout: Option<Duration>,
    pub priority: i8,
    pub queue: &'static str,
    pub has_key: bool,
    pub key_rule: Option<KeyRule>,
    pub unique_for: Option<Duration>,
    pub concurrency: Option<u32>,
    /// So many starts in so long.
    pub rate: Option<(u32, Duration)>,
    /// The schedule, and its time zone.
    pub cron: Option<(&'static str, &'static str)>,
    /// The options of the task that calls the `on_failed` function.
    pub on_failed: Option<&'static Options>,
    pub file: &'static str,
    pub line: u32,
}

impl Options {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    /// Whether only a claim can tell that it may start.
    pub(crate) fn waits_its_turn(&self) -> bool {
        self.is_limited() || self.key_rule.is_some_and(|rule| rule != KeyRule::Unique)
    }

    /// Whether one that comes from outside lacks anything.
    pub(crate) fn needs_preparing(&self) -> bool {
        self.has_key || self.priority != 0 || self.key_rule.is_some()
    }
}
