//! Inserts, and the writes that are guarded by status and token.

use durable_tasks::Progress;
use durable_tasks::Status;
use durable_tasks::store::{
    Insert, KeyRule, Outcome, Set, State, Target, Timestamp, Token, When, Write,
};
use support::backend::{leased, pending};
use support::{Backend, ms, on_each_store, secs};

use crate::{assert_outcome, claim, claim_of, set_status, take};

on_each_store!(a_record_comes_back_as_it_went_in);
async fn a_record_comes_back_as_it_went_in(backend: Backend) {
    let raw = backend.raw().await;
    let state = State {
        status: Status::Failed,
        priority: -128,
        failures: u32::MAX,
        crashes: 255,
        last_error: Some("'; DROP TABLE durable_tasks; -- é\n]]".into()),
        output: Some(vec![0, 255, 1].into()),
        unprepared: true,
        key_rule: Some(KeyRule::OrderedSkipFailed),
        progress: Some(Progress { done: u64::MAX, total: u64::MAX }),
        trace: durable_tasks::store::TraceContext::new("00-1-2-01", "a='b'"),
    };
    let due = Timestamp::from_millis(1_234_567_890_123);
    let insert = Insert {
        key: Some("a\0b {x} %_ '\"".into()),
        state: state.clone(),
        due: When::At(due),
        ..pending("odd {name}: 'é' %s", [0xff, 0, b'{'])
    };
    let before = raw.store.survey().await.unwrap().now;
    let record = raw.record(raw.insert(insert.clone()).await).await;
    let after = raw.store.survey().await.unwrap().now;

    assert_eq!(
        (record.name, record.key, record.payload),
        (insert.name, insert.key, insert.payload)
    );
    assert_eq!((record.state, record.due_at, record.payload_len), (state, due, 3));
    assert_eq!((record.token, record.owner), (Token::NONE, None));
    assert!(
        (before..=after).contains(&record.created_at) && record.updated_at == record.created_at
    );
}

on_each_store!(a_task_from_another_store_keeps_its_times);
async fn a_task_from_another_store_keeps_its_times(backend: Backend) {
    let raw = backend.raw().await;
    let history = (Timestamp::from_millis(1_001), Timestamp::from_millis(2_002));
    let state = State { status: Status::Success, ..State::default() };
    let id = raw.insert(Insert { history: Some(history), state, ..pending("a", "{}") }).await;
    let record = raw.record(id).await;
    assert_eq!((record.created_at, record.updated_at), history);
    assert_eq!(raw.store.finish_time(1).await.unwrap(), Some(history.1));
}

on_each_store!(the_sets_of_one_batch_each_keep_their_own_values);
async fn the_sets_of_one_batch_each_keep_their_own_values(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all((0..100).map(|_| pending("a", "{}"))).await;
    let held = claim(&raw, claim_of([take("a", 100)])).await;
    let outputs = [None, Some(&b"\xff\0"[..]), Some("é𝄞 ".as_bytes()), Some(b"")];
    let next = |n: usize| {
        let state = State {
            failures: n as u32,
            last_error: (n % 3 != 1).then(|| format!("𝄞 {n}").into()),
            output: outputs[n % 4].map(Into::into),
            ..State::default()
        };
        (state, (n % 5 != 1).then(|| Timestamp::from_millis(n as u64)))
    };
    let set = |(n, record)| {
        let (state, due) = next(n);
        Write::Set(Set { due: due.map(When::At), ..Set::new(Target::from(record), state) })
    };
    raw.commit(held.iter().enumerate().map(set)).await;
    for (n, before) in held.iter().enumerate() {
        let (record, (state, due)) = (raw.record(before.id).await, next(n));
        assert_eq!(
            (&record.state.output, &record.state.last_error),
            (&state.output, &state.last_error)
        );
        assert_eq!((record.state, record.due_at), (state, due.unwrap_or(before.due_at)));
    }
}

