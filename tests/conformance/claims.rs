//! Lanes: what a survey shows of them, and what a claim takes from them.

use std::collections::BTreeSet;

use durable_tasks::Status;
use durable_tasks::store::{
    Claim, Filter, Insert, Lane, LaneSurvey, Query, Slot, SlotRule, State, Take, Timestamp, When,
    Write,
};
use support::backend::{leased, pending};
use support::{Backend, ms, on_each_store, secs};
use tokio::task::JoinSet;

use crate::{claim, claim_ids, claim_of, ids, lane, set_status, take};

fn due_at(millis: u64) -> Insert {
    Insert { due: When::At(Timestamp::from_millis(millis)), ..pending("a", "{}") }
}

on_each_store!(a_lane_gives_its_tasks_by_due_time_then_arrival);
async fn a_lane_gives_its_tasks_by_due_time_then_arrival(backend: Backend) {
    let raw = backend.raw().await;
    // Their ids sort the other way round, and there are more than one byte can number.
    let mut ties: Vec<_> = (0..300).map(|_| due_at(2000)).collect();
    ties.reverse();
    let now = raw.insert(pending("a", "{}")).await;
    let ties = raw.insert_all(ties).await;
    let earliest = raw.insert(due_at(1000)).await;
    raw.insert(Insert { due: When::After(secs(600)), ..pending("a", "{}") }).await;

    assert_eq!(claim_ids(&raw, "a", 1).await, [earliest]);
    assert_eq!(claim_ids(&raw, "a", 300).await, ties);
    assert_eq!(claim_ids(&raw, "a", 10).await, [now]);
}

on_each_store!(a_claim_ahead_of_time_takes_what_isnt_due_too);
async fn a_claim_ahead_of_time_takes_what_isnt_due_too(backend: Backend) {
    let raw = backend.raw().await;
    let inserted = raw.insert_all([due_at(u64::MAX), due_at(1)]).await;
    let records =
        claim(&raw, Claim { due_by: Some(Timestamp::MAX), ..claim_of([take("a", 9)]) }).await;
    assert_eq!(
        (ids(&records), records[1].due_at),
        (vec![inserted[1], inserted[0]], Timestamp::MAX)
    );
}

on_each_store!(a_take_passes_over_nothing_from_its_earliest_due_time_on);
async fn a_take_passes_over_nothing_from_its_earliest_due_time_on(backend: Backend) {
    let raw = backend.raw().await;
    let inserted = raw.insert_all([due_at(1001), due_at(1001), due_at(1002)]).await;
    let taking = Take { due_from: Some(Timestamp::from_millis(1001)), ..take("a", 9) };
    assert_eq!(ids(&claim(&raw, claim_of([taking])).await), inserted);
}

on_each_store!(a_released_task_keeps_its_place);
async fn a_released_task_keeps_its_place(backend: Backend) {
    let raw = backend.raw().await;
    let inserted = raw.insert_all([due_at(1), due_at(1), due_at(1)]).await;
    let held = claim(&raw, claim_of([take("a", 1)])).await.remove(0);
    raw.write(Write::Set(set_status(&held, Status::Pending))).await;
    assert_eq!(claim_ids(&raw, "a", 3).await, inserted);
}

on_each_store!(a_claim_reads_only_its_lanes_in_their_order);
async fn a_claim_reads_only_its_lanes_in_their_order(backend: Backend) {
    let raw = backend.raw().await;
    let with = |priority, crashes| Insert {
        state: State { priority, crashes, ..State::default() },
        ..pending("a", "{}")
    };
    let inserted = raw
        .insert_all([with(0, 0), with(-3, 0), with(0, 2), pending("b", "[]"), pending("c", "{}")])
        .await;
    let from =
        |priority, crashes| Take { lane: Lane { priority, crashes, ..lane("a") }, ..take("a", 9) };
    let taking =
        claim_of([take("b", 9), take("missing", 9), from(-3, 0), from(0, 2), take("c", 0)]);

    let records = claim(&raw, taking.clone()).await;
    assert_eq!(ids(&records), [inserted[3], inserted[1], inserted[2]]);
    for record in records {
        assert_eq!((record.state.status, record.token), (Status::Running, taking.lease.token));
        assert_eq!(
            (record.owner, record.lease_until),
            (Some(raw.node), record.updated_at.plus(secs(60)))
        );
        assert_eq!(raw.record(record.id).await, record);
    }
    assert_eq!(raw.count(Status::Pending).await, 2);
}

