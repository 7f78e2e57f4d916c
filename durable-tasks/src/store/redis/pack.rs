//! A batch of writes as the steps of the script that commits.

use std::collections::HashSet;
use std::time::Duration;

use bytes::BufMut;
use redis::Cmd;

use super::codec::{join_crashes, marked, status_code};
use crate::record::{KeyRule, State, Status, Timestamp, Token, TraceContext, When};
use crate::store::{CellSwap, Insert, Set, Slot, SlotChange, SlotRule, Target, Write};

/// Lua's `unpack` stops at about 8,000 values, and a write has up to two ids.
const LONGEST_GROUP: usize = 2000;
/// A run has commands of its own, which fewer writes don't pay for.
const SHORTEST_RUN: usize = 4;

/// In the order of `steps` in `commit.lua`.
enum Step {
    Insert = 1,
    Set,
    Renew,
    Delete,
    Cell,
    Claim,
    Prune,
    Heartbeat,
    FollowUp,
    Report,
    BeginGroup,
    InsertRun,
    SuccessRun,
}

/// What the writes of one run have in common.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    Inserts { status: Status, lease: Option<Duration> },
    Successes,
}

impl Run {
    fn of(write: &Write) -> Option<Self> {
        match write {
            Write::Insert(insert @ Insert { state, lease, .. })
                if insert.is_plain() && insert.due == When::NOW =>
            {
                Some(Self::Inserts { status: state.status, lease: lease.map(|it| it.duration) })
            }
            Write::Set(set) if set.is_a_plain_success() => Some(Self::Successes),
            _ => None,
        }
    }
}

enum Argument<'a> {
    Borrowed(&'a [u8]),
    /// A range of [`PackedWrites::bodies`].
    Packed(usize, usize),
}

/// The arguments of the script that depend on the writes.
#[derive(Default)]
pub(super) struct PackedWrites<'a> {
    steps: Packer,
    bodies: Packer,
    arguments: Vec<Argument<'a>>,
}

impl<'a> PackedWrites<'a> {
    pub fn new(writes: &'a [Write]) -> Self {
        let (mut packed, mut packed_up_to, mut end) = (Self::default(), 0, 0);
        // A run reads all its tasks first, so it can't have one twice.
        let mut tasks = HashSet::with_capacity(writes.len());
        let has_repeats = !writes.iter().filter_map(Write::task).all(|id| tasks.insert(id));
        for alike in writes.chunk_by(|one, next| Run::of(one) == Run::of(next)) {
            let start = end;
            end += alike.len();
            let is_worth_it = alike.len() >= SHORTEST_RUN && !has_repeats;
            if let Some(run) = alike.first().and_then(Run::of).filter(|_| is_worth_it) {
                packed.groups(&writes[packed_up_to..start]);
                alike.chunks(LONGEST_GROUP).for_each(|writes| packed.run(run, writes));
                packed_up_to = end;
            }
        }
        packed.groups(&writes[packed_up_to..]);
        packed
    }

    pub fn add_to(&self, command: &mut Cmd) {
        command.arg(&self.steps.0);
        for argument in &self.arguments {
            command.arg(match *argument {
                Argument::Borrowed(bytes) => bytes,
                Argument::Packed(start, end) => &self.bodies.0[start..end],
            });
        }
    }

    fn groups(&mut self, writes: &'a [Write]) {
        let ends_a_group = |write: &Write| matches!(write, Write::Claim(_) | Write::Prune(_));
        for group in writes.split_inclusive(ends_a_group).flat_map(|it| it.chunks(LONGEST_GROUP)) {
            self.steps.step(Step::BeginGroup);
            self.ids(group);
            for write in group {
                self.steps.write(write);
                self.arguments.extend(inserted_by(write).map(|it| Argument::Borrowed(&it.payload)));
            }
        }
    }

    fn ids(&mut self, writes: &'a [Write]) {
        let before = self.arguments.len();
        for write in writes {
            let changed = write.task().filter(|_| !matches!(write, Write::Insert(_)));
            let ids = changed.into_iter().chain(inserted_by(write).map(|insert| &insert.id));
            self.arguments.extend(ids.map(|id| Argument::Borrowed(id.as_bytes())));
        }
        self.steps.count(self.arguments.len() - before);
    }

