//! Finding, counting and pruning.

use durable_tasks::store::{
    Count, Filter, Insert, NodeId, Outcome, Prune, Query, State, Target, Timestamp, When, Write,
};
use durable_tasks::{Status, TaskId};
use support::backend::{Raw, leased, pending};
use support::{Backend, ms, on_each_store, on_each_table, on_sqlite, secs};

use crate::{assert_outcome, ids};

fn with_status(name: &'static str, status: Status) -> Insert {
    Insert {
        state: State { status, output: Some("1".into()), ..State::default() },
        ..pending(name, "12345")
    }
}

async fn all_pages(raw: &Raw, filter: Filter, limit: usize) -> Vec<TaskId> {
    let (mut query, mut found) = (Query::new(filter, limit), Vec::new());
    for _ in 0..100 {
        let page = raw.store.find(query.clone()).await.unwrap();
        assert!(page.records.len() <= limit);
        found.extend(ids(&page.records));
        query.after = page.next;
        if query.after.is_none() {
            return found;
        }
    }
    panic!("the pages don't end");
}

fn sorted(mut ids: Vec<TaskId>) -> Vec<TaskId> {
    ids.sort();
    ids
}

on_each_store!(ids_are_found_with_or_without_payloads);
async fn ids_are_found_with_or_without_payloads(backend: Backend) {
    let raw = backend.raw().await;
    let stored = raw.insert_all([pending("a", "one"), pending("a", "three")]).await;
    let query = Query::new(Filter::Ids(vec![stored[0], TaskId::new(), stored[1]]), 3);
    for (payloads, expected) in [(false, ["", ""]), (true, ["one", "three"])] {
        let records = raw.store.find(Query { payloads, ..query.clone() }).await.unwrap().records;
        assert_eq!(ids(&records), stored);
        assert_eq!(records.iter().map(|it| &it.payload).collect::<Vec<_>>(), expected);
        assert_eq!(records.iter().map(|it| it.payload_len).collect::<Vec<_>>(), [3, 5]);
    }
}

on_each_store!(an_output_is_read_only_when_asked_for);
async fn an_output_is_read_only_when_asked_for(backend: Backend) {
    let raw = backend.raw().await;
    let state = State { output: Some("four".into()), ..State::default() };
    let query =
        Query::new(Filter::Ids(vec![raw.insert(Insert { state, ..pending("a", "{}") }).await]), 1);
    for (outputs, expected) in [(false, None), (true, Some("four".into()))] {
        let record =
            raw.store.find(Query { outputs, ..query.clone() }).await.unwrap().records.remove(0);
        assert_eq!(
            (record.state.output, record.output_len, record.payload.len()),
            (expected, 4, 0)
        );
    }
}

on_each_store!(a_key_finds_exactly_its_tasks_oldest_first);
async fn a_key_finds_exactly_its_tasks_oldest_first(backend: Backend) {
    let raw = backend.raw().await;
    let keyed = |key: &str| Insert { key: Some(key.into()), ..pending("a", "{}") };
    raw.insert_all(["K", "k\0", "k1", "", "%", "k "].map(keyed)).await;
    let mut wanted = raw.insert_all((0..7).map(|_| keyed("k"))).await;
    raw.write(Write::Delete(Target::from(&raw.record(wanted.remove(2)).await))).await;
    for limit in [1, 3, 4, 100] {
        assert_eq!(all_pages(&raw, Filter::Key("k".into()), limit).await, wanted);
    }
    for key in ["k\0", "", "%"] {
        assert_eq!(all_pages(&raw, Filter::Key(key.into()), 9).await.len(), 1);
    }
}

on_each_store!(pages_of_a_status_show_each_task_once);
async fn pages_of_a_status_show_each_task_once(backend: Backend) {
    let raw = backend.raw().await;
    let varied = |n: i8| Insert {
        state: State { priority: n % 3, ..State::default() },
        due: When::At(Timestamp::from_millis(n as u64 % 2)),
        ..pending("a", "{}")
    };
    let named_a = raw.insert_all((0..25).map(varied)).await;
    let named_b = raw.insert_all((0..5).map(|_| pending("b", "{}"))).await;
    let failed = raw.insert_all((0..4).map(|_| with_status("a", Status::Failed))).await;

    for limit in [1, 4, 100] {
        let pages = async |status, name: Option<&'static str>| {
            sorted(all_pages(&raw, Filter::Status(status, name.map(Into::into)), limit).await)
        };
        assert_eq!(pages(Status::Pending, Some("a")).await, named_a);
        assert_eq!(pages(Status::Pending, None).await, [&named_a[..], &named_b].concat());
        assert_eq!(pages(Status::Failed, None).await, failed);
        assert_eq!(pages(Status::Success, None).await, []);
    }
}