on_each_store!(empty_differs_from_absent);
async fn empty_differs_from_absent(backend: Backend) {
    let raw = backend.raw().await;
    let empty =
        State { last_error: Some("".into()), output: Some(Vec::new().into()), ..State::default() };
    for (key, state) in [(Some(String::new()), empty), (None, State::default())] {
        let id =
            raw.insert(Insert { key: key.clone(), state: state.clone(), ..pending("a", "") }).await;
        let record = raw.record(id).await;
        assert_eq!((record.key, record.state, record.payload.len()), (key, state, 0));
    }
}

on_each_store!(times_are_clamped_to_what_a_store_can_hold);
async fn times_are_clamped_to_what_a_store_can_hold(backend: Backend) {
    let raw = backend.raw().await;
    let (epoch, last) = (Timestamp::default(), Timestamp::MAX);
    for (due, stored) in [
        (When::At(epoch), epoch),
        (When::At(last), last),
        (When::After(std::time::Duration::MAX), last),
    ] {
        let id = raw.insert(Insert { due, ..pending("a", "{}") }).await;
        assert_eq!(raw.record(id).await.due_at, stored);
    }
}

on_each_store!(a_repeated_id_changes_nothing_and_spares_its_batch);
async fn a_repeated_id_changes_nothing_and_spares_its_batch(backend: Backend) {
    let raw = backend.raw().await;
    let first = leased("a", "first", secs(60));
    let again = Insert { id: first.id, ..pending("b", "second") };
    let writes = [first.clone(), again.clone(), pending("a", "third")];
    let outcomes = raw.commit(writes.map(Write::Insert)).await;
    let token = first.lease.unwrap().token;
    assert_outcome!(&outcomes[..], [Outcome::Inserted { .. }, Outcome::Exists { token: it }, Outcome::Inserted { .. }] if *it == token);
    assert_outcome!(raw.write(Write::Insert(again)).await, Outcome::Exists { .. });

    let record = raw.record(first.id).await;
    assert_eq!((&record.payload[..], record.owner), (&b"first"[..], Some(raw.node)));
    assert_eq!(record.lease_until, record.created_at.plus(secs(60)));

    // Once it has been taken back, its first owner must not think that it still holds it.
    raw.write(Write::Set(set_status(&record, Status::Pending))).await;
    assert_outcome!(raw.write(Write::Insert(first)).await, Outcome::Exists { token: Token::NONE });
}

on_each_store!(a_replaced_token_can_do_nothing);
async fn a_replaced_token_can_do_nothing(backend: Backend) {
    let raw = backend.raw().await;
    let first = raw.record(raw.insert(leased("a", "{}", ms(1))).await).await;
    assert_outcome!(
        raw.write(Write::Set(set_status(&first, Status::Pending))).await,
        Outcome::Done
    );
    let stale_writes = || {
        let ends = [Status::Success, Status::Failed, Status::Pending]
            .map(|it| Write::Set(set_status(&first, it)));
        ends.into_iter().chain([
            Write::Renew(Target::from(&first), secs(1)),
            Write::Delete(Target::from(&first)),
        ])
    };
    assert!(raw.commit(stale_writes()).await.iter().all(|it| matches!(it, Outcome::Stale)));

    // The same node claims it again.
    let second = claim(&raw, claim_of([take("a", 1)])).await.remove(0);
    assert!(raw.commit(stale_writes()).await.iter().all(|it| matches!(it, Outcome::Stale)));
    assert_eq!(raw.record(first.id).await, second);
}

on_each_store!(an_expired_token_is_good_until_it_is_replaced);
async fn an_expired_token_is_good_until_it_is_replaced(backend: Backend) {
    let raw = backend.raw().await;
    let expired = raw.record(raw.insert(leased("a", "{}", ms(1))).await).await;
    tokio::time::sleep(ms(20)).await;
    assert_outcome!(raw.write(Write::Renew(Target::from(&expired), secs(60))).await, Outcome::Done);
    assert!(raw.record(expired.id).await.lease_until > expired.created_at.plus(secs(60)));

    // A takeover that was decided before the renewal is too late.
    let takeover = |bound| {
        Write::Set(Set {
            unless_renewed_past: Some(bound),
            ..set_status(&expired, Status::Pending)
        })
    };
    assert_outcome!(raw.write(takeover(expired.lease_until)).await, Outcome::Stale);
    assert_outcome!(
        raw.write(takeover(raw.record(expired.id).await.lease_until)).await,
        Outcome::Done
    );
}