    fn run(&mut self, run: Run, writes: &'a [Write]) {
        let has_an_output =
            |it: &Write| matches!(it, Write::Set(set) if set.state.output.is_some());
        let has_outputs = writes.iter().any(has_an_output);
        if let Run::Inserts { status, lease } = run {
            self.steps.step(Step::InsertRun);
            self.steps.0.put_u8(status_code(status));
            self.steps.span(lease);
        } else {
            self.steps.step(Step::SuccessRun);
            self.steps.0.put_u8(has_outputs.into());
        }
        self.ids(writes);
        for write in writes {
            match write {
                Write::Insert(insert) => {
                    self.body(|body| body.new_record(insert));
                    self.arguments.push(Argument::Borrowed(&insert.payload));
                }
                Write::Set(Set { target, state, .. }) => {
                    self.body(|body| body.replaced_part(target.token, state));
                    if has_outputs {
                        let output = state.output.as_deref().map(marked).unwrap_or_default();
                        self.body(|body| body.0.extend(output));
                    }
                }
                _ => {}
            }
        }
    }

    fn body(&mut self, pack: impl FnOnce(&mut Packer)) {
        let start = self.bodies.0.len();
        pack(&mut self.bodies);
        self.arguments.push(Argument::Packed(start, self.bodies.0.len()));
    }
}

fn inserted_by(write: &Write) -> Option<&Insert> {
    match write {
        Write::Insert(insert) => Some(insert),
        Write::Set(set) => set.follow_up.as_deref(),
        _ => None,
    }
}

/// Writes what the scripts read with Lua's `struct`.
#[derive(Default)]
struct Packer(Vec<u8>);

impl Packer {
    fn step(&mut self, step: Step) {
        self.0.put_u8(step as u8);
    }

    /// The part of `LAYOUT` in `records.lua` from the token to the details.
    fn replaced_part(&mut self, token: Token, state: &State) {
        self.0.put_i64(token.0);
        self.count(state.output.as_ref().map_or(0, |output| output.len() + 1));
        self.lane_and_details(state);
    }

    /// From the token to the slot.
    fn new_record(&mut self, insert: &Insert) {
        self.replaced_part(insert.lease.map_or(Token::NONE, |lease| lease.token), &insert.state);
        self.0.put_u8(false.into());
        self.count(insert.payload.len());
        self.short(insert.name.as_bytes());
        self.short(&insert.key.as_deref().map(marked).unwrap_or_default());
        self.short(&[]);
    }

    fn write(&mut self, write: &Write) {
        match write {
            Write::Insert(insert) => {
                self.step(Step::Insert);
                self.insert(insert);
            }
            Write::Set(set) => {
                self.step(Step::Set);
                self.target(&set.target);
                self.number(set.unless_renewed_past.map(Timestamp::as_millis));
                self.state(&set.state);
                self.when(set.due);
                let has_more = set.key.is_some() || set.token.is_some();
                self.0.put_u8(has_more.into());
                match &set.slot {
                    SlotChange::Keep => self.0.put_u8(0),
                    SlotChange::Leave => self.0.put_u8(1),
                    SlotChange::Join(slot) => {
                        self.0.put_u8(2);
                        self.slot(slot);
                    }
                }
                if has_more {
                    self.short(&set.key.as_deref().map(marked).unwrap_or_default());
                    self.0.put_i64(set.token.unwrap_or(set.target.token).0);
                }
                if let Some(follow_up) = &set.follow_up {
                    self.step(Step::FollowUp);
                    self.insert(follow_up);
                }
            }
            Write::Renew(target, duration) => {
                self.step(Step::Renew);
                self.0.put_i64(target.token.0);
                self.span(Some(*duration));
            }
            Write::Delete(target) => {
                self.step(Step::Delete);
                self.target(target);
            }
            Write::Cell(swap) => {
                self.step(Step::Cell);
                self.swap(swap);
            }
            Write::Claim(claim) => {
                self.step(Step::Claim);
                self.0.put_i64(claim.lease.token.0);
                self.span(Some(claim.lease.duration));
                self.number(Some(claim.max_bytes as u64));
                self.number(claim.due_by.map(Timestamp::as_millis));
                self.count(claim.takes.len());
                for take in &claim.takes {
                    self.short(take.lane.name.as_bytes());
                    self.0.put_i8(take.lane.priority);
                    self.0.put_u16(join_crashes(take.lane.crashes, take.lane.unprepared));
                    self.count(take.limit);
                    self.short(take.only.as_ref().map_or(&[], |id| id.as_bytes()));
                    self.0.put_u8(take.guard.is_some().into());
                    take.guard.iter().for_each(|guard| self.swap(guard));
                }
            }
            Write::Prune(prune) => {
                self.step(Step::Prune);
                self.number(Some(prune.before.as_millis()));
                self.count(prune.limit);
                self.number(Some(prune.max_bytes as u64));
            }
            Write::Heartbeat => self.step(Step::Heartbeat),
            Write::Report(node, body) => {
                self.step(Step::Report);
                self.0.put_i64(node.0);
                self.long(&body.as_deref().map(marked).unwrap_or_default());
            }
        }
    }

