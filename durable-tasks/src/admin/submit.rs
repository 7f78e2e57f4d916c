//! Submitting a task by its name, without its code.

use std::fmt;
use std::time::Duration;

use serde::de::IgnoredAny;

use crate::chain::Chain;
use crate::compression;
use crate::error::Error;
use crate::record::{
    DEFAULT_MAX_PAYLOAD, MAX_KEY_BYTES, MAX_NAME_BYTES, State, TaskId, When, is_a_name,
};
use crate::store::{Insert, Write};

/// A task for [`Admin::submit`](super::Admin::submit).
///
/// The node that knows the name gives it its key, its priority and its place under `unique` or
/// `ordered`, as for one that is inserted with SQL.
#[derive(Clone)]
#[must_use]
pub struct NewTask {
    id: TaskId,
    name: String,
    arguments: String,
    key: Option<String>,
    priority: i8,
    delay: Duration,
}

impl NewTask {
    /// The most bytes of arguments, which is a node's default `max_payload`.
    pub const MAX_ARGUMENT_BYTES: usize = DEFAULT_MAX_PAYLOAD;

    /// `arguments` is a JSON object, keyed by the names of the function's parameters.
    pub fn new(name: impl AsRef<str>, arguments: impl Into<String>) -> Self {
        let (name, arguments) = (name.as_ref().trim().to_owned(), arguments.into());
        Self { id: TaskId::new(), name, arguments, key: None, priority: 0, delay: Duration::ZERO }
    }

    /// While the store has a task with this id, this is that task, and nothing is added.
    pub fn id(self, id: TaskId) -> Self {
        Self { id, ..self }
    }

    /// What it is found by, unless a node gives it the key of its `#[key]` argument.
    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Replaces the attribute's `priority`, unless it is 0.
    pub fn priority(self, priority: i8) -> Self {
        Self { priority, ..self }
    }

    /// Runs it no sooner than this long after it is stored.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(super) fn into_insert(self) -> Result<Insert, Error> {
        let Self { id, name, arguments, key, priority, delay } = self;
        let json = arguments.trim_start_matches('\u{feff}').trim();
        let problem = if !is_a_name(&name, MAX_NAME_BYTES) {
            format!("no task can have that name; give 1 to {MAX_NAME_BYTES} bytes of plain text")
        } else if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            format!("the key is over {MAX_KEY_BYTES} bytes; shorten it")
        } else if arguments.len() > Self::MAX_ARGUMENT_BYTES {
            "the arguments are over 8 MiB; keep the data elsewhere, and pass where it is".to_owned()
        } else if !json.starts_with('{') {
            r#"the arguments aren't a JSON object; write them like {"order_id": 42}"#.to_owned()
        } else if let Err(error) = serde_json::from_str::<IgnoredAny>(json) {
            format!("the arguments aren't valid JSON: {error}")
        } else {
            return Ok(Insert {
                key,
                state: State { priority, unprepared: true, ..State::default() },
                due: When::delayed(delay),
                ..Insert::new(id, name, compression::pack(&json.to_owned().into()))
            });
        };
        Err(Error::Invalid(problem))
    }
}

impl fmt::Debug for NewTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, name, key, .. } = self;
        let mut task = f.debug_struct("NewTask");
        task.field("id", id).field("name", name).field("key", key).finish_non_exhaustive()
    }
}

pub(super) async fn submit(chain: &Chain, insert: Insert) -> Result<TaskId, Error> {
    let (id, weight, store) = (insert.id, insert.payload.len(), chain.first_store()?);
    store.committer.request(Write::Insert(insert), weight).await?;
    store.ask_for_survey();
    Ok(id)
}