on_each_store!(a_set_replaces_the_state_and_only_a_given_due_time);
async fn a_set_replaces_the_state_and_only_a_given_due_time(backend: Backend) {
    let raw = backend.raw().await;
    let held = raw.record(raw.insert(leased("a", "payload", secs(60))).await).await;
    let marked = State {
        crashes: 5,
        last_error: Some("why".into()),
        output: Some("1".into()),
        ..held.state.clone()
    };
    // Without the row number, as a store must also manage.
    let target = Target { row: None, ..Target::from(&held) };
    assert_outcome!(raw.write(Write::Set(Set::new(target, marked.clone()))).await, Outcome::Done);
    let record = raw.record(held.id).await;
    assert_eq!((&record.state, record.due_at), (&marked, held.due_at));
    assert_eq!((record.token, record.lease_until), (held.token, held.lease_until));

    let retry = Set { due: Some(When::After(secs(90))), ..set_status(&held, Status::Pending) };
    assert_outcome!(raw.write(Write::Set(retry)).await, Outcome::Done);
    let record = raw.record(held.id).await;
    assert_eq!((record.state.last_error, record.due_at), (None, record.updated_at.plus(secs(90))));
    assert_eq!(
        (record.payload, record.state.output, record.output_len),
        (held.payload, marked.output, 1)
    );
}

on_each_store!(each_write_sees_those_before_it_in_its_batch);
async fn each_write_sees_those_before_it_in_its_batch(backend: Backend) {
    let raw = backend.raw().await;
    let insert = Insert { key: Some("old".into()), ..pending("a", "old") };
    let taking = claim_of([take("a", 5)]);
    let running =
        Target { id: insert.id, row: None, status: Status::Running, token: taking.lease.token };
    let done = State { status: Status::Success, ..State::default() };
    let outcomes = raw
        .commit([
            Write::Insert(insert.clone()),
            Write::Claim(taking),
            Write::Set(Set::new(running, done)),
            Write::Renew(running, secs(1)),
            Write::Delete(Target { status: Status::Success, ..running }),
            Write::Insert(Insert { id: insert.id, ..pending("b", "new") }),
            Write::Heartbeat,
        ])
        .await;
    use Outcome::{Claimed, Done, Inserted, Stale};
    assert_outcome!(&outcomes[..], [Inserted { .. }, Claimed(one), Done, Stale, Done, Inserted { .. }, Done] if one.len() == 1);
    assert_eq!(&raw.record(insert.id).await.payload[..], b"new");
    assert_eq!(raw.store.counts().await.unwrap().len(), 1);
}

on_each_store!(a_write_for_a_deleted_task_touches_no_newer_one);
async fn a_write_for_a_deleted_task_touches_no_newer_one(backend: Backend) {
    let raw = backend.raw().await;
    let old = raw.record(raw.insert(pending("a", "{}")).await).await;
    assert_outcome!(raw.write(Write::Delete(Target::from(&old))).await, Outcome::Done);
    let new = raw.insert(pending("a", "{}")).await;
    assert_outcome!(
        raw.write(Write::Set(set_status(&old, Status::Cancelled))).await,
        Outcome::Stale
    );
    assert_eq!(
        (raw.find(old.id).await, raw.record(new).await.state.status),
        (None, Status::Pending)
    );
}

on_each_store!(namespaces_share_nothing);
async fn namespaces_share_nothing(backend: Backend) {
    let named =
        |suffix| Backend { namespace: format!("{}{suffix}", backend.namespace), ..backend.clone() };
    let (one, other) = (named("}").raw().await, named("%7D").raw().await);
    let id = one.insert(pending("a", "one")).await;
    assert_eq!(other.find(id).await, None);
    assert!(other.store.survey().await.unwrap().lanes.is_empty());
    assert!(claim(&other, claim_of([take("a", 1)])).await.is_empty());

    other.insert(Insert { id, ..pending("a", "other") }).await;
    assert_eq!(&one.record(id).await.payload[..], b"one");
    assert_eq!((one.count(Status::Pending).await, other.count(Status::Pending).await), (1, 1));
}
