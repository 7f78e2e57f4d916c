//! Between records and rows.
//!
//! Text columns can hold neither NUL nor what isn't UTF-8. So a payload or an output that has
//! either goes in a binary column beside its text column, and a key has its NULs escaped.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Dialect, Result, Row, Scope, Value};
use crate::record::{
    KeyRule, NodeId, Progress, Record, State, Status, TaskId, Timestamp, Token, TraceContext, Turn,
};
use crate::store::{Insert, Set, StoreError, StoreErrorKind};

/// What holds a [`State`].
pub(super) const STATE_COLUMNS: [&str; 11] = [
    "status",
    "priority",
    "retry_count",
    "crash_count",
    "last_error",
    "output",
    "output_binary",
    "update_time",
    "unprepared",
    "key_rule",
    "progress",
];

/// What a [`Set`] replaces only if it has a value for it.
const KEPT_COLUMNS: [&str; 5] = ["next_retry_time", "task_key", "lease_token", "slot", "blocked"];

/// The columns that some of these changes have a value for or must clear, each with its place among
/// their values. The server pays for every column that a statement names.
pub(crate) fn changed_columns<'a>(
    changes: impl Iterator<Item = &'a Change<'a>> + Clone,
) -> Vec<(usize, &'static str)> {
    let mut columns = Vec::from_iter(STATE_COLUMNS.into_iter().chain(KEPT_COLUMNS).enumerate());
    let is_given = |index: usize| changes.clone().any(|it| !it.values[index].is_null());
    columns.retain(|&(index, _)| index < STATE_COLUMNS.len() || is_given(index));
    columns
}

/// Assigns one of those. `status` is the new status, unless every change is to `success`.
pub(crate) fn assignment(column: &str, value: &str, table: &str, status: Option<&str>) -> String {
    match status {
        _ if KEPT_COLUMNS.contains(&column) => {
            format!("{column} = coalesce({value}, {table}.{column})")
        }
        Some(status) if column.starts_with("output") => format!(
            "{column} = coalesce({value}, CASE WHEN {status} <> 'success' THEN {table}.{column} END)"
        ),
        _ => format!("{column} = {value}"),
    }
}

/// The same for new rows. A column that is left out is null.
pub(crate) fn inserted_columns(rows: &[NewRow<'_>]) -> Vec<(usize, &'static str)> {
    let columns = INSERTED_COLUMNS.into_iter().chain(STATE_COLUMNS).enumerate();
    columns.filter(|&(index, _)| rows.iter().any(|row| !row.values[index].is_null())).collect()
}

/// What an [`Insert`] gives, before the [`STATE_COLUMNS`].
pub(super) const INSERTED_COLUMNS: [&str; 14] = [
    "namespace",
    "id",
    "task_class",
    "task_key",
    "task_data",
    "task_data_binary",
    "create_time",
    "next_retry_time",
    "lease_time",
    "lease_token",
    "lease_owner",
    "trace_context",
    "slot",
    "blocked",
];

pub(crate) struct NewRow<'a> {
    pub id: TaskId,
    pub values: Vec<Value<'a>>,
}

impl<'a> NewRow<'a> {
    pub fn new(insert: &'a Insert, scope: &'a Scope, now: Timestamp) -> Self {
        let Insert { id, lease, .. } = *insert;
        let (created_at, updated_at) = insert.times(now);
        let [text, binary] = text_or_binary(Some(&insert.payload));
        let inserted = [
            Value::text(&scope.namespace),
            Value::Id(id),
            Value::text(&insert.name),
            Value::Text(insert.key.as_deref().map(escape_key)),
            text,
            binary,
            Value::time(created_at),
            Value::time(insert.due.resolve(now)),
            Value::Time(lease.map(|lease| now.plus(lease.duration))),
            Value::number(lease.map_or(Token::NONE, |lease| lease.token).0),
            Value::Number(lease.map(|_| scope.node.0)),
            Value::Text(insert.state.trace.as_ref().map(|trace| trace.as_str().into())),
            Value::Bytes(insert.slot.as_ref().map(|slot| slot.key.as_bytes())),
            Value::number(0),
        ];
        let values = inserted.into_iter().chain(state_values(&insert.state, updated_at));
        Self { id, values: values.collect() }
    }

    pub fn block(&mut self) {
        self.values[INSERTED_COLUMNS.len() - 1] = Value::number(1);
    }
}

pub(crate) struct Change<'a> {
    pub set: &'a Set,
    /// For the [`STATE_COLUMNS`], and then the [`KEPT_COLUMNS`].
    pub values: Vec<Value<'a>>,
}

impl<'a> Change<'a> {
    pub fn new(set: &'a Set, now: Timestamp) -> Self {
        let kept = [
            Value::Time(set.due.map(|due| due.resolve(now))),
            Value::Text(set.key.as_deref().map(escape_key)),
            Value::Number(set.token.map(|token| token.0)),
            Value::Bytes(None),
            Value::Number(None),
        ];
        Self { set, values: state_values(&set.state, now).into_iter().chain(kept).collect() }
    }

