//! The packed forms that the scripts read and write with Lua's `struct`.
//!
//! Lua's numbers are doubles, so times and counts travel as doubles, and tokens as 8 bytes.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use redis::Value;

use super::error;
use crate::record::{
    KeyRule, NodeId, Progress, Record, State, Status, TaskId, Timestamp, Token, TraceContext, Turn,
    When,
};
use crate::store::{CellSwap, Insert, Outcome, Slot, SlotChange, SlotRule, Target, Write};

/// The arguments of `commit.lua` that depend on the writes.
#[derive(Default)]
pub(super) struct PackedWrites<'a> {
    pub writes: Vec<u8>,
    pub ids: Vec<&'a [u8]>,
    pub payloads: Vec<&'a [u8]>,
}

impl<'a> PackedWrites<'a> {
    pub fn new(writes: &'a [Write]) -> Self {
        let mut packed = Self::default();
        writes.iter().for_each(|write| packed.write(write));
        packed
    }

    /// The first byte is the write's place in the script's list of handlers.
    fn write(&mut self, write: &'a Write) {
        match write {
            Write::Insert(insert) => {
                self.writes.put_u8(1);
                self.insert(insert);
            }
            Write::Set(set) => {
                self.writes.put_u8(2);
                self.target(&set.target);
                self.number(set.unless_renewed_past.map(Timestamp::as_millis));
                self.state(&set.state);
                self.when(set.due);
                let has_more = set.key.is_some() || set.token.is_some();
                self.writes.put_u8(has_more.into());
                match &set.slot {
                    SlotChange::Keep => self.writes.put_u8(0),
                    SlotChange::Leave => self.writes.put_u8(1),
                    SlotChange::Join(slot) => {
                        self.writes.put_u8(2);
                        self.slot(slot);
                    }
                }
                if has_more {
                    self.short(&set.key.as_deref().map(marked).unwrap_or_default());
                    self.writes.put_i64(set.token.unwrap_or(set.target.token).0);
                }
                if let Some(follow_up) = &set.follow_up {
                    self.writes.put_u8(9);
                    self.insert(follow_up);
                }
            }
            Write::Renew(target, duration) => {
                self.ids.push(target.id.as_bytes());
                self.writes.put_u8(3);
                self.writes.put_i64(target.token.0);
                self.span(Some(*duration));
            }
            Write::Delete(target) => {
                self.writes.put_u8(4);
                self.target(target);
            }
            Write::Cell(swap) => {
                self.writes.put_u8(5);
                self.swap(swap);
            }
            Write::Claim(claim) => {
                self.writes.put_u8(6);
                self.writes.put_i64(claim.lease.token.0);
                self.span(Some(claim.lease.duration));
                self.number(Some(claim.max_bytes as u64));
                self.number(claim.due_by.map(Timestamp::as_millis));
                self.count(claim.takes.len());
                for take in &claim.takes {
                    self.short(take.lane.name.as_bytes());
                    self.writes.put_i8(take.lane.priority);
                    self.writes.put_u16(join_crashes(take.lane.crashes, take.lane.unprepared));
                    self.count(take.limit);
                    self.short(take.only.as_ref().map_or(&[], |id| id.as_bytes()));
                    self.writes.put_u8(take.guard.is_some().into());
                    take.guard.iter().for_each(|guard| self.swap(guard));
                }
            }
            Write::Prune(prune) => {
                self.writes.put_u8(7);
                self.number(Some(prune.before.as_millis()));
                self.count(prune.limit);
                self.number(Some(prune.max_bytes as u64));
            }
            Write::Heartbeat => self.writes.put_u8(8),
            Write::Report(node, body) => {
                self.writes.put_u8(10);
                self.writes.put_i64(node.0);
                self.long(&body.as_deref().map(marked).unwrap_or_default());
            }
        }
    }

