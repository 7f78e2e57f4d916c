//! The SQL table, as a DBA reads and writes it.

use durable_tasks::{Status, TaskId, durable_task};
use support::probe::{DoubleTask, double};
use support::{Backend, Probe, assert_mentions, on_sqlite, secs};

use crate::until_status;

on_sqlite!(an_insert_by_hand_submits_a_task);
async fn an_insert_by_hand_submits_a_task(backend: Backend) {
    let tasks = backend.start().await;
    let insert = r#"INSERT INTO durable_tasks (task_class, task_data) VALUES ('double', '{"n": 8}') RETURNING id"#;
    let id: String = backend.sql().query_row(insert, [], |row| row.get(0)).unwrap();
    assert_eq!(tasks.result::<DoubleTask>(id.parse().unwrap()).await, Ok(16));
}

#[durable_task(max_attempts = 1)]
async fn fails_at_first(#[state] probe: Probe) -> Result<(), &'static str> {
    if probe.note_start(0) == 1 { Err("first") } else { Ok(()) }
}

on_sqlite!(an_update_by_hand_runs_a_failed_task_again);
async fn an_update_by_hand_runs_a_failed_task_again(backend: Backend) {
    let tasks = backend.start().await;
    let id = tasks.submit(fails_at_first()).await.unwrap().id();
    until_status(&tasks, id, Status::Failed).await;
    backend
        .sql()
        .execute("UPDATE durable_tasks SET status = 'pending' WHERE id = ?1", [id.to_string()])
        .unwrap();
    assert_eq!(until_status(&tasks, id, Status::Success).await.attempts, 2);
}

on_sqlite!(the_statements_in_the_docs_work);
async fn the_statements_in_the_docs_work(backend: Backend) {
    let tasks = backend.start_submit_only().await;
    let (_, rest) = include_str!("../../docs/stores.md").split_once("```sql").unwrap();
    backend.sql().execute_batch(rest.split_once("```").unwrap().0).unwrap();
    assert_eq!(tasks.stats().await.unwrap().by_name["send_receipt"][&Status::Pending], 1);
}

on_sqlite!(a_row_reads_as_text_json_and_times);
async fn a_row_reads_as_text_json_and_times(backend: Backend) {
    backend.start().await.submit(double(3)).delay(secs(90)).await.unwrap();
    let select =
        "SELECT format('%s %s %s %d %d %d', task_class, task_data ->> 'n', status, retry_count,
                      unixepoch(next_retry_time) - unixepoch(create_time) BETWEEN 90 AND 91,
                      unixepoch() - unixepoch(create_time) BETWEEN 0 AND 60)
                  FROM durable_tasks WHERE typeof(task_data) = 'text'";
    let row: String = backend.sql().query_row(select, [], |row| row.get(0)).unwrap();
    assert_eq!(row, "double 3 pending 0 1 1");
}

on_sqlite!(a_row_that_could_never_run_is_refused_or_failed);
async fn a_row_that_could_never_run_is_refused_or_failed(backend: Backend) {
    let tasks = backend.start().await;
    let insert = |column: &str, value: &str| {
        let sql = format!(
            r#"INSERT INTO durable_tasks (task_class, task_data, {column}) VALUES ('double', '{{"n":1}}', ?1)"#
        );
        backend.sql().execute(&sql, [value])
    };
    assert_mentions(insert("status", "Pending").unwrap_err(), &["status is pending, running"]);
    assert_mentions(
        insert("next_retry_time", "2030-01-01T10:00:00Z").unwrap_err(),
        &["YYYY-MM-DD HH:MM:SS"],
    );
    assert_mentions(
        insert("id", &TaskId::new().to_string().to_uppercase()).unwrap_err(),
        &["lowercase UUID"],
    );
    insert("id", "zzzzzzzz-zzzz-zzzz-zzzz-zzzzzzzzzzzz").unwrap();
    insert("next_retry_time", "2020-01-01 10:00").unwrap();

    tasks.idle().await;
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.failed, stats.success, backend.probe.starts()), (1, 1, vec![1]));
}