on_each_store!(a_claim_stops_at_its_bytes_but_takes_at_least_one);
async fn a_claim_stops_at_its_bytes_but_takes_at_least_one(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all(["a", "a", "a", "a", "a", "b"].map(|name| pending(name, [b'x'; 100]))).await;
    for (max_bytes, tasks) in [(250, 3), (1, 1), (200, 2)] {
        let taking = Claim { max_bytes, ..claim_of([take("a", 9), take("b", 9)]) };
        assert_eq!(claim(&raw, taking).await.len(), tasks);
    }
}

on_each_store!(nodes_that_claim_at_once_never_get_the_same_task);
async fn nodes_that_claim_at_once_never_get_the_same_task(backend: Backend) {
    let inserted = backend.raw().await.insert_all((0..1000).map(|_| pending("a", "{}"))).await;
    let mut claimers = JoinSet::new();
    for _ in 0..4 {
        let raw = backend.raw().await;
        claimers.spawn(async move {
            let mut claimed = Vec::new();
            for _ in 0..50 {
                claimed.extend(claim_ids(&raw, "a", 7).await);
            }
            claimed
        });
    }
    let claimed = claimers.join_all().await.concat();
    assert_eq!(claimed.len(), 1000);
    assert_eq!(BTreeSet::from_iter(claimed), BTreeSet::from_iter(inserted));
}

on_each_store!(one_commit_may_hold_more_than_lua_can_unpack);
async fn one_commit_may_hold_more_than_lua_can_unpack(backend: Backend) {
    let raw = backend.raw().await;
    let keyed = |n: u32| Insert { key: Some(n.to_string()), ..pending("a", n.to_string()) };
    raw.commit((0..9000).map(keyed).map(Write::Insert)).await;
    let records = claim(&raw, claim_of([take("a", 9000)])).await;
    assert_eq!(records.len(), 9000);
    assert!(records.iter().zip(0..).all(|(record, n)| record.payload == n.to_string()));
}

on_each_store!(a_survey_shows_each_lane_and_what_runs);
async fn a_survey_shows_each_lane_and_what_runs(backend: Backend) {
    let raw = backend.raw().await;
    let later = |priority, crashes| Insert {
        state: State { priority, crashes, ..State::default() },
        due: When::At(Timestamp::MAX),
        ..pending("a", "{}")
    };
    raw.insert_all([due_at(7), due_at(5), later(0, 0), later(127, 255), later(-128, 0)]).await;
    raw.insert_all((0..LaneSurvey::MANY + 5).map(|_| Insert { name: "a:b".into(), ..due_at(9) }))
        .await;
    raw.insert_all([leased("c", "{}", secs(60)), leased("c", "{}", ms(1))]).await;

    let survey = raw.store.survey().await.unwrap();
    let mut lanes: Vec<_> =
        survey.lanes.iter().map(|it| (it.lane.clone(), it.first_due, it.due)).collect();
    lanes.sort();
    let expected = [
        (Lane { priority: -128, ..lane("a") }, Timestamp::MAX, 0),
        (lane("a"), Timestamp::from_millis(5), 2),
        (Lane { priority: 127, crashes: 255, ..lane("a") }, Timestamp::MAX, 0),
        (lane("a:b"), Timestamp::from_millis(9), LaneSurvey::MANY),
    ];
    assert_eq!(lanes, expected);
    assert_eq!(survey.running, [("c".into(), 2)]);

    claim_ids(&raw, "a:b", 2000).await;
    assert_eq!(raw.store.survey().await.unwrap().lanes.len(), 3);
}

