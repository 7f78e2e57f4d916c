//! Slots: one active task per name and key.

use std::time::Duration;

use durable_tasks::store::{
    Insert, Outcome, Prune, Set, Slot, SlotChange, SlotRule, Target, Timestamp, Write,
};
use durable_tasks::{Status, TaskId};
use support::backend::{Raw, leased, pending};
use support::{Backend, ms, on_each_store, secs, until};

use crate::{assert_outcome, claim_ids, set_status};

fn unique(key: &str, hold: Option<Duration>) -> Insert {
    Insert {
        slot: Some(Slot { key: key.into(), rule: SlotRule::Unique { hold } }),
        ..pending("a", "{}")
    }
}

fn ordered(key: &str) -> Insert {
    Insert { slot: Some(Slot { key: key.into(), rule: SlotRule::Ordered }), ..pending("a", "{}") }
}

async fn change(raw: &Raw, id: TaskId, status: Status, slot: SlotChange) -> Outcome {
    raw.write(Write::Set(Set { slot, ..set_status(&raw.record(id).await, status) })).await
}

async fn delete(raw: &Raw, id: TaskId) {
    assert_outcome!(
        raw.write(Write::Delete(Target::from(&raw.record(id).await))).await,
        Outcome::Done
    );
}

on_each_store!(a_unique_slot_names_its_holder_until_that_leaves);
async fn a_unique_slot_names_its_holder_until_that_leaves(backend: Backend) {
    let raw = backend.raw().await;
    let (first, second) = (unique("k", None), unique("k", None));
    let outcomes =
        raw.commit([first.clone(), second.clone(), first.clone()].map(Write::Insert)).await;
    assert_outcome!(&outcomes[..], [Outcome::Inserted { .. }, Outcome::Duplicate(it), Outcome::Exists { .. }] if *it == first.id);
    assert_eq!(raw.find(second.id).await, None);
    // Keys are bytes, and belong to a name.
    let other_name = Insert { name: "b".into(), ..unique("k", None) };
    raw.insert_all([
        unique("K", None),
        unique("k\0", None),
        unique("k ", None),
        unique("", None),
        other_name,
    ])
    .await;

    change(&raw, first.id, Status::Failed, SlotChange::Keep).await;
    assert_outcome!(raw.write(Write::Insert(second.clone())).await, Outcome::Duplicate(_));
    change(&raw, first.id, Status::Failed, SlotChange::Leave).await;
    raw.insert(second.clone()).await;

    // To run again, the first must have the slot back.
    let rejoin = || SlotChange::Join(first.slot.clone().unwrap());
    assert_outcome!(change(&raw, first.id, Status::Pending, rejoin()).await, Outcome::Duplicate(it) if it == second.id);
    assert_eq!(raw.record(first.id).await.state.status, Status::Failed);
    delete(&raw, second.id).await;
    assert_outcome!(change(&raw, first.id, Status::Pending, rejoin()).await, Outcome::Done);
    assert_outcome!(change(&raw, first.id, Status::Pending, rejoin()).await, Outcome::Done);
    assert_outcome!(raw.write(Write::Insert(second)).await, Outcome::Duplicate(it) if it == first.id);
}

on_each_store!(a_hold_outlasts_its_task_and_is_pruned_when_it_ends);
async fn a_hold_outlasts_its_task_and_is_pruned_when_it_ends(backend: Backend) {
    let raw = backend.raw().await;
    let held =
        raw.insert_all([unique("long", Some(secs(600))), unique("short", Some(ms(50)))]).await;
    for &id in &held {
        delete(&raw, id).await;
    }
    let prune = Write::Prune(Prune { before: Timestamp::default(), limit: 10, max_bytes: 10 });
    until("the short hold is pruned", async || {
        matches!(raw.write(prune.clone()).await, Outcome::Pruned(1))
    })
    .await;

    raw.insert(unique("short", Some(ms(50)))).await;
    assert_outcome!(raw.write(Write::Insert(unique("long", None))).await, Outcome::Duplicate(it) if it == held[0]);
}

on_each_store!(an_ordered_line_is_claimed_one_at_a_time);
async fn an_ordered_line_is_claimed_one_at_a_time(backend: Backend) {
    let raw = backend.raw().await;
    let mut line: Vec<_> = (0..5).map(|_| ordered("k")).collect();
    line.reverse();
    let line = raw.insert_all(line).await;
    assert_eq!(raw.store.survey().await.unwrap().lanes[0].due, 1);
    assert_eq!(raw.count(Status::Pending).await, 5);
    assert_eq!(claim_ids(&raw, "a", 9).await, [line[0]]);

    // A retry keeps the slot, and so does a failure unless it is told to leave.
    change(&raw, line[0], Status::Pending, SlotChange::Keep).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, [line[0]]);
    change(&raw, line[0], Status::Failed, SlotChange::Keep).await;
    // One that leaves from the middle lets nobody through.
    change(&raw, line[1], Status::Cancelled, SlotChange::Leave).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, []);

    delete(&raw, line[0]).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, [line[2]]);
    change(&raw, line[2], Status::Success, SlotChange::Leave).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, [line[3]]);

    // One that comes back waits for the holder, and then goes by its first arrival.
    change(&raw, line[1], Status::Pending, SlotChange::Join(ordered("k").slot.unwrap())).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, []);
    change(&raw, line[3], Status::Success, SlotChange::Leave).await;
    assert_eq!(claim_ids(&raw, "a", 9).await, [line[1]]);
}

on_each_store!(a_task_that_must_wait_in_line_cant_be_inserted_running);
async fn a_task_that_must_wait_in_line_cant_be_inserted_running(backend: Backend) {
    let raw = backend.raw().await;
    let running = || Insert { slot: ordered("k").slot, ..leased("a", "{}", secs(60)) };
    raw.insert(running()).await;
    assert_outcome!(raw.write(Write::Insert(running())).await, Outcome::Busy);
    assert_eq!(raw.store.counts().await.unwrap().iter().map(|it| it.tasks).sum::<u64>(), 1);
}

on_each_store!(of_nodes_that_race_for_a_slot_one_gets_it);
async fn of_nodes_that_race_for_a_slot_one_gets_it(backend: Backend) {
    let mut nodes = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let raw = backend.raw().await;
        nodes.spawn(async move {
            for key in (0..30).map(|key| key.to_string()) {
                for insert in [unique(&key, None), Insert { name: "b".into(), ..ordered(&key) }] {
                    // The runtime sends again what a store refuses for a lock.
                    while let Outcome::Refused(_) = raw.write(Write::Insert(insert.clone())).await {
                    }
                }
            }
        });
    }
    nodes.join_all().await;
    let raw = backend.raw().await;
    assert_eq!(raw.count(Status::Pending).await, 30 + 120);
    assert_eq!(
        [claim_ids(&raw, "a", 999).await.len(), claim_ids(&raw, "b", 999).await.len()],
        [30, 30]
    );
}

on_each_store!(a_stale_write_frees_no_slot);
async fn a_stale_write_frees_no_slot(backend: Backend) {
    let raw = backend.raw().await;
    let line = raw.insert_all([ordered("k"), ordered("k")]).await;
    let before_claim = raw.record(line[0]).await;
    claim_ids(&raw, "a", 1).await;
    let leave = Set { slot: SlotChange::Leave, ..set_status(&before_claim, Status::Cancelled) };
    assert_outcome!(raw.write(Write::Set(leave)).await, Outcome::Stale);
    assert_eq!(claim_ids(&raw, "a", 9).await, []);
}
