//! Adding tasks with the ids and states that they had in another store.

use bytes::Bytes;
use futures_util::future::join_all;

use super::TaskRecord;
use crate::chain::{Landed, Tier};
use crate::compression::{self, LARGEST};
use crate::error::Error;
use crate::record::{
    KeyRule, MAX_KEY_BYTES, MAX_STORED_NAME_BYTES, State, Status, TaskId, Timestamp, When,
};
use crate::store::{Insert, Outcome, Write};
use crate::{flow, lifecycle};

/// What [`Admin::import`](super::Admin::import) did with a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Imported {
    /// It was added.
    Added,
    /// The store has a task with its id, which is left as it is.
    AlreadyThere,
    /// It is `unique`, and this other task has its key. It was added as cancelled.
    DuplicateOf(TaskId),
}

pub(super) fn insert_for(task: TaskRecord) -> Result<Insert, Error> {
    check(&task).map_err(Error::Invalid)?;
    let TaskRecord { id, name, key, status, inner, .. } = task;
    let succeeded = status == Status::Success;
    let mut state = State {
        status,
        priority: task.priority,
        failures: task.attempts.saturating_sub(succeeded.into()),
        crashes: task.crashes.try_into().unwrap_or(u8::MAX),
        last_error: task.last_error.as_deref().map(lifecycle::storable),
        output: task.output.filter(|json| json != b"null").map(Bytes::from).or(inner.saved),
        unprepared: inner.unprepared,
        key_rule: inner.key_rule,
        progress: task.progress,
        trace: task.trace,
    };
    // No node here has its lease.
    if status == Status::Running {
        state = lifecycle::after_release(&state);
    }
    // An ordered task takes its place at once, or those that follow it would overtake it.
    let is_ready = |rule: &KeyRule| !state.unprepared || *rule != KeyRule::Unique && key.is_some();
    let rule = state.key_rule.filter(|_| KeyRule::keeps_slot(state.key_rule, state.status));
    let slot = rule.filter(is_ready).map(|rule| flow::slot(rule, key.as_deref()));
    state.unprepared &= slot.is_none();
    let [due, created, updated] =
        [task.due_at, task.created_at, task.updated_at].map(Timestamp::not_before);
    Ok(Insert {
        key,
        state,
        slot,
        due: When::At(due),
        history: Some((created, updated)),
        ..Insert::new(id, name, compression::pack(&task.payload.into()))
    })
}

/// A name may be odd, since one that was inserted by hand must be able to move too.
fn check(task: &TaskRecord) -> Result<(), String> {
    let output = task.output.as_deref().or(task.inner.saved.as_deref()).unwrap_or_default();
    Err(if task.inner.is_an_outline {
        "it was listed without its arguments; list it without outlines()".to_owned()
    } else if !(1..=MAX_STORED_NAME_BYTES).contains(&task.name.len()) || task.name.contains('\0') {
        format!("its name isn't 1 to {MAX_STORED_NAME_BYTES} bytes without NUL")
    } else if task.key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
        format!("its key is over {MAX_KEY_BYTES} bytes")
    } else if task.payload.len().max(output.len()) > LARGEST {
        "its arguments or its output are over 256 MiB".to_owned()
    } else {
        return Ok(());
    })
}

pub(super) async fn import(
    store: &Tier,
    inserts: Vec<Result<Insert, Error>>,
) -> Vec<Result<Imported, Error>> {
    let send = |insert: Insert| {
        let write = Write::Insert(insert);
        let weight = write.size();
        store.committer.request(write, weight)
    };
    // All are queued here, in order.
    let sent = Vec::from_iter(inserts.into_iter().map(|it| it.map(|it| (send(it.clone()), it))));
    let conclude = async |sent: Result<(_, Insert), Error>| {
        let (answer, insert) = sent?;
        Ok(match answer.await? {
            Landed { outcome: Outcome::Duplicate(first), .. } => {
                let state = lifecycle::after_duplicate(&insert.state, first);
                send(Insert { state, slot: None, ..insert }).await?;
                Imported::DuplicateOf(first)
            }
            Landed { outcome: Outcome::Exists { .. }, resent: false } => Imported::AlreadyThere,
            _ => Imported::Added,
        })
    };
    let imported = join_all(sent.into_iter().map(conclude)).await;
    store.ask_for_survey();
    imported
}