    fn insert(&mut self, insert: &Insert) {
        self.state(&insert.state);
        self.when(Some(insert.due));
        self.span(insert.lease.map(|lease| lease.duration));
        self.0.put_i64(insert.lease.map_or(Token::NONE, |lease| lease.token).0);
        self.short(insert.name.as_bytes());
        self.short(&insert.key.as_deref().map(marked).unwrap_or_default());
        self.0.put_u8(insert.slot.is_some().into());
        self.0.put_u8(insert.guard.is_some().into());
        self.0.put_u8(insert.history.is_some().into());
        for time in insert.history.into_iter().flat_map(<[_; 2]>::from) {
            self.number(Some(time.as_millis()));
        }
        insert.slot.iter().for_each(|slot| self.slot(slot));
        insert.guard.iter().for_each(|guard| self.swap(guard));
    }

    fn target(&mut self, target: &Target) {
        self.0.put_u8(status_code(target.status));
        self.0.put_i64(target.token.0);
    }

    fn state(&mut self, state: &State) {
        self.0.put_u8(status_code(state.status));
        self.lane_and_details(state);
        self.long(&state.output.as_deref().map(marked).unwrap_or_default());
    }

    fn lane_and_details(&mut self, state: &State) {
        self.0.put_i8(state.priority);
        self.0.put_u16(join_crashes(state.crashes, state.unprepared));
        let rule = state.key_rule.map_or("", KeyRule::as_str);
        let progress = state.progress.map(|progress| progress.to_string()).unwrap_or_default();
        let error = state.last_error.as_deref().map(marked).unwrap_or_default();
        let trace = state.trace.as_ref().map_or("", TraceContext::as_str);
        self.count(8 + rule.len() + progress.len() + trace.len() + error.len());
        self.0.put_u32(state.failures);
        for word in [rule, &progress] {
            self.0.put_u8(word.len().try_into().unwrap_or(u8::MAX));
            self.0.put_slice(word.as_bytes());
        }
        self.short(trace.as_bytes());
        self.0.put_slice(&error);
    }

    fn when(&mut self, when: Option<When>) {
        let (kind, time) = match when {
            None => (0, Timestamp::default()),
            Some(When::At(time)) => (1, time),
            Some(When::After(span)) => (2, Timestamp::default().plus(span)),
        };
        self.0.put_u8(kind);
        self.number(Some(time.as_millis()));
    }

    fn slot(&mut self, slot: &Slot) {
        self.short(&marked(&slot.key));
        let (rule, hold) = match slot.rule {
            SlotRule::Unique { hold } => (1, hold),
            SlotRule::Ordered => (2, None),
        };
        self.0.put_u8(rule);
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
        self.0.put_f64(number.map_or(-1.0, |number| number as f64));
    }

    fn count(&mut self, count: usize) {
        self.0.put_u32(count.try_into().unwrap_or(u32::MAX));
    }

    /// For names and keys, which the runtime keeps far below the 64 KiB that this can hold.
    fn short(&mut self, bytes: &[u8]) {
        let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.0.put_u16(length);
        self.0.put_slice(&bytes[..length.into()]);
    }

    fn long(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.put_slice(bytes);
    }
}
