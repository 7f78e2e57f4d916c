//! Tasks that come by SQL, within a transaction, or from before their name had its options.

use durable_tasks::store::{Insert, State};
use durable_tasks::{Placement, Status, TaskError, TaskFilter};
use support::backend::pending;
use support::fleet::NodeSettings;
use support::sql::{Application, pool};
use support::{Backend, assert_mentions, on_each_sqlx, on_each_store, on_each_table, on_sqlite};

use crate::tasks::{Act, once, plain, step};
use crate::{Site, all_succeed, workers};

fn arguments(key: &str, n: u64, act: &str) -> String {
    format!(r#"{{"key":"{key}","n":{n},"act":{act}}}"#)
}

/// By SQL where there is a table, and otherwise as the drainer of a broker would.
async fn insert(site: &Site, tasks: Vec<(&'static str, String)>) {
    if site.backend.is_redis() {
        let state = State { unprepared: true, ..State::default() };
        let insert = |(name, json)| Insert { state: state.clone(), ..pending(name, json) };
        site.backend.raw().await.insert_all(tasks.into_iter().map(insert)).await;
        return;
    }
    let row = |(name, json): &(_, _)| format!("('{}', '{name}', '{json}')", site.backend.namespace);
    let rows = Vec::from_iter(tasks.iter().map(row)).join(", ");
    let sql = format!("INSERT INTO durable_tasks (namespace, task_class, task_data) VALUES {rows}");
    site.backend.shell(&sql).unwrap();
}

on_each_store!(they_get_their_key_and_their_slot_before_they_run);
async fn they_get_their_key_and_their_slot_before_they_run(backend: Backend) {
    let site = Site::new(backend).await;
    let _nodes = site.nodes(3, &workers(4)).await;
    let mut tasks = Vec::from_iter(
        (0..60).map(|n| ("step", arguments(&format!("line {}", n % 3), n / 3, r#"{"Sleep":5}"#))),
    );
    tasks.extend((100..104).map(|n| ("once", arguments("only", n, "\"Gate\""))));
    tasks.push(("step", arguments(&"k".repeat(1025), 0, "\"Pass\"")));
    tasks.push(("step", r#"{"key":1}"#.to_owned()));
    insert(&site, tasks).await;
    let raw = site.backend.raw().await;
    raw.until_count(Status::Success, 60).await;
    raw.until_count(Status::Cancelled, 3).await;
    raw.until_count(Status::Failed, 2).await;

    for key in ["line 0", "line 1", "line 2"] {
        assert_eq!(site.numbers_of(key), Vec::from_iter(0..20));
    }
    assert!(site.most_at_once().values().all(|&most| most == 1));
    let only = site.tasks.list(TaskFilter::new().key("only")).await.unwrap().tasks;
    assert_eq!(site.submit(once("only".into(), 0, Act::Pass)).await.id(), only[0].id);
    assert_mentions(only[3].last_error.as_ref().unwrap(), &["duplicate", &only[0].id.to_string()]);
    let failed = site.tasks.list(TaskFilter::new().status(Status::Failed)).await.unwrap().tasks;
    let errors = String::from_iter(failed.into_iter().filter_map(|it| it.last_error));
    assert_mentions(errors, &["its key is over 1024 bytes", "the argument `key`"]);
}

on_each_store!(they_get_their_priority_while_they_wait);
async fn they_get_their_priority_while_they_wait(backend: Backend) {
    let site = Site::new(backend).await;
    let _node = site.fleet.start(&NodeSettings { queue_capacity: Some(0), ..workers(1) }).await;
    site.submit(plain("k".into(), 0, Act::Gate)).await;
    site.until_runs(1).await;
    let names = [("lowly", 3), ("old_plain", 2), ("urgent", 1)];
    insert(&site, names.map(|(name, n)| (name, arguments("k", n, "\"Pass\""))).into()).await;
    let with_keys = async || site.tasks.list(TaskFilter::new().key("k")).await.unwrap().tasks;
    support::until("all have their keys", async || with_keys().await.len() == 4).await;
    assert_eq!(Vec::from_iter(with_keys().await.iter().map(|it| it.priority)), [0, -5, 0, 5]);
    tokio::time::sleep(crate::HEARD_WITHIN).await;
    site.stage.open_gate(0);
    site.until_runs(4).await;
    assert_eq!(site.numbers(), [0, 1, 2, 3]);
}

on_each_store!(tasks_from_before_a_name_was_ordered_are_put_in_line);
async fn tasks_from_before_a_name_was_ordered_are_put_in_line(backend: Backend) {
    let site = Site::new(backend).await;
    let old = |n| Insert {
        key: Some("k".into()),
        ..pending("step", arguments("k", n, r#"{"Sleep":20}"#))
    };
    let raw = site.backend.raw().await;
    raw.insert_all((0..8).map(old)).await;
    let _node = site.fleet.start(&workers(8)).await;
    raw.until_count(Status::Success, 8).await;
    assert_eq!((site.numbers(), site.most_at_once()["k"]), (Vec::from_iter(0..8), 1));
}

on_each_table!(rows_with_different_priorities_join_their_line_in_order);
async fn rows_with_different_priorities_join_their_line_in_order(backend: Backend) {
    let site = Site::new(backend).await;
    let row = |(n, priority)| format!("('step', '{}', {priority})", arguments("k", n, "\"Pass\""));
    let rows = [(0, 5), (1, 0), (2, -5)].map(row).join(", ");
    site.backend
        .shell(&format!(
            "INSERT INTO durable_tasks (task_class, task_data, priority) VALUES {rows}"
        ))
        .unwrap();
    let _node = site.fleet.start(&workers(4)).await;
    site.until_runs(3).await;
    assert_eq!(site.numbers(), [0, 1, 2]);
}

on_each_table!(a_line_whose_head_is_deleted_by_sql_moves_on_at_the_next_touch);
async fn a_line_whose_head_is_deleted_by_sql_moves_on_at_the_next_touch(backend: Backend) {
    let site = Site::new(backend).await;
    let line = |key: &'static str| [0, 1].map(|n| step(key.into(), n, Act::Pass));
    let (one, other) = (site.submit_all(line("one")).await, site.submit_all(line("other")).await);
    site.backend.shell("DELETE FROM durable_tasks WHERE blocked = 0").unwrap();
    let _node = site.fleet.start(&workers(2)).await;
    site.tasks.run_now(one[1].id()).await.unwrap();
    all_succeed(&[
        site.submit(step("other".into(), 2, Act::Pass)).await,
        one[1].clone(),
        other[1].clone(),
    ])
    .await;
    assert_eq!(site.numbers_of("other"), [1, 2]);
}

on_each_sqlx!(a_transaction_locks_no_key_and_its_tasks_keep_their_rules);
async fn a_transaction_locks_no_key_and_its_tasks_keep_their_rules<DB: Application>(
    backend: Backend,
) {
    let site = Site::new(backend).await;
    let pool = pool::<DB>(&site.backend, 2);
    let (mut one, mut other) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
    let unique = |n| site.tasks.submit(once("u".into(), n, Act::Gate));
    let first = unique(10).within(&mut one).await.unwrap();
    let seen = unique(11).within(&mut one).await.unwrap();
    assert_eq!((seen.placement(), seen.id()), (Placement::Duplicate, first.id()));
    let unseen = unique(12).within(&mut other).await.unwrap();
    site.tasks.submit(step("k".into(), 1, Act::Sleep(20))).within(&mut one).await.unwrap();

    let mut node = site.fleet.start(&workers(4)).await;
    site.submit(step("k".into(), 0, Act::Pass)).await.result().await.unwrap();
    node.carry_out(support::fleet::Order::Shutdown).await;
    one.commit().await.unwrap();
    other.commit().await.unwrap();
    // No node has seen those yet.
    let last = site.submit(step("k".into(), 2, Act::Pass)).await;
    assert_eq!(unique(13).await.unwrap().id(), first.id());

    let _node = site.fleet.start(&workers(4)).await;
    assert_eq!(unseen.result().await, Err(TaskError::Cancelled));
    site.stage.open_gate(10);
    all_succeed(&[first, last]).await;
    assert_eq!([site.numbers_of("k"), site.numbers_of("u")], [vec![0, 1, 2], vec![10]]);

    // An old snapshot still shows a task that has ended.
    let ended = unique(14).await.unwrap();
    let mut old = pool.begin().await.unwrap();
    if site.backend.is_postgres() {
        DB::run(&mut old, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await;
    }
    DB::run(&mut old, "SELECT 1 FROM durable_tasks LIMIT 1").await;
    (14..16).for_each(|n| site.stage.open_gate(n));
    ended.result().await.unwrap();
    let next = unique(15).within(&mut old).await.unwrap();
    old.commit().await.unwrap();
    assert_eq!(next.result().await, Ok(15));
}

on_sqlite!(a_row_with_a_damaged_id_fails_and_holds_nothing_up);
async fn a_row_with_a_damaged_id_fails_and_holds_nothing_up(backend: Backend) {
    let site = Site::new(backend).await;
    let sql = "INSERT INTO durable_tasks (id, task_class, task_data) VALUES (?1, 'step', '{}')";
    site.backend.sql().execute(sql, ["x".repeat(36)]).unwrap();
    site.builder().start().await.unwrap().idle().await;
    assert_eq!(site.tasks.stats().await.unwrap().failed, 1);
}