    pub fn is_a_success(&self) -> bool {
        self.set.state.status == Status::Success
    }

    pub fn put_in_slot(&mut self, key: &'a str, is_blocked: bool) {
        if let [.., slot, blocked] = &mut self.values[..] {
            (*slot, *blocked) = (Value::Bytes(Some(key.as_bytes())), Value::number(is_blocked));
        }
    }
}

/// Refuses a row that no statement could carry.
pub(super) fn check_size(values: &[Value<'_>], scope: &Scope) -> Result<(), StoreError> {
    let (bytes, limit) = (values.iter().map(Value::size).sum::<usize>(), scope.max_statement_bytes);
    if bytes <= limit {
        return Ok(());
    }
    Err(StoreError::new(
        StoreErrorKind::TooLarge,
        format!(
            "the row takes {bytes} bytes, and the server accepts {limit}; \
             raise its max_allowed_packet, then restart this node"
        ),
    ))
}

fn state_values(state: &State, updated_at: Timestamp) -> [Value<'_>; STATE_COLUMNS.len()] {
    let [text, binary] = text_or_binary(state.output.as_deref());
    [
        Value::text(state.status.as_str()),
        Value::number(state.priority),
        Value::number(state.failures),
        Value::number(state.crashes),
        Value::Text(state.last_error.as_deref().map(Cow::Borrowed)),
        text,
        binary,
        Value::time(updated_at),
        Value::number(state.unprepared),
        Value::Text(state.key_rule.map(|rule| rule.as_str().into())),
        Value::Text(state.progress.map(|progress| progress.to_string().into())),
    ]
}

pub(crate) fn text_or_binary(bytes: Option<&[u8]>) -> [Value<'_>; 2] {
    let text = bytes.and_then(|it| std::str::from_utf8(it).ok()).filter(|it| !it.contains('\0'));
    [Value::Text(text.map(Cow::Borrowed)), Value::Bytes(bytes.filter(|_| text.is_none()))]
}

pub(crate) fn escape_key(key: &str) -> Cow<'_, str> {
    if key.contains(['\0', '\x01']) {
        key.replace('\x01', "\x011").replace('\0', "\x010").into()
    } else {
        key.into()
    }
}

fn unescape_key(stored: String) -> String {
    if stored.contains('\x01') {
        stored.replace("\x010", "\0").replace("\x011", "\x01")
    } else {
        stored
    }
}

/// How many columns [`record`] reads.
pub(super) const RECORD_COLUMNS: usize = 25;

/// What [`record`] reads.
pub(crate) fn record_columns<D: Dialect>(payloads: bool, outputs: bool) -> String {
    let times = ["create_time", "update_time", "next_retry_time", "lease_time"];
    format!(
        "seq, id, task_class, task_key, status, priority, retry_count, crash_count, last_error, \
         lease_token, lease_owner, {}, {}, {}, {}, unprepared, key_rule, progress, \
         CASE WHEN slot IS NULL THEN 0 ELSE 1 END, blocked, trace_context",
        times.map(D::select_time).join(", "),
        D::SIZES.join(", "),
        if payloads { D::BODIES[0] } else { "NULL" },
        if outputs { D::BODIES[1] } else { "NULL" },
    )
}

pub(crate) fn record<D: Dialect>(row: &Row<D>) -> Result<Record> {
    Ok(Record {
        row: row.optional_number(0)?,
        id: row.id(1)?,
        name: row.name(2)?,
        key: row.text(3)?.map(unescape_key),
        state: State {
            status: row.status(4)?,
            priority: row.number(5)?,
            failures: row.number(6)?,
            crashes: row.number(7)?,
            last_error: row.text(8)?.map(Into::into),
            output: row.bytes(18)?.map(Bytes::copy_from_slice),
            unprepared: row.flag(19)?,
            key_rule: row.text(20)?.as_deref().and_then(KeyRule::from_word),
            progress: row.text(21)?.as_deref().and_then(Progress::from_text),
            trace: row.text(24)?.as_deref().and_then(TraceContext::from_text),
        },
        turn: Turn::new(row.flag(22)?, row.flag(23)?),
        token: Token(row.number(9)?),
        owner: row.optional_number(10)?.map(NodeId),
        created_at: row.time(11)?,
        updated_at: row.time(12)?,
        due_at: row.time(13)?,
        lease_until: row.time(14)?,
        payload_len: row.number(15)?,
        output_len: row.number(16)?,
        payload: Bytes::copy_from_slice(row.bytes(17)?.unwrap_or_default()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_survives_escaping() {
        let parts = ["", "\0", "\x01", "0", "1"];
        for key in parts.map(|a| parts.map(|b| parts.map(|c| [a, b, c].concat()))).concat().concat()
        {
            let stored = escape_key(&key).into_owned();
            assert!(!stored.contains('\0'));
            assert_eq!(unescape_key(stored), key);
        }
    }
}
