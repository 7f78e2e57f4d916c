//! The packed forms that the scripts keep and answer with. `pack` makes their arguments.
//!
//! Lua's numbers are doubles, so times and counts travel as doubles, and tokens as 8 bytes.

use bytes::{Buf, Bytes};
use redis::Value;

use super::error;
use crate::record::{
    KeyRule, NodeId, Progress, Record, State, Status, TaskId, Timestamp, Token, TraceContext, Turn,
};
use crate::store::Outcome;

/// A value that is present starts with a marker, so that an empty one differs from none.
pub(super) fn marked(value: impl AsRef<[u8]>) -> Vec<u8> {
    [&[1], value.as_ref()].concat()
}

/// The scripts take the two as one number, by which they only tell lanes apart.
pub(super) fn join_crashes(crashes: u8, unprepared: bool) -> u16 {
    u16::from_be_bytes([unprepared.into(), crashes])
}

pub(super) fn split_crashes(joined: u16) -> (u8, bool) {
    let [unprepared, crashes] = joined.to_be_bytes();
    (crashes, unprepared > 0)
}

pub(super) fn status_code(status: Status) -> u8 {
    match status {
        Status::Pending => 1,
        Status::Running => 2,
        Status::Success => 3,
        Status::Failed => 4,
        Status::Cancelled => 5,
    }
}

pub(super) fn status_of(code: u8) -> Option<Status> {
    Status::ALL.into_iter().find(|&status| status_code(status) == code)
}

/// `None` if the reply isn't shaped as the script makes it.
pub(super) fn outcomes(letters: &[u8], values: Vec<Value>) -> Option<Vec<Outcome>> {
    let mut values = values.into_iter();
    let outcome = |letter: &u8| {
        Some(match letter {
            b'd' => Outcome::Done,
            b'i' => Outcome::Inserted { row: None },
            b'e' => {
                let token = bytes(values.next()?)?.try_into().ok()?;
                Outcome::Exists { token: Token(i64::from_be_bytes(token)) }
            }
            b'u' => Outcome::Duplicate(task_id(values.next()?)?),
            b'b' => Outcome::Busy,
            b's' => Outcome::Stale,
            b'c' => Outcome::Claimed(records(values.next()?)?),
            b'p' => Outcome::Pruned(redis::from_redis_value(values.next()?).ok()?),
            b'f' => Outcome::Refused(error::full()),
            _ => return None,
        })
    };
    letters.iter().map(outcome).collect()
}

/// Reads four lists, of ids, states, payloads and outputs. An id without a state doesn't exist.
pub(super) fn records(lists: Value) -> Option<Vec<Record>> {
    let [ids, states, payloads, outputs] =
        <[Value; 4]>::try_from(lists.into_sequence().ok()?).ok()?;
    let mut payloads = payloads.into_sequence().ok()?.into_iter();
    let mut outputs = outputs.into_sequence().ok()?.into_iter();
    let found = ids.into_sequence().ok()?.into_iter().zip(states.into_sequence().ok()?);
    let record = |(id, state)| {
        let payload = payloads.next().and_then(bytes).unwrap_or_default().into();
        let output = outputs.next().and_then(bytes).filter(|marked| !marked.is_empty());
        let (id, state) = (task_id(id)?, bytes(state)?);
        let mut record = unpack_record(id, &state).unwrap_or_else(|| unreadable(id));
        (record.payload, record.state.output) =
            (payload, output.map(|it| Bytes::from(it).slice(1..)));
        Some(record)
    };
    Some(found.filter_map(record).collect())
}

pub(super) fn task_id(value: Value) -> Option<TaskId> {
    Some(TaskId::from_bytes(bytes(value)?.try_into().ok()?))
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

/// Reads `LAYOUT` of `records.lua`.
fn unpack_record(id: TaskId, packed: &[u8]) -> Option<Record> {
    let mut fields = Fields(packed);
    let (owner, lease_until) = (fields.0.try_get_i64().ok()?, fields.time()?);
    let (updated_at, status) = (fields.time()?, status_of(fields.0.try_get_u8().ok()?)?);
    let token = fields.0.try_get_i64().ok()?;
    let output_len = fields.0.try_get_u32().ok()?.saturating_sub(1) as usize;
    let priority = fields.0.try_get_i8().ok()?;
    let (crashes, unprepared) = split_crashes(fields.0.try_get_u16().ok()?);
    let mut details = Fields(fields.long()?);
    let blocked = fields.0.try_get_u8().ok()? > 0;
    let payload_len = fields.0.try_get_u32().ok()? as usize;
    let (name, key, slot) = (fields.short()?, fields.short()?, fields.short()?);
    let (due_at, created_at, seq) = (fields.time()?, fields.time()?, fields.0.try_get_f64().ok()?);

    // The scripts don't look into the details, so damage there must not hide a claimed task.
    let failures = details.0.try_get_u32().unwrap_or_default();
    let key_rule = details.word().and_then(KeyRule::from_word);
    let progress = details.word().and_then(Progress::from_text);
    let trace = details.short().and_then(|it| TraceContext::from_text(str::from_utf8(it).ok()?));
    let last_error = details.0.get(1..);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some(Record {
        id,
        row: Some(seq as i64),
        name: text(name).into(),
        key: key.get(1..).map(text),
        payload: Bytes::new(),
        payload_len,
        output_len,
        state: State {
            status,
            priority,
            failures,
            crashes,
            last_error: last_error.map(|error| text(error).into()),
            output: None,
            unprepared,
            key_rule,
            progress,
            trace,
        },
        turn: Turn::new(!slot.is_empty(), blocked),
        token: Token(token),
        owner: (owner != 0).then_some(NodeId(owner)),
        lease_until,
        created_at,
        updated_at,
        due_at,
    })
}

/// Stands for a corrupt record that no claim has come across yet.
fn unreadable(id: TaskId) -> Record {
    let last_error = Some("the stored record is corrupt".into());
    Record {
        id,
        row: None,
        name: "".into(),
        key: None,
        payload: Bytes::new(),
        payload_len: 0,
        output_len: 0,
        state: State { status: Status::Failed, last_error, ..State::default() },
        turn: Turn::NoSlot,
        token: Token::NONE,
        owner: None,
        lease_until: Timestamp::default(),
        created_at: Timestamp::default(),
        updated_at: Timestamp::default(),
        due_at: Timestamp::default(),
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn time(&mut self) -> Option<Timestamp> {
        Some(Timestamp::from_millis(self.0.try_get_f64().ok()? as u64))
    }

    fn word(&mut self) -> Option<&'a str> {
        let length = self.0.try_get_u8().ok()?;
        std::str::from_utf8(self.take(length.into())?).ok()
    }

    fn short(&mut self) -> Option<&'a [u8]> {
        let length = self.0.try_get_u16().ok()?;
        self.take(length.into())
    }

    fn long(&mut self) -> Option<&'a [u8]> {
        let length = self.0.try_get_u32().ok()?;
        self.take(length as usize)
    }
}