    fn insert(&mut self, insert: &'a Insert) {
        self.ids.push(insert.id.as_bytes());
        self.payloads.push(&insert.payload);
        self.state(&insert.state);
        self.when(Some(insert.due));
        self.span(insert.lease.map(|lease| lease.duration));
        self.writes.put_i64(insert.lease.map_or(Token::NONE, |lease| lease.token).0);
        self.short(insert.name.as_bytes());
        self.short(&insert.key.as_deref().map(marked).unwrap_or_default());
        self.writes.put_u8(insert.slot.is_some().into());
        self.writes.put_u8(insert.guard.is_some().into());
        self.writes.put_u8(insert.history.is_some().into());
        for time in insert.history.into_iter().flat_map(<[_; 2]>::from) {
            self.number(Some(time.as_millis()));
        }
        insert.slot.iter().for_each(|slot| self.slot(slot));
        insert.guard.iter().for_each(|guard| self.swap(guard));
    }

    fn target(&mut self, target: &'a Target) {
        self.ids.push(target.id.as_bytes());
        self.writes.put_u8(status_code(target.status));
        self.writes.put_i64(target.token.0);
    }

    fn state(&mut self, state: &State) {
        self.writes.put_u8(status_code(state.status));
        self.writes.put_i8(state.priority);
        self.writes.put_u16(join_crashes(state.crashes, state.unprepared));
        let rule = state.key_rule.map_or("", KeyRule::as_str);
        let progress = state.progress.map(|progress| progress.to_string()).unwrap_or_default();
        let error = state.last_error.as_deref().map(marked).unwrap_or_default();
        let output = state.output.as_deref().map(marked).unwrap_or_default();
        let trace = state.trace.as_ref().map_or("", TraceContext::as_str);
        self.count(8 + rule.len() + progress.len() + trace.len() + error.len());
        self.writes.put_u32(state.failures);
        for word in [rule, &progress] {
            self.writes.put_u8(word.len().try_into().unwrap_or(u8::MAX));
            self.writes.put_slice(word.as_bytes());
        }
        self.short(trace.as_bytes());
        self.writes.put_slice(&error);
        self.long(&output);
    }

    fn when(&mut self, when: Option<When>) {
        let (kind, time) = match when {
            None => (0, Timestamp::default()),
            Some(When::At(time)) => (1, time),
            Some(When::After(span)) => (2, Timestamp::default().plus(span)),
        };
        self.writes.put_u8(kind);
        self.number(Some(time.as_millis()));
    }

    fn slot(&mut self, slot: &Slot) {
        self.short(&marked(&slot.key));
        let (rule, hold) = match slot.rule {
            SlotRule::Unique { hold } => (1, hold),
            SlotRule::Ordered => (2, None),
        };
        self.writes.put_u8(rule);
        self.span(hold);
    }

    fn swap(&mut self, swap: &CellSwap) {
        self.short(swap.name.as_bytes());
        self.number(Some(swap.version));
        self.long(&swap.value);
    }

    fn span(&mut self, span: Option<Duration>) {
        self.number(span.map(|span| Timestamp::default().plus(span).as_millis()));
    }

    fn number(&mut self, number: Option<u64>) {
        self.writes.put_f64(number.map_or(-1.0, |number| number as f64));
    }

    fn count(&mut self, count: usize) {
        self.writes.put_u32(count.try_into().unwrap_or(u32::MAX));
    }

    /// For names and keys, which the runtime keeps far below the 64 KiB that this can hold.
    fn short(&mut self, bytes: &[u8]) {
        let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.writes.put_u16(length);
        self.writes.put_slice(&bytes[..length.into()]);
    }

    fn long(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.writes.put_slice(bytes);
    }
}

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
    let status = status_of(fields.0.try_get_u8().ok()?)?;
    let priority = fields.0.try_get_i8().ok()?;
    let (crashes, unprepared) = split_crashes(fields.0.try_get_u16().ok()?);
    let (blocked, seq) = (fields.0.try_get_u8().ok()? > 0, fields.0.try_get_f64().ok()?);
    let (due_at, updated_at) = (fields.time()?, fields.time()?);
    let (lease_until, created_at) = (fields.time()?, fields.time()?);
    let payload_len = fields.0.try_get_u32().ok()? as usize;
    let output_len = fields.0.try_get_u32().ok()?.saturating_sub(1) as usize;
    let (token, owner) = (fields.0.try_get_i64().ok()?, fields.0.try_get_i64().ok()?);
    let (name, key, slot) = (fields.short()?, fields.short()?, fields.short()?);

    // The scripts don't look into the details, so damage there must not hide a claimed task.
    let mut details = Fields(fields.long()?);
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