on_each_store!(pending_tasks_come_by_due_time_and_ended_ones_newest_first);
async fn pending_tasks_come_by_due_time_and_ended_ones_newest_first(backend: Backend) {
    let raw = backend.raw().await;
    for status in [Status::Pending, Status::Success, Status::Failed, Status::Cancelled] {
        let at = |second: u64| {
            let time = Timestamp::from_millis(second * 1000);
            Insert { due: When::At(time), history: Some((time, time)), ..with_status("a", status) }
        };
        let ids = raw.insert_all([2, 1, 3, 2, 2].map(at)).await;
        let order = if status == Status::Pending { [1, 0, 3, 4, 2] } else { [2, 4, 3, 0, 1] };
        for limit in [1, 2, 9] {
            let found = all_pages(&raw, Filter::Status(status, None), limit).await;
            assert_eq!(found, order.map(|place| ids[place]), "{status}, by {limit}");
        }
    }
}

on_each_table!(paging_misses_no_row_whose_time_was_written_by_hand);
async fn paging_misses_no_row_whose_time_was_written_by_hand(backend: Backend) {
    let raw = backend.raw().await;
    for time in ["1960-01-01 00:00:00", "2020-01-01 00:00:00"].repeat(3) {
        let sql = format!(
            "INSERT INTO durable_tasks (task_class, task_data, status, next_retry_time, update_time)
             VALUES ('a', '{{}}', 'pending', '{time}', '{time}'), ('a', '{{}}', 'failed', '{time}', '{time}')"
        );
        backend.shell(&sql).unwrap();
    }
    for status in [Status::Pending, Status::Failed] {
        let mut found = sorted(all_pages(&raw, Filter::Status(status, None), 2).await);
        assert_eq!(found.len(), 6);
        found.dedup();
        assert_eq!(found.len(), 6);
    }
}

on_each_store!(a_report_is_replaced_removed_and_aged);
async fn a_report_is_replaced_removed_and_aged(backend: Backend) {
    let raw = backend.raw().await;
    let report =
        |node, body: Option<&'static str>| Write::Report(NodeId(node), body.map(Into::into));
    let outcomes = raw
        .commit([
            report(1, Some("old")),
            report(2, Some("x")),
            report(1, Some("\0")),
            report(1, Some("\0")),
        ])
        .await;
    assert_outcome!(&outcomes[..], [Outcome::Done, Outcome::Done, Outcome::Done, Outcome::Done]);
    raw.commit([report(2, None), report(3, None)]).await;
    tokio::time::sleep(ms(50)).await;
    let [only] = &raw.store.reports().await.unwrap()[..] else { panic!("not one report") };
    assert_eq!((only.node, &only.body[..]), (NodeId(1), &b"\0"[..]));
    assert!((ms(49)..secs(60)).contains(&only.age), "{:?}", only.age);
    let stranger = Backend { namespace: TaskId::new().to_string(), ..backend.clone() }.raw().await;
    assert_eq!(stranger.store.reports().await.unwrap(), []);
}

on_each_store!(paging_goes_on_after_its_last_task_is_deleted);
async fn paging_goes_on_after_its_last_task_is_deleted(backend: Backend) {
    let raw = backend.raw().await;
    let failed = raw.insert_all((0..10).map(|_| with_status("a", Status::Failed))).await;
    let query = Query::new(Filter::Status(Status::Failed, None), 4);
    let first = raw.store.find(query.clone()).await.unwrap();
    raw.commit(first.records.iter().map(|it| Write::Delete(Target::from(it)))).await;
    let rest = raw.store.find(Query { after: first.next, limit: 100, ..query }).await.unwrap();
    assert_eq!(sorted([ids(&first.records), ids(&rest.records)].concat()), failed);
}

on_each_store!(expired_leases_are_found_only_when_asked_for);
async fn expired_leases_are_found_only_when_asked_for(backend: Backend) {
    let (owner, other) = (backend.raw().await, backend.raw().await);
    let expired = owner.insert_all(["a", "b", "b"].map(|name| leased(name, "{}", ms(1)))).await;
    owner.insert_all([leased("a", "{}", secs(600)), pending("a", "{}")]).await;
    tokio::time::sleep(ms(20)).await;
    assert_eq!(all_pages(&other, Filter::Abandoned { or_expired: false }, 9).await, []);
    assert_eq!(sorted(all_pages(&other, Filter::Abandoned { or_expired: true }, 9).await), expired);
    assert_eq!(all_pages(&other, Filter::Abandoned { or_expired: true }, 2).await.len(), 2);
}

