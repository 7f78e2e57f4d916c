//! Between records and rows.

use bytes::Bytes;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;
use rusqlite::Row;
use rusqlite::types::{Value, ValueRef};

use crate::record::{
    KeyRule, Name, NodeId, Progress, Record, State, Status, TaskId, Timestamp, Token, TraceContext,
    Turn,
};
use crate::store::Lane;
pub(super) use crate::store::time_text::format_time;

/// Stands for an id that someone wrote by hand, and that is no UUID.
pub(super) const UNREADABLE_ID: TaskId = TaskId::from_bytes([0; 16]);

/// A statement that selects what [`decode`] reads, given the expressions for the output and the
/// payload, and its clauses.
macro_rules! select_records {
    ($bodies:literal, $clauses:expr) => {
        concat!(
            "SELECT seq, id, task_class, task_key, status, priority, retry_count, crash_count, \
             create_time, update_time, next_retry_time, lease_time, lease_token, lease_owner, \
             last_error, ifnull(octet_length(output), 0), octet_length(task_data), \
             unprepared, key_rule, progress, slot IS NOT NULL, blocked IS TRUE, trace_context, ",
            $bodies,
            "\n",
            $clauses
        )
    };
}
pub(super) use select_records;

/// Reads a row that anyone may have written. Beside the record comes what is wrong with it, if
/// something is that the table's constraints let through.
pub(super) fn decode(row: &Row<'_>) -> rusqlite::Result<(Record, Option<&'static str>)> {
    let id = parse_id(row.get_ref(1)?);
    let failures = u32::try_from(row.get::<_, i64>(6)?).ok();
    let damage = match (id, failures) {
        (None, _) => Some("its id is not a UUID"),
        (_, None) => Some("its retry_count is out of range"),
        _ => None,
    };
    let record = Record {
        row: Some(row.get(0)?),
        id: id.unwrap_or(UNREADABLE_ID),
        name: name(row.get_ref(2)?),
        key: text(row.get_ref(3)?),
        state: State {
            status: status(row.get_ref(4)?),
            priority: row.get(5)?,
            failures: failures.unwrap_or_default(),
            crashes: row.get(7)?,
            last_error: text(row.get_ref(14)?).map(Into::into),
            output: bytes(row.get_ref(23)?),
            trace: row.get_ref(22)?.as_str().ok().and_then(TraceContext::from_text),
            unprepared: row.get(17)?,
            key_rule: row.get_ref(18)?.as_str().ok().and_then(KeyRule::from_word),
            progress: row.get_ref(19)?.as_str().ok().and_then(Progress::from_text),
        },
        turn: Turn::new(row.get(20)?, row.get(21)?),
        created_at: parse_time(row.get_ref(8)?),
        updated_at: parse_time(row.get_ref(9)?),
        due_at: parse_time(row.get_ref(10)?),
        lease_until: parse_time(row.get_ref(11)?),
        token: Token(row.get(12)?),
        owner: row.get::<_, Option<i64>>(13)?.map(NodeId),
        payload_len: row.get::<_, u32>(16)? as usize,
        output_len: row.get::<_, u32>(15)? as usize,
        payload: bytes(row.get_ref(24)?).unwrap_or_default(),
    };
    Ok((record, damage))
}

/// The values of `due.sql`.
pub(super) fn of_lane<'a>(
    namespace: &'a str,
    lane: &'a Lane,
    due_by: Timestamp,
) -> (&'a str, &'a str, i8, u8, String, bool) {
    (namespace, &lane.name, lane.priority, lane.crashes, format_time(due_by), lane.unprepared)
}

pub(super) fn parse_id(value: ValueRef<'_>) -> Option<TaskId> {
    value.as_str().ok()?.parse().ok()
}

pub(super) fn name(value: ValueRef<'_>) -> Name {
    text(value).unwrap_or_default().into()
}

pub(super) fn status(value: ValueRef<'_>) -> Status {
    let word = value.as_bytes().unwrap_or_default();
    Status::ALL.into_iter().find(|it| it.as_str().as_bytes() == word).unwrap_or(Status::Failed)
}

fn text(value: ValueRef<'_>) -> Option<String> {
    Some(String::from_utf8_lossy(value.as_bytes().ok()?).into_owned())
}

fn bytes(value: ValueRef<'_>) -> Option<Bytes> {
    value.as_bytes().ok().map(Bytes::copy_from_slice)
}

/// JSON is stored as text, so that the shell shows it and its JSON functions work on it.
pub(super) fn text_or_blob(bytes: &[u8]) -> Value {
    String::from_utf8(bytes.to_vec()).map_or_else(|error| error.into_bytes().into(), Value::Text)
}

pub(super) fn count(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// What isn't a time reads as the epoch, which is long past.
pub(super) fn parse_time(value: ValueRef<'_>) -> Timestamp {
    let millis = || {
        let civil = DateTimeParser::new().parse_datetime(value.as_bytes().ok()?).ok()?;
        Offset::UTC.to_timestamp(civil).ok()?.as_millisecond().try_into().ok()
    };
    Timestamp::from_millis(millis().unwrap_or_default())
}
