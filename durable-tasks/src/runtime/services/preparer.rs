//! Gives tasks from outside their key, their priority and their slot, before they run.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::join_all;

use super::is_open;
use crate::chain::{Landed, Tier, in_groups};
use crate::flow::{self, Preparer, Stored};
use crate::record::{MAX_KEY_BYTES, Record, State, Status, Turn};
use crate::registry::Entry;
use crate::runtime::claim::Duty;
use crate::runtime::node::Node;
use crate::store::{
    Claim, Filter, Lane, Outcome, Query, Set, SlotChange, StoreError, Survey, Take, Write,
};
use crate::{compression, lifecycle};

const BATCH: usize = 500;

pub(super) async fn run(node: Arc<Node>, tier: Arc<Tier>) {
    while is_open(&node) {
        node.unprepared_seen[tier.position].notified().await;
        if let Err(error) = pass(&node, &tier).await {
            tracing::debug!(%error, "preparing tasks is put off");
        }
    }
}

/// A batch of each name. The replayer's next survey asks for the next pass.
async fn pass(node: &Arc<Node>, tier: &Tier) -> Result<(), StoreError> {
    let survey = tier.survey().await?;
    let mut by_name = BTreeMap::<_, (_, Vec<_>)>::new();
    for lane in survey.lanes.iter().map(|it| &it.lane) {
        if let Duty::Prepare(entry) = node.duty(tier, lane) {
            by_name.entry(&lane.name).or_insert((entry, Vec::new())).1.push(lane);
        }
    }
    for (name, (entry, lanes)) in by_name {
        if take_turn(node, tier, &survey, name).await? {
            prepare_some(node, tier, entry, &lanes).await?;
        }
    }
    Ok(())
}

/// Two nodes would do no harm, but would wait for each other's locks to do the same work twice.
async fn take_turn(
    node: &Node,
    tier: &Tier,
    survey: &Survey,
    name: &str,
) -> Result<bool, StoreError> {
    let mut cell = Stored::<Preparer>::read(survey, name);
    let (now, until) = (survey.now, survey.now.plus(super::POLL * 4).as_millis());
    if cell.value.node != node.id.0 && (now.as_millis()..=until).contains(&cell.value.until) {
        return Ok(false);
    }
    let swap = cell.swap(Preparer { node: node.id.0, until });
    Ok(matches!(tier.committer.request(Write::Cell(swap), 0).await?.outcome, Outcome::Done))
}

/// The first tasks of all these lanes, as one line.
async fn heads(tier: &Tier, lanes: &[&Lane]) -> Result<Vec<Record>, StoreError> {
    let mut heads = Vec::new();
    for &lane in lanes {
        heads.extend(tier.find(Query::new(Filter::Lane(lane.clone()), BATCH), 0).await?.records);
    }
    heads.sort_by_key(|record| (record.due_at, record.row));
    heads.truncate(BATCH);
    Ok(heads)
}

async fn prepare_some(
    node: &Arc<Node>,
    tier: &Tier,
    entry: &'static Entry,
    lanes: &[&Lane],
) -> Result<(), StoreError> {
    let heads = heads(tier, lanes).await?;
    for (ids, bytes) in in_groups(heads.iter().map(|it| (it.id, it.size())), tier.budget.bytes()) {
        let mut records = tier.whole(ids, bytes).await?;
        if let (Some(first), true) = (heads.first(), records.is_empty()) {
            return have_damage_set_aside(node, tier, &Lane::of(first)).await;
        }
        records.retain(|it| it.state.status == Status::Pending && it.state.unprepared);
        let sets = decide(node, records.into_iter().map(|it| (entry, it)).collect()).await;
        let keyless = |record: &Record| {
            let state = first_state(entry, &record.state);
            staying_in_line(record, State { key_rule: None, ..state })
        };
        // One that won't decode here fails an attempt when it is claimed, as any other does.
        let sets =
            sets.into_iter().map(|(record, set)| (set.unwrap_or_else(|| keyless(&record)), record));
        store(node, tier, sets.collect()).await?;
    }
    Ok(())
}

/// A record that can't be found by its id is damaged, and only a claim makes such a one failed.
async fn have_damage_set_aside(node: &Node, tier: &Tier, lane: &Lane) -> Result<(), StoreError> {
    let claim = Claim::to_handle(Take::new(lane.clone(), 1), 1, node.settings.lease);
    for record in tier.committer.claim(claim).await? {
        let set = Set::new((&record).into(), record.state.with_status(Status::Pending));
        tier.committer.request(Write::Set(set), record.size()).await?;
    }
    Ok(())
}