on_each_store!(among_many_lanes_a_count_is_exact_or_says_that_it_stopped);
async fn among_many_lanes_a_count_is_exact_or_says_that_it_stopped(backend: Backend) {
    let raw = backend.raw().await;
    let of = |name: String| Insert { name: name.into(), ..due_at(9) };
    raw.insert_all((0..250).map(|n| of(format!("one {n}")))).await;
    let lengths = [LaneSurvey::MANY / 10 - 1, LaneSurvey::MANY / 10, LaneSurvey::MANY / 2];
    for length in lengths {
        raw.insert_all((0..length).map(|_| of(format!("some {length}")))).await;
    }

    let lanes = raw.store.survey().await.unwrap().lanes;
    let due = |name: String| lanes.iter().find(|it| *it.lane.name == name).unwrap().due;
    assert_eq!((0..250).map(|n| due(format!("one {n}"))).sum::<usize>(), 250);
    assert_eq!(due(format!("some {}", lengths[0])), lengths[0]);
    for length in lengths {
        let due = due(format!("some {length}"));
        assert!(due == length || due == LaneSurvey::MANY, "{length} were counted as {due}");
    }
}

support::with_servers!(another_nodes_insert_is_signalled {
    redis => super::another_nodes_insert_is_signalled(super::Backend::redis()),
    postgres => super::another_nodes_insert_is_signalled(super::Backend::postgres())
});
async fn another_nodes_insert_is_signalled(backend: Backend) {
    let (listener, other) = (backend.raw().await, backend.raw().await);
    if backend.is_postgres() && std::env::var_os("POSTGRES_IS_POOLED").is_some() {
        // It must not listen, since the pooler would hand the notifications to other clients.
        assert!(tokio::time::timeout(secs(2), listener.store.changed()).await.is_err());
        return;
    }
    // The first signal says that listening has begun.
    listener.store.changed().await;
    other.insert(Insert { due: When::After(secs(600)), ..pending("a", "{}") }).await;
    listener.insert(pending("a", "{}")).await;
    assert!(tokio::time::timeout(ms(200), listener.store.changed()).await.is_err());

    other.insert(pending("a", "{}")).await;
    listener.store.changed().await;
}

on_each_store!(a_take_by_id_gets_that_task_only_if_it_could_be_claimed);
async fn a_take_by_id_gets_that_task_only_if_it_could_be_claimed(backend: Backend) {
    let raw = backend.raw().await;
    let in_line = || Insert {
        slot: Some(Slot { key: "k".into(), rule: SlotRule::Ordered }),
        ..pending("a", "{}")
    };
    let late = Insert { due: When::After(secs(600)), ..pending("a", "{}") };
    let tasks =
        raw.insert_all([in_line(), in_line(), late, pending("b", "{}"), pending("a", "[4]")]).await;
    let only = |&id: &_| Take { only: Some(id), ..take("a", 1) };
    let takes = Vec::from_iter(tasks[1..].iter().chain(&tasks[4..]).map(only));
    let records = claim(&raw, claim_of(takes)).await;
    assert_eq!(records, [raw.record(tasks[4]).await]);
    assert_eq!((records[0].state.status, &*records[0].payload), (Status::Running, &b"[4]"[..]));
}

on_each_store!(unprepared_tasks_have_a_lane_of_their_own_whose_head_can_be_read);
async fn unprepared_tasks_have_a_lane_of_their_own_whose_head_can_be_read(backend: Backend) {
    let raw = backend.raw().await;
    let state = State { unprepared: true, ..State::default() };
    let outside = |due| Insert { state: state.clone(), due, ..pending("a", "{}") };
    let tasks = raw
        .insert_all([outside(When::After(secs(600))), pending("z", "{}"), outside(When::NOW)])
        .await;
    let unprepared = Lane { unprepared: true, ..lane("a") };
    let mut lanes = Vec::from_iter(
        raw.store.survey().await.unwrap().lanes.into_iter().map(|it| (it.lane, it.due)),
    );
    lanes.sort();
    assert_eq!(lanes, [(unprepared.clone(), 1), (lane("z"), 1)]);

    let head = raw.store.find(Query::new(Filter::Lane(unprepared.clone()), 9)).await.unwrap();
    assert_eq!(ids(&head.records), [tasks[2], tasks[0]]);
    assert_eq!(claim_ids(&raw, "a", 9).await, []);
    assert_eq!(ids(&claim(&raw, claim_of([Take::new(unprepared, 9)])).await), [tasks[2]]);
}
