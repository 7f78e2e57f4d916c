//! What a `Set` can change besides the state, and what it leaves alone.

use durable_tasks::store::{
    Claim, Filter, Insert, Outcome, Query, Record, Set, State, Token, Write,
};
use durable_tasks::{Status, TaskId};
use support::backend::{Raw, pending};
use support::{Backend, on_each_store};

use crate::{assert_outcome, claim, claim_of, ids, set_status, take};

async fn with_key(raw: &Raw, key: &str) -> Vec<TaskId> {
    ids(&raw.store.find(Query::new(Filter::Key(key.into()), 9)).await.unwrap().records)
}

on_each_store!(a_new_key_and_a_new_token_replace_the_old);
async fn a_new_key_and_a_new_token_replace_the_old(backend: Backend) {
    let raw = backend.raw().await;
    let keyed = || Insert { key: Some("old".into()), ..pending("a", "{}") };
    let tasks = raw.insert_all([keyed(), pending("a", "{}"), keyed()]).await;
    let (token, mut sets) = (Token::random(), Vec::new());
    for (&id, key) in tasks.iter().zip([Some("new\0"), Some("new\0"), None]) {
        let set = set_status(&raw.record(id).await, Status::Pending);
        sets.push(Write::Set(Set { key: key.map(Into::into), token: key.and(Some(token)), ..set }));
    }
    raw.commit(sets.clone()).await;
    assert_eq!(
        [with_key(&raw, "new\0").await, with_key(&raw, "old").await],
        [&tasks[..2], &tasks[2..]]
    );
    assert_eq!(raw.record(tasks[0]).await.token, token);
    assert_outcome!(&raw.commit(sets).await[..], [Outcome::Stale, Outcome::Stale, Outcome::Done]);
}

on_each_store!(what_a_run_saves_stays_until_the_task_succeeds);
async fn what_a_run_saves_stays_until_the_task_succeeds(backend: Backend) {
    let raw = backend.raw().await;
    let saved = || Insert {
        state: State { output: Some("[1]".into()), ..State::default() },
        ..pending("a", "{}")
    };
    let tasks = raw.insert_all([saved(), saved(), saved()]).await;
    let records = claim(&raw, Claim { max_bytes: 7, ..claim_of([take("a", 9)]) }).await;
    assert_eq!(
        Vec::from_iter(records.iter().map(|it| it.state.output.clone().unwrap())),
        ["[1]"; 2]
    );

    let set = |(record, status): (&Record, _)| {
        Write::Set(Set::new(record.into(), State { status, ..State::default() }))
    };
    raw.commit(Vec::from_iter(records.iter().zip([Status::Failed, Status::Success]).map(set)))
        .await;
    assert_eq!(raw.record(tasks[0]).await.state.output.unwrap(), "[1]");
    assert_eq!(raw.record(tasks[1]).await.state.output, None);
}

on_each_store!(a_follow_up_is_added_exactly_when_its_write_is_made);
async fn a_follow_up_is_added_exactly_when_its_write_is_made(backend: Backend) {
    let raw = backend.raw().await;
    let record = raw.record(raw.insert(pending("a", "{}")).await).await;
    let (made, stale, last) = (pending("b", "[1]"), pending("b", "[2]"), pending("c", "[3]"));
    let fail = |then: &Insert| {
        Write::Set(Set {
            follow_up: Some(then.clone().into()),
            ..set_status(&record, Status::Failed)
        })
    };
    let outcomes = raw.commit([fail(&made), fail(&stale), Write::Insert(last.clone())]).await;
    assert_outcome!(&outcomes[..], [Outcome::Done, Outcome::Stale, Outcome::Inserted { .. }]);
    assert_eq!(
        [raw.record(made.id).await.payload, raw.record(last.id).await.payload],
        ["[1]", "[3]"]
    );
    assert_eq!(raw.find(stale.id).await, None);
}