/// Sends claimed tasks that lack their slot back for it. Returns those that won't decode.
pub(in crate::runtime) async fn put_in_slots(
    node: &Arc<Node>,
    tier: &Tier,
    claimed: Vec<Record>,
) -> Vec<Record> {
    let with_entry = |record: Record| Some((node.registry.get(&record.name)?, record));
    let (mut sets, mut undecodable) = (Vec::new(), Vec::new());
    for (record, set) in decide(node, claimed.into_iter().filter_map(with_entry).collect()).await {
        match set {
            Some(set) => sets.push((set, record)),
            None => undecodable.push(record),
        }
    }
    // If it fails, recovery takes them back when their leases end.
    let _ = store(node, tier, sets).await;
    undecodable
}

/// On a thread of its own, because decoding runs the application's code.
async fn decide(node: &Node, records: Vec<(&'static Entry, Record)>) -> Vec<(Record, Option<Set>)> {
    let max_payload = node.settings.max_payload;
    let decide = move |(entry, record)| {
        let set = catch_unwind(AssertUnwindSafe(|| set_for(entry, &record, max_payload)));
        (record, set.ok().flatten())
    };
    let deciding = tokio::task::spawn_blocking(move || records.into_iter().map(decide).collect());
    deciding.await.unwrap_or_default()
}

fn first_state(entry: &Entry, stored: &State) -> State {
    // Zero is what a row has by default. One that has a rule was written by a node.
    let is_given = stored.priority != 0 || stored.key_rule.is_some() || !stored.unprepared;
    let State { priority, key_rule, .. } =
        flow::first_state(entry.options(), is_given.then_some(stored.priority));
    State {
        priority,
        key_rule,
        unprepared: false,
        output: None,
        ..stored.with_status(Status::Pending)
    }
}

fn set_for(entry: &Entry, record: &Record, max_payload: usize) -> Option<Set> {
    let (options, state) = (entry.options(), first_state(entry, &record.state));
    let key = match options.has_key {
        true => entry.decode(&compression::unpack(&record.payload, max_payload).ok()?).ok()?.key(),
        false => None,
    };
    if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
        let reason = format!("its key is over {MAX_KEY_BYTES} bytes; shorten it, then retry it");
        let state =
            State { unprepared: true, trace: state.trace, ..lifecycle::failed_on_arrival(&reason) };
        let follow_up = flow::follow_up(options, &state, None, &record.payload);
        return Some(Set { follow_up, ..Set::new(record.into(), state) });
    }
    let set = match flow::first_slot(options, key.as_deref()) {
        Some(slot) => Set { slot: SlotChange::Join(slot), ..Set::new(record.into(), state) },
        None => staying_in_line(record, state),
    };
    Some(Set { key: key.filter(|key| record.key.as_ref() != Some(key)), ..set })
}

/// One that a transaction has put in a line gets its turn only by joining that again.
fn staying_in_line(record: &Record, state: State) -> Set {
    let key_rule = record.state.key_rule.filter(|_| record.turn != Turn::NoSlot);
    let slot = key_rule.map(|rule| flow::slot(rule, record.key.as_deref()));
    let set = Set::new(record.into(), State { key_rule, ..state });
    Set { slot: slot.map_or(SlotChange::Keep, SlotChange::Join), ..set }
}

/// A duplicate of a `unique` task is cancelled.
async fn store(node: &Node, tier: &Tier, sets: Vec<(Set, Record)>) -> Result<(), StoreError> {
    let send = |set: &Set, record: &Record| {
        if set.state.status == Status::Failed {
            node.note_dead_letter(tier, record.id);
        }
        tier.committer.request(Write::Set(set.clone()), record.payload_len)
    };
    let answers = Vec::from_iter(sets.iter().map(|(set, record)| send(set, record)));
    let (mut cancels, mut result) = (Vec::new(), Ok(()));
    for ((set, record), answer) in sets.into_iter().zip(answers) {
        let Record { id, name, .. } = &record;
        match answer.await {
            Ok(Landed { outcome: Outcome::Duplicate(first), .. }) => {
                tracing::debug!(task = &**name, %id, %first, "duplicate of a unique task cancelled");
                let state = lifecycle::after_duplicate(&set.state, first);
                let slot = flow::slot_change(&state);
                cancels.push(send(&Set { state, slot, ..set }, &record));
            }
            Ok(Landed { outcome: Outcome::Done, .. }) if set.state.status == Status::Failed => {
                let (key, error) =
                    (set.key.as_ref().or(record.key.as_ref()), set.state.last_error.as_deref());
                tracing::error!(task = &**name, %id, key, error, "task failed for good");
                node.count_failure(name, &set.state);
            }
            answer => result = result.and(answer.map(drop)),
        }
    }
    join_all(cancels).await;
    tier.ask_for_survey();
    node.pool.may_lend.notify_one();
    result
}