on_sqlite!(the_tasks_of_a_closed_owner_are_abandoned_at_once);
async fn the_tasks_of_a_closed_owner_are_abandoned_at_once(backend: Backend) {
    let (owner, other) = (backend.raw().await, backend.raw().await);
    let held = owner.insert(leased("a", "{}", secs(600))).await;
    owner.store.close().await;
    // A node of another namespace must not forget the dead owner on our behalf.
    let stranger = Backend { namespace: "other".into(), ..backend.clone() }.raw().await;
    assert_eq!(all_pages(&stranger, Filter::Abandoned { or_expired: true }, 9).await, []);
    stranger.store.close().await;
    assert_eq!(all_pages(&other, Filter::Abandoned { or_expired: false }, 9).await, [held]);

    other.write(Write::Delete(Target::from(&other.record(held).await))).await;
    other.store.close().await;
    assert_eq!(std::fs::read_dir(backend.folder.path().join("tasks.db-nodes")).unwrap().count(), 0);
}

on_each_store!(counts_are_by_name_and_status);
async fn counts_are_by_name_and_status(backend: Backend) {
    let raw = backend.raw().await;
    let urgent = Insert { state: State { priority: 1, ..State::default() }, ..pending("a", "{}") };
    raw.insert_all(Status::ALL.map(|status| with_status("b", status))).await;
    raw.insert_all([urgent, pending("a", "{}")]).await;
    let mut counts = raw.store.counts().await.unwrap();
    counts.sort();
    let mut expected = vec![Count { name: "a".into(), status: Status::Pending, tasks: 2 }];
    expected.extend(Status::ALL.map(|status| Count { name: "b".into(), status, tasks: 1 }));
    assert_eq!(counts, expected);
}

on_each_store!(pruning_removes_only_what_finished_before_its_time);
async fn pruning_removes_only_what_finished_before_its_time(backend: Backend) {
    let raw = backend.raw().await;
    let kept = raw
        .insert_all(
            [Status::Pending, Status::Running, Status::Failed].map(|it| with_status("a", it)),
        )
        .await;
    let mut finished = Vec::new();
    for (name, status) in
        [("a", Status::Success), ("b", Status::Cancelled), ("c", Status::Success)].repeat(2)
    {
        let id = raw.insert(Insert { key: Some("k".into()), ..with_status(name, status) }).await;
        finished.push(raw.record(id).await);
        tokio::time::sleep(ms(3)).await;
    }
    for (nth, record) in (1..).zip(finished.iter().rev()) {
        assert_eq!(raw.store.finish_time(nth).await.unwrap(), Some(record.updated_at));
    }
    assert_eq!(raw.store.finish_time(7).await.unwrap(), None);

    let before = finished[5].updated_at;
    for (limit, max_bytes, removed) in [(2, 1000, 2), (9, 1, 1), (9, 1000, 2), (9, 1000, 0)] {
        assert_outcome!(raw.write(Write::Prune(Prune { before, limit, max_bytes })).await, Outcome::Pruned(it) if it == removed);
    }
    assert_eq!(all_pages(&raw, Filter::Key("k".into()), 9).await, [finished[5].id]);
    assert_eq!(all_pages(&raw, Filter::Ids(kept.clone()), 9).await, kept);
}

on_each_table!(what_a_prune_has_passed_goes_with_a_later_one);
async fn what_a_prune_has_passed_goes_with_a_later_one(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all([(); 2].map(|()| with_status("a", Status::Success))).await;
    let prune = Write::Prune(Prune { before: Timestamp::MAX, limit: 1, max_bytes: 1000 });
    assert_outcome!(raw.write(prune.clone()).await, Outcome::Pruned(1));
    let namespace = &backend.namespace;
    let backdate = format!(
        "UPDATE durable_tasks SET update_time = '2001-01-01' WHERE namespace = '{namespace}'"
    );
    backend.shell(&backdate).unwrap();
    raw.write(prune.clone()).await;
    raw.write(prune).await;
    assert_eq!(raw.count(Status::Success).await, 0);
}

support::on_redis!(nothing_is_left_of_deleted_tasks_and_no_key_expires);
async fn nothing_is_left_of_deleted_tasks_and_no_key_expires() {
    use redis::TypedCommands;

    let backend = Backend::redis();
    let (raw, mut redis) = (backend.raw().await, backend.redis_connection());
    let slot = |key: &str| {
        Some(durable_tasks::store::Slot {
            key: key.into(),
            rule: durable_tasks::store::SlotRule::Ordered,
        })
    };
    let inserts = Status::ALL.map(|it| Insert {
        key: Some("k".into()),
        slot: slot(it.as_str()),
        ..with_status("a", it)
    });
    let stored = raw.insert_all(inserts).await;
    for key in redis.keys(backend.redis_key("*")).unwrap() {
        assert_eq!(redis.ttl(&key).unwrap().raw(), -1, "{key}");
    }
    for id in stored {
        raw.write(Write::Delete(Target::from(&raw.record(id).await))).await;
    }
    let mut left = redis.keys(backend.redis_key("*")).unwrap();
    left.sort();
    assert_eq!(left, ["format", "seq"].map(|name| backend.redis_key(name)));
}
